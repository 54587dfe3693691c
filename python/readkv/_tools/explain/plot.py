"""The depths that a query chose, as maps of its key channels, key pages and value tokens."""

import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .query import Depths

#: Narrower columns could fall between pixels, which would hide single tokens.
_MAX_COLUMN_COUNT = 768


def draw_depths(depths: Depths, max_depth: int, path: Path) -> Figure:
    figure = Figure(figsize=(10, 6), dpi=180, layout="constrained")
    setting = "" if depths.tolerance is None else f",\nto a tolerance of {depths.tolerance:g}"
    figure.suptitle(f"Bits read by {depths.source}{setting}")
    head_count, token_count = depths.values.shape
    column_tokens = math.ceil(token_count / _MAX_COLUMN_COUNT)
    values = np.maximum.reduceat(depths.values, np.arange(0, token_count, column_tokens), axis=1)
    channel_title = "Keys by channel" + ("" if depths.tolerance is None else ", in the first pass")
    value_label = "token" + (f" (maximum of each {column_tokens})" if column_tokens > 1 else "")
    maps = [  # Title, x label, depths, x units per column, mean depth
        (channel_title, "channel", depths.keys, 1, depths.keys.mean()),
        ("Keys by page", "token", depths.page_keys.mean(2), depths.page_tokens, depths.rates[0]),
        ("Values", value_label, values, column_tokens, depths.values.mean()),
    ]
    panels = figure.subplots(len(maps))
    for axes, (title, label, columns, width, mean) in zip(panels, maps, strict=True):
        image = axes.imshow(
            columns,
            vmin=0,
            vmax=max_depth,
            extent=(0, columns.shape[1] * width, head_count - 0.5, -0.5),
            aspect="auto",
            interpolation="nearest",
        )
        axes.set(title=f"{title}: {mean:.2f} on average", xlabel=label, ylabel="KV head")
        axes.spines[:].set_visible(False)  # They would cover the first token.
        axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    for axes in panels[1:]:
        axes.set_xlim(0, token_count)
    figure.colorbar(image, ax=panels, ticks=range(max_depth + 1), label="bits read")
    figure.savefig(path)
    return figure
