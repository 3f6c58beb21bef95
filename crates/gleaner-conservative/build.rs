//! Refuses other systems with one message, where the compiler would give one for each missing call.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system != "linux") {
        println!(
            "cargo::error=Gleaner's command and libgc need Linux. Elsewhere, use the `gleaner` or `gleaner-precise` crate"
        );
    }
    println!("cargo::rerun-if-changed=build.rs");
}
