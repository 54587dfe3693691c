"""The commands `readkv` and `readkv-opt`."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from ... import _core
from . import bench, compile, explain, info, quality

OPT = Path(__file__).parents[2] / "bin/readkv-opt"


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="readkv", description="Attention over a progressively coded KV cache."
    )
    parser.add_argument("--version", action="version", version=f"readkv {_core.version()}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (compile, explain, info, bench, quality):
        module.add_commands(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = make_parser().parse_args(argv)
    try:
        args.run(args)
    except (MemoryError, OSError, RuntimeError, ValueError) as error:
        print(f"readkv: error: {error}", file=sys.stderr)
        return 1
    return 0


def run_opt() -> NoReturn:
    os.execv(OPT, [os.fspath(OPT), *sys.argv[1:]])
