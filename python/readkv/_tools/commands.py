"""Shared by the commands: checks to make before a long run, and table formatting."""

import importlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path


def get_import_error(package: str) -> str | None:
    try:
        importlib.import_module(package)
    except (ImportError, OSError) as error:
        return str(error)
    return None


def require_package(package: str, option: str) -> None:
    if failure := get_import_error(package):
        raise RuntimeError(f"{option} needs the package {package}: {failure}")


def check_plot_path(path: Path) -> None:
    require_package("matplotlib", "--plot")
    from matplotlib.figure import Figure

    formats = Figure().canvas.get_supported_filetypes()
    if path.suffix.removeprefix(".").lower() not in formats:
        raise ValueError(f"--plot: expected a name that ends in {', '.join(formats)}, got {path}")


def check_writable(path: Path, inputs: Iterable[str | Path]) -> None:
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise ValueError(f"expected a file that can be written, got {path}")
    if path.resolve() in (Path(name).resolve() for name in inputs):
        raise ValueError(f"expected a file to write that is not also read, got {path}")


def format_table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
    return "\n".join("  ".join(line).rstrip() for line in lines)
