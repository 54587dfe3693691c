"""A bar chart of each case."""

import math
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from .report import format_duration
from .results import Record, format_label, select_shown

_COLORS = {"readkv": "tab:blue", "peer": "tab:orange", "yardstick": "tab:gray"}


def draw_cases(setup: Record, records: Sequence[Record], path: Path) -> None:
    column_count = math.ceil(math.sqrt(len(records) / 2))
    row_count = math.ceil(len(records) / column_count)
    height = 1.1 + 0.25 * max(len(select_shown(record)) for record in records)
    figure = Figure(figsize=(7 * column_count, height * row_count + 0.3), layout="constrained")
    figure.suptitle(setup["hardware"], fontsize="x-small", wrap=True)
    for index, record in enumerate(records):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        candidates = select_shown(record)
        times = [c["seconds"] * 1e3 for c in candidates]
        spread = [
            [abs(end(c["rounds"]) - c["seconds"]) * 1e3 for c in candidates] for end in (min, max)
        ]
        colors = ["tab:red" if c["wrong"] else _COLORS[c["role"]] for c in candidates]
        bars = axes.barh(list(map(format_label, candidates)), times, xerr=spread, color=colors)
        axes.bar_label(bars, [format_duration(c["seconds"]) for c in candidates], padding=4)
        axes.set(title=record["title"], xlabel="ms a call, and the range of the rounds")
        axes.margins(x=0.2)
        axes.invert_yaxis()
    figure.savefig(path)
