//! The header by itself, and the C programs elsewhere in the repository.

use std::fs;

use crate::build::{compile, compiler, repository, scratch, succeed};

fn read(path: &str) -> String {
    fs::read_to_string(repository(path)).unwrap().replace("\r\n", "\n")
}

/// The text of each block of C in a page.
fn c_blocks(page: &str) -> Vec<String> {
    read(page).split("```c\n").skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}

#[test]
#[cfg(any(windows, not(target_feature = "crt-static")))] // An archive has the standard library's symbols too.
fn the_header_declares_what_the_library_exports() {
    use std::collections::BTreeSet;
    use std::process::Command;

    use crate::build::{LIBRARY, is_for_windows};
    let listing = if is_for_windows() {
        let headers = succeed(Command::new("objdump").arg("--private-headers").arg(&*LIBRARY));
        headers.split_once("Name Pointer] Table").unwrap().1.split("\n\n").next().unwrap().to_owned()
    } else {
        succeed(Command::new("nm").args(["--dynamic", "--defined-only"]).arg(&*LIBRARY))
    };
    let names =
        listing.lines().filter_map(|line| line.split_whitespace().nth(1).and(line.split(' ').next_back()));
    // musl's start files export these two from every library.
    let exported: BTreeSet<_> = names.filter(|name| !["_init", "_fini"].contains(name)).collect();
    let header = read("crates/gleaner-c/include/gleaner.h");
    let prototypes = header.lines().filter(|line| line.starts_with(char::is_alphabetic));
    let mut declared: BTreeSet<_> = prototypes
        .filter(|line| !line.starts_with("static") && !line.starts_with("typedef"))
        .filter_map(|line| line.split_once('(')?.0.split([' ', '*']).next_back())
        .collect();
    // The C library declares these two, which the kernel would refuse a program for our threads.
    declared.extend(["setns", "unshare"].into_iter().filter(|_| !is_for_windows()));
    assert_eq!(declared, exported);
}

#[test]
fn the_header_is_strict_c11() {
    let flags =
        ["-fsyntax-only", "-Wconversion", "-Wshadow", "-Wstrict-prototypes", "-Wcast-qual", "-x", "c"];
    for builtins in ["-UGLEANER_NO_BUILTINS", "-DGLEANER_NO_BUILTINS"] {
        succeed(compiler().args(flags).arg(builtins).arg(repository("crates/gleaner-c/include/gleaner.h")));
    }
}

#[test]
fn the_example_prints_what_it_should() {
    let program = compile("example", &repository("examples/c/symbols.c"), &[]);
    for options in ["workers=1", "workers=3,verify,stress=20011"] {
        assert_eq!(succeed(program().env("GLEANER_OPTIONS", options)), read("examples/c/symbols.expected"));
    }
}

#[test]
fn the_ports_give_the_specified_checksums_and_compression_saves_memory() {
    let specification = read("docs/workloads.md");
    let ports = [
        &[][..],
        &["-DSCAN_STACK"],
        &["-DCOMPRESSED"],
        &["-DCOMPRESSED", "-DSCAN_STACK", "-DGLEANER_NO_BUILTINS"],
    ]
    .map(|flags| compile(&format!("port{}", flags.concat()), &repository("benchmarks/c/workloads.c"), flags));
    for (workload, most_percent) in [("trees", 76), ("splay", 91)] {
        let row =
            specification.lines().find(|row| row.starts_with(&format!("| {workload} | small |"))).unwrap();
        let [full, _, compressed, _] = ports.each_ref().map(|port| {
            let report = succeed(port().args([workload, "small", "heap=24m", "live"]));
            assert!(report.contains(row.split('`').nth(1).unwrap()), "{report}");
            report.rsplit(':').next().unwrap().trim_end_matches(['}', '\n']).parse::<u64>().unwrap()
        });
        assert!(
            compressed > 0 && compressed * 100 <= full * most_percent,
            "{workload}: {compressed} of {full}"
        );
    }
}

/// Builds and runs each program in `page`, with `flags`. The scratch files are called `name`.
///
/// A block with a `main` ends a program. The blocks that follow it may use all but that.
fn run_programs_of(page: &str, name: &str, flags: &[&str]) {
    let flags = [&["-Wno-unused-function", "-Wno-unused-variable"], flags].concat();
    let source = scratch(&format!("{name}.c"));
    let (mut before, mut programs) = (String::new(), 0);
    for block in c_blocks(page) {
        let Some((rest, _)) = block.split_once("int main(") else {
            before += &block;
            continue;
        };
        fs::write(&source, before.clone() + &block).unwrap();
        let program = compile(name, &source, &flags);
        succeed(program().env("GLEANER_OPTIONS", "verify"));
        (before, programs) = (before + rest, programs + 1);
    }
    assert!(programs > 0, "{page} has no program");
    fs::write(&source, before).unwrap();
    succeed(compiler().arg("-fsyntax-only").args(flags).arg(source));
}

#[test]
fn the_guides_compile_and_run() {
    for page in ["docs/guide-c.md", "docs/from-libgc.md", "docs/profiling.md"] {
        run_programs_of(page, "guide", &[]);
    }
}

const EARLIER_GUIDES: [&str; 2] = ["compatibility/25fa843/guide-c.md", "compatibility/25fa843/from-libgc.md"];

#[test]
fn earlier_programs_compile_and_run() {
    for page in EARLIER_GUIDES {
        run_programs_of(page, "earlier-source", &[]);
    }
}

/// The header's inline functions and structs are compiled into a program, so the library must go on serving them.
#[test]
fn programs_built_with_an_earlier_header_run() {
    // That version did not run on Windows.
    if crate::build::is_for_windows() {
        return;
    }
    // Its include guard then keeps today's header out.
    let header = repository("compatibility/25fa843/include/gleaner.h");
    for page in EARLIER_GUIDES {
        run_programs_of(page, "earlier-binary", &["-include", header.to_str().unwrap()]);
    }
}
