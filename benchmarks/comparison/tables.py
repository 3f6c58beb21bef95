"""Results as Markdown."""

from collections.abc import Callable
from statistics import median

from .collectors import DROP_IN, LIBGC, PRECISE
from .measure import Cell, Results, Run, speed_ups

Figure = Callable[[Run], float | None]


def table(title: str, columns: list[str], rows: dict[str, dict[str, str]]) -> str:
    lines = [f"| {title} | {' | '.join(columns)} |", f"|---|{'--:|' * len(columns)}"]
    for label, cells in rows.items():
        if any(cells.get(column) for column in columns):
            lines.append(f"| {label} | {' | '.join(cells.get(column, '') for column in columns)} |")
    return "\n".join(lines) if len(lines) > 2 else ""


def summary(cell: Cell, figure: Figure, digits: int, spread: bool = False) -> str:
    if isinstance(cell, str):
        return cell if spread else ""
    values = [value for value in map(figure, cell) if value is not None]
    if not values:
        return ""
    middle = f"{median(values):.{digits}f}"
    if spread and len(values) > 1:
        return f"{middle} ({min(values):.{digits}f}–{max(values):.{digits}f})"
    return middle


def tables(results: Results) -> str:
    workloads = list(results[PRECISE])

    def rows(describe: Callable[[Cell], str]) -> dict[str, dict[str, str]]:
        return {name: {w: describe(cell) for w, cell in cells.items()} for name, cells in results.items()}

    def memory(cell: Cell) -> str:
        resident = summary(cell, lambda run: run.resident_mib, 0)
        full = summary(cell, lambda run: run.full_collections, 0)
        return f"{resident} ({full})" if full else resident

    pairs = [(PRECISE, peer) for peer in results if peer not in (PRECISE, DROP_IN)]
    pairs += [(DROP_IN, LIBGC)] if {DROP_IN, LIBGC} <= set(results) else []
    ratios = {
        f"{ours} over {theirs}": {w: f"{ratio:.2f}" for w, ratio in speed_ups(results, ours, theirs).items()}
        for ours, theirs in pairs
    }
    stalls = {
        name: summary(cells["cache"], lambda run: run.stall_ms, 1, spread=True)
        for name, cells in results.items()
        if "cache" in cells
    }
    parts = [
        table("Speed-up", [*workloads, "mean"], ratios),
        table(
            "Seconds", workloads, rows(lambda cell: summary(cell, lambda run: run.seconds, 2, spread=True))
        ),
        table("Peak MiB (full collections)", workloads, rows(memory)),
        table("Worst stall", list(stalls), {"cache, ms": stalls}),
    ]
    return "\n\n".join(filter(None, parts))
