//! Programs that must not compile.
//!
//! Each case is compiled twice. With its `#[cfg(misuse)]` parts it must fail with the error that it names;
//! without them it must build, which shows that those parts are the cause.

mod escapes;
mod messages;
mod stale;
mod threads;
mod tricks;
mod types;

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs};

const PRELUDE: &str = "
    #![allow(warnings)]
    #![forbid(unsafe_code)]
    use std::{any::Any, cell::*, collections::*, rc::Rc, thread};
    use gleaner::*;

    #[derive(Trace, Default)]
    pub struct Node<'m> { value: u64, next: Field<Option<Gc<'m, Node<'m>>>> }
    fn node<'m, K: Admits<Node<'static>>>(m: &'m Mutator<K>) -> Gc<'m, Node<'m>> { m.alloc(Node::default()) }
    fn keep<T>(_: T) {}
";

/// Declares tests whose bodies have `m: &mut Mutator` and `shared: &mut Mutator<Shared>` in scope.
macro_rules! misuses {
    ($($name:ident fails with $error:literal { $($code:tt)* })*) => {$(
        #[test]
        fn $name() {
            $crate::check(stringify!($name), $error, stringify!($($code)*));
        }
    )*};
}
use misuses;

fn check(name: &str, error: &str, code: &str) {
    let source = format!("{PRELUDE} pub fn case(m: &mut Mutator, shared: &mut Mutator<Shared>) {{ {code} }}");
    if let Err(errors) = compile(name, &source, "control") {
        panic!("the case does not compile even without its misuse:\n{errors}");
    }
    let errors = compile(name, &source, "misuse").expect_err("the misuse compiled");
    assert!(errors.contains(error), "the misuse did not fail with `{error}`:\n{errors}");
}

fn compile(name: &str, source: &str, cfg: &str) -> Result<(), String> {
    // Some misuses are refused by constants, which are evaluated only when code is generated.
    rustc(name, source, &["--emit=llvm-bc", "--cfg", cfg])
}

fn rustc(name: &str, source: &str, arguments: &[&str]) -> Result<(), String> {
    let library = library();
    let output = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("misuse").join(name);
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()))
        .args(arguments)
        .args(["-", "--edition=2024", "--crate-type=lib", "--out-dir"])
        .arg(output)
        .arg(format!("--extern=gleaner={}", library.display()))
        .arg(format!("-Ldependency={}", library.parent().unwrap().display()))
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("rustc runs");
    rustc.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let result = rustc.wait_with_output().unwrap();
    if result.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&result.stderr).into_owned()) }
}

/// The newest build of the library, which is of the same source as the one that this test links.
fn library() -> PathBuf {
    let beside_this_test = fs::read_dir(env::current_exe().unwrap().parent().unwrap()).unwrap();
    let is_library = |name: &str| name.starts_with("libgleaner-") && name.ends_with(".rlib");
    beside_this_test
        .map(Result::unwrap)
        .filter(|file| file.file_name().to_str().is_some_and(is_library))
        .max_by_key(|file| file.metadata().unwrap().modified().unwrap())
        .expect("Cargo puts the library beside its tests")
        .path()
}
