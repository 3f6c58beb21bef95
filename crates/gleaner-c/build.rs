//! Names the shared library. The name has no version, since the ABI only ever grows.

fn main() {
    match &*std::env::var("CARGO_CFG_TARGET_OS").unwrap_or_default() {
        "linux" => {
            println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libgleaner.so");
            // The handler that detaches exiting threads outlives a `dlclose`.
            println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
        }
        "windows" => {}
        _ => println!(
            "cargo::error=Gleaner's C interface needs Linux or Windows. Elsewhere, use the `gleaner` or \
             `gleaner-precise` crate"
        ),
    }
    println!("cargo::rerun-if-changed=build.rs");
}
