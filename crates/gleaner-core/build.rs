//! Refuses other platforms with one message, where the compiler would give one for each missing call.

fn main() {
    let [system, library, processor, width] = ["OS", "ENV", "ARCH", "POINTER_WIDTH"]
        .map(|name| std::env::var(format!("CARGO_CFG_TARGET_{name}")).unwrap_or_default());
    let has_system = matches!((&*system, &*library), ("linux", "gnu" | "musl") | ("macos" | "windows", _));
    if !has_system || !matches!((&*processor, &*width), ("x86_64" | "aarch64", "64")) {
        println!(
            "cargo::error=Gleaner needs Linux with glibc or musl, macOS or Windows, on x86-64 or AArch64"
        );
    }
    // Whether `os` has what the conservative heap needs.
    println!("cargo::rustc-check-cfg=cfg(conservative)");
    if matches!((&*system, &*processor), ("linux", _) | ("windows", "x86_64")) {
        println!("cargo::rustc-cfg=conservative");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
