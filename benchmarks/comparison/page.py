"""The measured parts of docs/performance.md."""

import re

from .cases import ROOT
from .charts import draw
from .measure import Results

PAGE = ROOT / "docs/performance.md"


def markers(factor: float) -> tuple[str, str]:
    return f"<!-- scripts/compare: {factor:g} -->", "<!-- end -->"


def has_section(factor: float) -> bool:
    return markers(factor)[0] in PAGE.read_text()


def write(factor: float, results: Results, best: dict[str, str], text: str) -> None:
    chart = f"images/speed-{factor:g}x.svg"
    (PAGE.parent / "images").mkdir(exist_ok=True)
    draw(results, best, PAGE.parent / chart)
    start, end = markers(factor)
    section = f"{start}\n![Speed and worst stall at {factor:g} times the live size]({chart})\n\n{text}\n{end}"
    PAGE.write_text(
        re.sub(f"{re.escape(start)}.*?{end}", lambda _: section, PAGE.read_text(), flags=re.DOTALL)
    )
