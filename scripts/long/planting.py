"""Runs the tests on a copy of the sources with faults in it.

The copy is built once with every fault, each behind a switch. So a fault costs only the time
that the tests take to fail.
"""

import contextlib
import json
import os
import re
import resource
import signal
import struct
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WORK = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve() / "planted"
PATIENCE_SECONDS = 120
MOST_RESIDENT_KIB = 3 << 20
TIMED_OUT = 124
# Choosing this plants nothing, and has each switch that is passed add its number to the file `reached`.
SURVEY = 4095
# It may run while other threads are stopped in `malloc`, so it allocates nothing. It reads a file
# because the C tests are started with an empty environment.
SWITCH = """
#[used]
#[unsafe(link_section = ".init_array")]
static CHOOSE_ON_LOAD: extern "C" fn() = {
    // A test may forbid opening files later.
    extern "C" fn choose() {
        _ = std::path::Path::new("chosen").exists() && planted(0);
    }
    choose
};

#[doc(hidden)]
#[inline(always)]
pub fn planted(fault: u16) -> bool {
    use std::io::{Read, Write};
    use std::sync::atomic::{AtomicBool, AtomicU16, Ordering::Relaxed};
    const SURVEY: u16 = %d;
    static CHOSEN: AtomicU16 = AtomicU16::new(u16::MAX);
    static REACHED: [AtomicBool; SURVEY as usize] = [const { AtomicBool::new(false) }; SURVEY as usize];
    #[cold]
    fn choose_or_survey(fault: u16) -> bool {
        if CHOSEN.load(Relaxed) == u16::MAX {
            let mut chosen = [0; 2];
            std::fs::File::open("chosen").unwrap().read_exact(&mut chosen).unwrap();
            CHOSEN.store(u16::from_le_bytes(chosen), Relaxed);
        }
        let reached = &REACHED[usize::from(fault)];
        if CHOSEN.load(Relaxed) == SURVEY && !reached.load(Relaxed) {
            reached.store(true, Relaxed);
            let mut file = std::fs::File::options().append(true).open("reached").unwrap();
            file.write_all(&fault.to_le_bytes()).unwrap();
        }
        CHOSEN.load(Relaxed) == fault
    }
    let chosen = CHOSEN.load(Relaxed);
    if chosen >= SURVEY { choose_or_survey(fault) } else { chosen == fault }
}
"""


@dataclass(frozen=True)
class Fault:
    """The expression from byte `start` to `end` of `file` becomes `wrong` when `number` is chosen."""

    number: int
    name: str
    file: str
    start: int
    end: int
    wrong: str


@dataclass(frozen=True)
class Suite:
    build: str
    arguments: str = ""
    is_model: bool = False


@dataclass(frozen=True)
class BuildError(Exception):
    """The compiler's messages, as Cargo gives them in JSON."""

    errors: list[dict]


HEAP_TESTS = "test --no-run -p gleaner-precise --test heap"
SUITES = {
    "random": Suite(HEAP_TESTS, "random::"),
    "heap": Suite(HEAP_TESTS, "--skip random:: --skip process:: --skip limits::"),
    "limits": Suite(HEAP_TESTS, "process:: limits::"),
    "units": Suite("test --no-run -p gleaner-precise --lib"),
    "api": Suite("test --no-run -p gleaner --test api"),
    "libgc": Suite("test --no-run -p gleaner-libgc --test library"),
    # The seeds that `cargo test` runs.
    "torture": Suite("build -p gleaner-cli --bin gleaner", "torture --seed 0 --seeds 32"),
    "core models": Suite("test --no-run -p gleaner-core --test models", is_model=True),
    "heap models": Suite("test --no-run -p gleaner-precise --lib", "models::", is_model=True),
}


def write_tree(faults: list[Fault]) -> None:
    """Copies every tracked file. Comments such as `/*<7*/` and `/*7>*/` enclose each fault."""
    names = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True).split("\0")
    sources = {name: (ROOT / name).read_bytes() for name in names if (ROOT / name).is_file()}
    insertions: list[tuple[str, int, tuple[int, ...], str]] = []
    for fault in faults:
        crate = "crate" if "/gleaner-core/" in fault.file else "::gleaner_core"
        number, length = fault.number, fault.end - fault.start
        opening = f"/*<{number}*/(if !{crate}::planted({number}) {{ "
        closing = f" }} else {{ {fault.wrong} }})/*{number}>*/"
        # At one place, inner faults close first and open last.
        insertions.append((fault.file, fault.start, (1, -length, -number), opening))
        insertions.append((fault.file, fault.end, (0, length, number), closing))
    for name, at, _, text in sorted(insertions, reverse=True):
        sources[name] = sources[name][:at] + text.encode() + sources[name][at:]
    sources["crates/gleaner-core/src/lib.rs"] += (SWITCH % SURVEY).encode()
    for name, contents in sources.items():
        path = WORK / "tree" / name
        if not path.exists() or path.read_bytes() != contents:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents)
            path.chmod((ROOT / name).stat().st_mode)


