"""KL against bytes read and bytes stored, with one column for each run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from .configs import FAMILIES
from .results import Record

_X_LABELS = {"bytes_read": "MiB read per query token", "bytes_stored": "MiB stored"}
_MARKERS = "osDd^v<>Ph*Xp8H"


def draw_runs(runs: Sequence[Record], path: Path) -> None:
    figure = Figure(figsize=(max(3.2 * len(runs), 8), 7), layout="constrained")
    names = {_get_family(config) for run in runs for config in run["text"]["rows"]}
    styles: dict[str, dict[str, Any]] = {
        family: {"color": f"C{index}", "marker": _MARKERS[index % len(_MARKERS)], "linestyle": ""}
        for index, family in enumerate(family for family in FAMILIES if family in names)
    }
    grid = figure.subplots(len(_X_LABELS), len(runs), sharey="col", squeeze=False)
    for run, column in zip(runs, grid.T, strict=True):
        setup = run["setup"]
        scope = f"last {setup['last']} of " if setup["last"] else ""
        column[0].set_title(f"{Path(setup['model']).name}\n{scope}{setup['tokens']:,} tokens")
        for axes, measure in zip(column, _X_LABELS, strict=True):
            _draw_panel(axes, run["text"]["rows"][1:], measure, styles)
    handles = [Line2D([], [], label=family, **style) for family, style in styles.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=6)
    has_intervals = any(
        config["kl"]["interval"] for run in runs for config in run["text"]["rows"][1:]
    )
    suffix = ", with 95% intervals" if has_intervals else ""
    figure.supylabel(f"KL from dense in nats{suffix}", fontsize="medium")
    figure.savefig(path)


def _get_family(config: Record) -> str:
    return str(config["name"].partition(":")[0])


def _draw_panel(
    axes: Axes, configs: Sequence[Record], measure: str, styles: dict[str, dict[str, Any]]
) -> None:
    for config in configs:
        family, x, kl = _get_family(config), config[measure] / 2**20, config["kl"]
        axes.plot(x, kl["value"], **styles[family])
        if kl["interval"]:
            axes.vlines(x, *kl["interval"], color=styles[family]["color"], linewidth=0.8)
        settings = config["name"].partition(":")[2]
        axes.annotate(
            settings, (x, kl["value"]), (6, 0), textcoords="offset points", size=8, va="center"
        )
    if all(config["kl"]["value"] > 0 for config in configs):
        axes.set_yscale("log")
    else:  # A logarithmic axis cannot show a lossless config.
        axes.set_yscale("symlog", linthresh=1e-6)
    axes.set_xlim(0, 1.2 * max(config[measure] for config in configs) / 2**20)
    axes.set_xlabel(_X_LABELS[measure])
    axes.grid(alpha=0.3)
