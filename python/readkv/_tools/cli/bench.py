"""The options of `readkv bench`."""

import argparse
from pathlib import Path

from ..._options.reader import BUDGETS, CODES
from ..bench.capture_options import add_capture_options
from ..bench.cases import BASELINES, SUITES, CacheOptions
from . import epilogs
from .arguments import Commands, add_command, parse_positive_integer, parse_rates, parse_stored_bits


def _run_bench(args: argparse.Namespace) -> None:
    from ..bench.run import run_benchmark  # Other commands need none of its imports.

    run_benchmark(args)


def add_commands(commands: Commands) -> None:
    command = add_command(
        commands,
        "bench",
        _run_bench,
        "time attention and its baselines",
        "Times ReadKV and its baselines in interleaved rounds, and checks each result.",
        epilogs.BENCH,
    )
    command.add_argument(
        "suite",
        nargs="?",
        choices=SUITES,
        default="headline",
        help="a long cache (the default); the head shapes of current models; those shapes at "
        "batch 1, from 2,048 tokens; one axis at a time; the paper's six shapes; other schedules; "
        "or the costs of appending, calling and compiling",
    )
    command.add_argument("--device", default="cpu", help="cpu (the default), cuda or cuda:N")
    command.add_argument("--json", type=Path, metavar="FILE", help="write every figure there")
    command.add_argument("--plot", type=Path, metavar="FILE", help="draw a chart, as in FILE.png")

    add = command.add_argument_group("cases", "These sizes replace the suite's.").add_argument
    for axis in ("tokens", "batch", "q-heads", "kv-heads", "head-dim", "query-tokens"):
        add(f"--{axis}", type=parse_positive_integer, nargs="+", metavar="N")
    add(
        "--dense-mib",
        type=parse_positive_integer,
        nargs="+",
        metavar="N",
        help="use the smallest batch with N MiB of 16-bit cache (default: 256 for a capture "
        "on a GPU)",
    )
    add(
        "--rates",
        type=parse_rates,
        nargs="*",
        metavar="KEY,VALUE",
        help="bits read (default: 4,4 3,1, and also 2.5,0.5 in the CPU's headline)",
    )
    add(
        "--tolerance",
        type=float,
        nargs="*",
        metavar="ERROR",
        help="also read to these tolerances (default: 0.01 on a capture, and else none)",
    )
    add(
        "--stored-bits",
        type=parse_stored_bits,
        default=8,
        help="BITS, KEY,VALUE or compact (default: 8)",
    )
    add("--code", choices=CODES, help="the cache's code (default: as for readkv.Cache)")
    add(
        "--budget",
        choices=BUDGETS,
        default=CacheOptions.budget,
        help="what shares one budget of bits (default: %(default)s)",
    )

    add_capture_options(command).add_argument(
        "--layers",
        type=int,
        nargs="+",
        metavar="INDEX",
        help="default: all of a capture, or 6 evenly spread layers of a model",
    )

    add = command.add_argument_group("baselines").add_argument
    add(
        "--baselines",
        nargs="*",
        metavar="NAME",
        help=f"time only these: any of {', '.join(BASELINES['cpu'])} on the CPU, and of "
        f"{', '.join(BASELINES['cuda'])} on a GPU",
    )
    add(
        "--ggml",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="a build of ggml with shared libraries; may be repeated",
    )
    add(
        "--probe",
        type=Path,
        metavar="PATH",
        help="a program that takes TOKENS KEY_BITS VALUE_BITS and prints a time, as in '1.23 ms'",
    )

    add = command.add_argument_group("timing", "The defaults depend on the suite.").add_argument
    for name, help_text in [
        ("threads", "CPU threads of every candidate (default: ReadKV's own)"),
        ("rounds", "timed rounds of each candidate"),
        ("round-ms", "the minimum duration of a round"),
        ("rotate-mib", "MiB that a candidate reads before it reuses a copy of its cache"),
    ]:
        add(f"--{name}", type=parse_positive_integer, metavar="N", help=help_text)
