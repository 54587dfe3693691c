"""The options of `readkv calibrate` and `readkv eval`."""

import argparse
from pathlib import Path

from ..._options.reader import BUDGETS, CODES
from ..._support import checks
from ..commands import require_package
from ..eval import configs
from . import epilogs
from .arguments import Commands, add_command, parse_positive_integer


def _run_calibrate(args: argparse.Namespace) -> None:
    _require_transformers("readkv calibrate")
    from ..eval.calibrate import run_calibration

    run_calibration(args)


def _run_eval(args: argparse.Namespace) -> None:
    _require_transformers("readkv eval")
    from ..eval.evaluate import run_evaluation

    run_evaluation(args)


def _require_transformers(command: str) -> None:
    for package in ("torch", "transformers"):
        require_package(package, command)


def _add_model_and_text_options(command: argparse.ArgumentParser, stride: int) -> None:
    add = command.add_argument
    add("model", metavar="MODEL", help="a transformers model's name or directory")
    add("--device", default="cpu", help="cpu (the default), cuda or cuda:N")
    add("--dtype", choices=checks.FLOAT_TYPES, default="float32", help="default: float32")

    add = command.add_argument_group(
        "text",
        "A SOURCE is a plain text, JSON, JSON Lines, CSV or TSV file (optionally ending in .gz),\n"
        "a Parquet or Arrow file, a directory of such files, or a Hugging Face data set as\n"
        "hf:NAME[:CONFIG[:SPLIT]], such as hf:allenai/c4:en:validation.",
    ).add_argument
    add("--text", nargs="+", default=[], metavar="SOURCE")
    add("--field", default="text", help="the field of a record that holds it (default: text)")
    add("--join", action="store_true", help="join short records, instead of skipping them")
    add("--documents", type=parse_positive_integer, default=32, metavar="N", help="default: 32")
    add(
        "--tokens",
        type=parse_positive_integer,
        metavar="N",
        help="of each (default: 2048 or the model's maximum)",
    )
    add(
        "--stride",
        type=parse_positive_integer,
        default=stride,
        metavar="N",
        help=f"past the first positions, score only every N-th (default: {stride})",
    )


def _add_calibrate_options(command: argparse.ArgumentParser) -> None:
    _add_model_and_text_options(command, stride=4)
    add = command.add_argument
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="the profile to write")
    add("--method", choices=("auto", "paper"), default="auto", help="default: auto")

    add = command.add_argument_group("splits between keys and values").add_argument
    add(
        "--settings",
        nargs="+",
        metavar="W,R",
        help="bits stored and read, to choose a split for (default: 8,4 8,2, and for paper 4,2)",
    )
    add("--code", choices=CODES, help="to tune with (default: as ReadKVCache selects)")
    add("--budget", choices=BUDGETS, help="to tune with (default: split, and for paper head)")
    add("--tuning", nargs="+", metavar="SOURCE", help="default: the next documents of --text")
    add(
        "--tuning-documents", type=parse_positive_integer, default=4, metavar="N", help="default: 4"
    )


def _add_eval_options(command: argparse.ArgumentParser) -> None:
    _add_model_and_text_options(command, stride=1)
    add = command.add_argument
    add("--json", type=Path, metavar="FILE", help="write every figure there, as the run goes")
    add("--plot", type=Path, metavar="FILE", help="draw KL against bytes read and bytes stored")
    add(
        "--plot-with",
        type=Path,
        nargs="+",
        default=[],
        metavar="FILE",
        help="--json files of other runs to draw beside this one",
    )
    add(
        "--last",
        type=parse_positive_integer,
        metavar="N",
        help="prefill each document densely, and score only its last N tokens",
    )
    add(
        "--retrieval",
        type=parse_positive_integer,
        metavar="N",
        help="add N documents of --text that end in a copy of distant random tokens",
    )

    add = command.add_argument_group("what to compare with dense attention").add_argument
    add(
        "--rows",
        nargs="+",
        metavar="ROW",
        help=f"{configs.USAGE}. A name alone gives its default settings, and K+V for R sets "
        f"the split. Groups: {', '.join(configs.GROUPS)}. ROW@N scores only the first N documents. "
        f"By default: {', '.join(configs.DEFAULT_NAMES)}, and the profiles given",
    )
    add(
        "--profile",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="from readkv calibrate; one for each method",
    )
    add("--depth-rule", type=Path, metavar="FILE", help="in MLIR, for --rows rule:W,R")
    add(
        "--dense-layers",
        type=int,
        nargs="+",
        default=[],
        metavar="N",
        help="layers that ReadKV's configs leave uncompressed; -1 is the last (default: none)",
    )

    add = command.add_argument_group("generation", "Prompt and answer fit --tokens.").add_argument
    add("--passkeys", type=parse_positive_integer, metavar="N", help="hide N keys, one a prompt")
    add("--qa", nargs="+", metavar="SOURCE", help="records with context, input and answers")
    add("--questions", type=parse_positive_integer, default=100, metavar="N", help="default: 100")
    add(
        "--answer-tokens",
        type=parse_positive_integer,
        default=32,
        metavar="N",
        help="at most (default: 32)",
    )


def add_commands(commands: Commands) -> None:
    command = add_command(
        commands,
        "calibrate",
        _run_calibrate,
        "fit a model's profile to your text",
        "Fits a profile, picks the key/value split for each rate on separate text, and saves both.",
        epilogs.CALIBRATE,
    )
    _add_calibrate_options(command)
    command = add_command(
        commands,
        "eval",
        _run_eval,
        "measure a model's quality with a compressed cache",
        "Compares ReadKV and other methods with dense attention, on text, passkeys and questions.",
        epilogs.EVAL,
    )
    _add_eval_options(command)
