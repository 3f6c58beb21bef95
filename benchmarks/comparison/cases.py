"""The workloads, as docs/workloads.md specifies them."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# The heaps that the specification names are about this many times the live size.
SPECIFIED_FACTOR = 3.0

# The heap over the live size, or None to leave the heap to each collector.
Factor = float | None


@dataclass(frozen=True)
class Case:
    workload: str
    size: str
    live_mib: int
    heap_mib: int | None
    checksum: str

    def at(self, factor: Factor) -> "Case":
        if factor == SPECIFIED_FACTOR:
            return self
        return replace(self, heap_mib=math.ceil(factor * self.live_mib) if factor else None)


def specified(size: str) -> dict[str, Case]:
    row = rf"^\| (\w+) \| {size} \| (\d+) \| (\d+) \| `([0-9a-f]{{16}})` \|$"
    rows = re.findall(row, (ROOT / "docs/workloads.md").read_text(), re.MULTILINE)
    return {name: Case(name, size, int(live), int(heap), checksum) for name, live, heap, checksum in rows}
