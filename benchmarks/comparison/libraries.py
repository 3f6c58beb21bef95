"""Runs one binary on the system's libgc and on builds of Gleaner's, in turn."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

Environment = dict[str, str]
Result = TypeVar("Result")


class Libraries:
    """The system's library, and then each of `builds`."""

    def __init__(self, builds: list[Path], scratch: Path) -> None:
        self.witness = scratch / "loaded"
        common = os.environ | {"GC_MARKERS": "2", "GLEANER_RUN_WITNESS": str(self.witness)}
        # The first directory stays empty, so that the loader searches alike for each library.
        directories = [scratch / f"library-{index}" for index in range(len(builds) + 1)]
        for directory in directories:
            directory.mkdir()
        for directory, build in zip(directories[1:], builds, strict=True):
            (directory / "libgc.so.1").symlink_to(build.resolve())
        self.environments = [common | {"LD_LIBRARY_PATH": str(directory)} for directory in directories]
        self.is_ours = [index > 0 for index in range(len(directories))]

    def add(self, library: int, variables: Environment) -> None:
        """Has one of the libraries run once more in each turn, with these variables."""
        self.environments.append(self.environments[library] | variables)
        self.is_ours.append(self.is_ours[library])

    def interleave(self, name: str, run: Callable[[Environment], Result], runs: int) -> list[list[Result]]:
        """Returns the results for each library. The order rotates, so that drift falls on all alike."""
        results: list[list[Result]] = [[] for _ in self.environments]
        for turn in range(runs):
            for step in range(len(results)):
                which = (turn + step) % len(results)
                if self.witness.exists():
                    self.witness.rmdir()
                results[which].append(run(self.environments[which]))
                if self.witness.exists() != self.is_ours[which]:
                    sys.exit(f"{name} ran on the wrong library")
        return results
