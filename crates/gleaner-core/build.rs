//! Refuses other platforms with one message, where the compiler would give one for each missing call.

fn main() {
    let [system, library, processor, width] = ["OS", "ENV", "ARCH", "POINTER_WIDTH"]
        .map(|name| std::env::var(format!("CARGO_CFG_TARGET_{name}")).unwrap_or_default());
    let has_system = matches!((&*system, &*library), ("linux", "gnu") | ("macos" | "windows", _));
    if !has_system || !matches!((&*processor, &*width), ("x86_64" | "aarch64", "64")) {
        println!("cargo::error=Gleaner needs Linux with glibc, macOS or Windows, on x86-64 or AArch64");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
