"""Checks that programs give the same output on the drop-in as on libgc, at no greater cost."""

import argparse
import subprocess
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from .cases import ROOT
from .libraries import Environment, Libraries
from .measure import TIMED_OUT
from .memory import touch_free_memory
from .tables import table

ALLOWED_RATIO = 1.25
ALLOWED_EXTRA_MIB = 8
ADDRESS_SPACE_CAP = 8 << 30
MOST_TOUCHED_MIB = 1024
WITHIN_BOUNDS = "ok"
COLUMNS = ["libgc, s", "Gleaner, s", "Time ratio", "libgc, MiB", "Gleaner, MiB", "Memory ratio", "Result"]


class Failure(Exception):
    """A run gave no figures. The first line of the message fits in a table."""


@dataclass(frozen=True)
class Run:
    processor_seconds: float
    resident_mib: float
    output: bytes


def parse_arguments(parser: argparse.ArgumentParser, names: Collection[str]) -> argparse.Namespace:
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="what to run (default: all)")
    add("--list", action="store_true", help="describe each, and run nothing")
    add("--library", type=Path, default=ROOT / "target/release/libgc.so", help="the build of the drop-in")
    add("--runs", type=int, default=3, help="on each library (default: 3)")
    add("--timeout", type=int, default=120, metavar="SECONDS", help="of one run (default: 120)")
    options = parser.parse_args()
    if unknown := set(options.names) - set(names):
        parser.error(f"nothing is called {min(unknown)}: there are {', '.join(names)}")
    if not options.list and not options.library.is_file():
        parser.error(f"there is no {options.library}: run `cargo build --release -p gleaner-libgc`")
    if min(options.runs, options.timeout) < 1:
        parser.error("--runs and --timeout must be at least 1")
    options.names = options.names or list(names)
    return options


def run_capped(command: list[str], environment: Environment, folder: Path, timeout: int) -> Run:
    """The time is that of the command and its children together, and the peak that of the largest."""
    usage = folder / "usage"
    caps = ["timeout", "--kill-after=5", str(timeout), "prlimit", f"--as={ADDRESS_SPACE_CAP}", "--core=0"]
    # A child of this process would inherit its peak size, so `time` does the measuring.
    meter = ["/usr/bin/time", "--quiet", "--format=%U %S %M", f"--output={usage}"]
    done = subprocess.run(
        [*caps, *meter, *command],
        env=environment,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    if done.returncode != 0:
        why = f"over {timeout} s" if done.returncode == TIMED_OUT else f"exit status {done.returncode}"
        raise Failure(f"{why}\n{done.stderr[-2000:].decode(errors='replace')}")
    user, system, kib = map(float, usage.read_text().split())
    return Run(user + system, kib / 1024, done.stdout)


def judge(theirs: list[Run], ours: list[Run]) -> dict[str, str]:
    their_time, our_time = (median(run.processor_seconds for run in runs) for runs in (theirs, ours))
    their_mib, our_mib = (median(run.resident_mib for run in runs) for runs in (theirs, ours))
    if their_time == 0:
        raise Failure("too short to time")
    faults = {
        "NO OUTPUT": not theirs[0].output,
        "OTHER OUTPUT": len({run.output for run in theirs + ours}) > 1,
        "SLOWER": our_time > ALLOWED_RATIO * their_time,
        "LARGER": our_mib > max(ALLOWED_RATIO * their_mib, their_mib + ALLOWED_EXTRA_MIB),
    }
    cells = [f"{value:.2f}" for value in (their_time, our_time, our_time / their_time)]
    cells += [f"{their_mib:.1f}", f"{our_mib:.1f}", f"{our_mib / their_mib:.2f}"]
    cells.append(", ".join(fault for fault, found in faults.items() if found) or WITHIN_BOUNDS)
    return dict(zip(COLUMNS, cells, strict=True))


def compare(name: str, run: Callable[[Environment], Run], libraries: Libraries, runs: int) -> dict[str, str]:
    """Returns a row of the table."""
    peak_mib = 128.0

    def prepared_run(environment: Environment) -> Run:
        nonlocal peak_mib
        touch_free_memory(min(int(peak_mib), MOST_TOUCHED_MIB))
        try:
            result = run(environment)
        except Failure as failure:
            library = "libgc" if environment is libraries.environments[0] else "Gleaner"
            raise Failure(f"FAILED on {library}: {failure}") from None
        peak_mib = max(peak_mib, result.resident_mib)
        return result

    try:
        row = judge(*libraries.interleave(name, prepared_run, runs))
    except Failure as failure:
        print(f"{name}: {failure}", file=sys.stderr)
        return {"Result": str(failure).splitlines()[0]}
    print(f"{name}: time {row['Time ratio']}, memory {row['Memory ratio']}, {row['Result']}", file=sys.stderr)
    return row


def report(title: str, rows: dict[str, dict[str, str]]) -> int:
    """Prints the table, and returns the exit status."""
    passed = sum(row["Result"] == WITHIN_BOUNDS for row in rows.values())
    print(table(title, COLUMNS, rows))
    print(
        f"\n{passed} of {len(rows)} give the same output within {ALLOWED_RATIO} times libgc's processor time"
        f" and peak memory (or {ALLOWED_EXTRA_MIB} MiB more)."
    )
    return int(passed < len(rows))
