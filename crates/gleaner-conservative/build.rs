//! Refuses other systems with one message, where the compiler would give one for each missing call.

fn main() {
    let [system, processor] =
        ["OS", "ARCH"].map(|name| std::env::var(format!("CARGO_CFG_TARGET_{name}")).unwrap_or_default());
    if !matches!((&*system, &*processor), ("linux", _) | ("windows", "x86_64")) {
        println!(
            "cargo::error=Gleaner's command and libgc need Linux, or Windows on x86-64. Elsewhere, use the `gleaner` or \
             `gleaner-precise` crate"
        );
    }
    println!("cargo::rerun-if-changed=build.rs");
}