def build(suite: Suite) -> list[str]:
    """Returns the command that runs the suite."""
    variables = {"CARGO_TARGET_DIR": str(WORK / "target"), "CARGO_PROFILE_DEV_DEBUG": "false"}
    if suite.is_model:
        variables |= {"CARGO_TARGET_DIR": str(WORK / "loom"), "RUSTFLAGS": "--cfg loom"}
    command = ["cargo", *suite.build.split(), "--quiet", "--message-format=json"]
    built = subprocess.run(command, cwd=WORK / "tree", env=os.environ | variables, stdout=subprocess.PIPE)
    messages = [json.loads(line) for line in built.stdout.splitlines()]
    if built.returncode != 0:
        notes = (each["message"] for each in messages if each["reason"] == "compiler-message")
        raise BuildError([note for note in notes if note["level"] == "error"])
    return [[each["executable"] for each in messages if each.get("executable")][-1], *suite.arguments.split()]


def own_folder() -> Path:
    """Where the tests that this thread starts look for the switch's files."""
    folder = WORK / "runs" / threading.current_thread().name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def survey(command: list[str]) -> set[int]:
    """The faults that a command's tests pass through."""
    reached = own_folder() / "reached"
    reached.write_bytes(b"")
    if where := first_failure(command, SURVEY, PATIENCE_SECONDS * 5):
        sys.exit(f"a test fails with no fault planted, in {where}")
    return {number for (number,) in struct.iter_unpack("<H", reached.read_bytes())}


def first_failure(command: list[str], fault: int, patience: float = PATIENCE_SECONDS) -> str | None:
    """Runs a suite until it fails, and says where it did. Fault 0 is none."""
    (own_folder() / "chosen").write_bytes(fault.to_bytes(2, "little"))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    run = subprocess.Popen(
        ["timeout", "--foreground", str(patience), *command],
        cwd=own_folder(),
        env=os.environ | {"RUST_BACKTRACE": "0", "RUST_TEST_THREADS": "1", "PROPTEST_DISABLE_FAILURE_PERSISTENCE": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    is_over = threading.Event()

    def stop() -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(run.pid, signal.SIGKILL)

    def watch_memory() -> None:
        while not is_over.wait(1):
            sizes = subprocess.run(["ps", "-o", "rss=", "--sid", str(run.pid)], stdout=subprocess.PIPE).stdout
            if sum(map(int, sizes.split())) > MOST_RESIDENT_KIB:
                stop()

    threading.Thread(target=watch_memory).start()
    try:
        where = "its start"
        for line in run.stdout or []:
            if named := re.search(rb"^test (\S+) \.\.\.|(seed \d+) \(", line):
                where = (named[1] or named[2]).decode()
            if line.rstrip().endswith(b"FAILED"):
                return where
        status = run.wait()
        return None if status == 0 else f"a hang in {where}" if status == TIMED_OUT else where
    finally:
        is_over.set()
        stop()


class Judge:
    """Builds each suite when it is first needed, and makes sure that it passes with no fault."""

    def __init__(self) -> None:
        self.commands: dict[str, list[str]] = {}

    def command(self, suite: str) -> list[str]:
        if suite not in self.commands:
            try:
                self.commands[suite] = build(SUITES[suite])
            except BuildError as failure:
                sys.exit("".join(error["rendered"] for error in failure.errors))
            if where := first_failure(self.commands[suite], 0):
                sys.exit(f"the suite `{suite}` fails with no fault planted, in {where}")
        return self.commands[suite]

    def catches(self, fault: Fault, suites: list[str]) -> bool:
        """Tries the suites in turn, and prints the outcome."""
        for suite in suites:
            if where := first_failure(self.command(suite), fault.number):
                print(f"{fault.name}: caught by {suite}, {where}", flush=True)
                return True
        print(f"{fault.name}: MISSED", flush=True)
        return False
