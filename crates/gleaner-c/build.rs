//! Names the shared library. The name has no version, since the ABI only ever grows.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libgleaner.so");
    // The handler that detaches exiting threads outlives a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
