"""Results as a picture: speed beside libgc's, and the worst stall."""

from pathlib import Path
from statistics import median

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .collectors import DROP_IN, LIBGC, PRECISE
from .measure import Results, speed_ups

COLOURS = {
    PRECISE: "#0b6e4f",
    DROP_IN: "#6cc5a3",
    LIBGC: "#555555",
    "G1": "#d9822b",
    "Parallel": "#efc07b",
    "ZGC": "#8f9bc4",
}


def draw_speed(axes: Axes, results: Results, names: list[str]) -> None:
    columns = [*results[PRECISE], "mean"]
    width = 0.84 / len(names)
    for index, name in enumerate(names):
        ratios = speed_ups(results, name, LIBGC)
        places = [columns.index(column) + (index - (len(names) - 1) / 2) * width for column in ratios]
        bars = axes.bar(places, list(ratios.values()), width, label=name, color=COLOURS[name])
        if name == PRECISE:
            axes.bar_label(bars, fmt="%.1f")
    axes.axhline(1, color=COLOURS[LIBGC], linewidth=1, label=LIBGC)
    axes.set_xticks(range(len(columns)), columns)
    axes.set_title("Speed relative to libgc (higher is better)", loc="left")


def draw_stalls(axes: Axes, results: Results, names: list[str]) -> None:
    cells = {name: cell for name in names if isinstance(cell := results[name].get("cache"), list)}
    stalls = [median(run.stall_ms or 0 for run in runs) for runs in cells.values()]
    bars = axes.barh(list(cells), stalls, color=[COLOURS[name] for name in cells])
    axes.bar_label(bars, fmt="%.0f", padding=2)
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.set_title("Worst stall on cache, ms", loc="left")


def draw(results: Results, file: Path) -> None:
    names = [name for name in COLOURS if name in results]
    # Text stays text, and the same results give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "gleaner", "font.size": 9}):
        figure = Figure(figsize=(9.5, 3.3), layout="constrained")
        speed, stalls = figure.subplots(1, 2, width_ratios=[3, 1])
        draw_speed(speed, results, [name for name in names if name != LIBGC])
        draw_stalls(stalls, results, names)
        for axes in speed, stalls:
            axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside lower center", ncols=len(names), frameon=False)
        figure.savefig(file, metadata={"Date": None, "Creator": None})
