//! Names the shared library. The name has no version, since the ABI only ever grows.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system != "linux") {
        println!(
            "cargo::error=Gleaner's C interface needs Linux. Elsewhere, use the `gleaner` or `gleaner-precise` crate"
        );
    }
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libgleaner.so");
    // The handler that detaches exiting threads outlives a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
