"""Figures as the Markdown that stands between markers in docs/performance.md."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from antiphon.kernels import cpu


class Figure(NamedTuple):
    name: str
    ours: float
    unit: str
    peer: float | None


def machine() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = found[1].replace("(R)", "").removesuffix(" Processor") if found else "Arm processor"
    return f"{psutil.cpu_count()} cores of an {processor}, with the `{cpu.available()[0]}` kernels"


def table(figures: Sequence[Figure], peer: str) -> str:
    rows = [["Figure", "Antiphon", peer, "Ratio"], ["-"] * 4]
    for name, ours, unit, theirs in figures:
        beside = ["", ""]
        if theirs is not None:
            ratios = {
                "ms": ours and f"{theirs / ours:.1f} ×",
                "tokens/s": theirs and f"{ours / theirs:.1f} ×",
            }
            ratio = f"{ours / theirs:.2f} P" if peer == "P" else ratios.get(unit) or ""
            beside = [_amount(theirs, unit), ratio]
        rows.append([name, _amount(ours, unit), *beside])
    return "\n".join(f"| {' | '.join(row[: 4 if peer else 2])} |" for row in rows)


def by_way(figures: Sequence[Figure]) -> str:
    """Lay out the scoreboard with a set's uploaded and live figures side by side."""
    rows: dict[str, dict[str, str]] = {}
    for name, value, unit, _ in figures:
        recordings, way, measure = re.fullmatch(r"(.*), (\w+): (.*)", name).groups()
        rows.setdefault(f"{recordings}: {measure}", {})[way] = _amount(value, unit)
    lines = (
        f"| {name} | {row['uploaded']} | {row.get('live', '')} |" for name, row in rows.items()
    )
    return "\n".join(["| Recordings | Uploaded | Live |", "| - | - | - |", *lines])


def filled(page: str, sections: Mapping[str, str]) -> str:
    for name, text in sections.items():
        opening = f"<!-- bench: {name} -->"
        before, rest = page.split(opening)
        page = f"{before}{opening}\n{text}\n{rest[rest.index('<!-- end -->') :]}"
    return page


def _amount(value: float, unit: str) -> str:
    digits = (
        2 if unit in ("%", "% of a core", "") else int(0 < value < 10 and value != round(value))
    )
    return f"{value:,.{digits}f}{'' if unit.startswith('%') else ' '}{unit}".rstrip()
