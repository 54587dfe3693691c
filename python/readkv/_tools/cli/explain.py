"""The command `readkv explain`."""

import argparse
import json
import math
import tempfile
from pathlib import Path

from ... import _core
from ..._model_profile.read_policy import DEFAULT_RATE
from ..._options.geometry import get_max_depths, resolve_code, resolve_stored_bits
from ..._options.reader import ReadBits, check_tolerance, resolve_rates
from ..._plan.plan import Plan
from ..._support import checks
from ..bench.capture import Capture
from ..bench.capture_options import add_capture_options, get_input_paths, open_capture
from ..commands import check_plot_path, check_writable
from ..explain import kernels, traffic
from ..explain.query import Query
from . import epilogs
from .arguments import Commands, add_command, parse_positive_integer, parse_rates
from .compile import SHAPE, TARGETS, add_plan_options, create_geometry, create_plan_options

_DEFAULT_SHAPE = (32, 8, 128)
_DEFAULT_TOKEN_COUNT = 4096


def _parse_read_bits(text: str) -> ReadBits:
    try:
        return parse_rates(text) if "," in text else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected BITS or KEY,VALUE, got {text!r}") from None


def _check_options(args: argparse.Namespace) -> None:
    """The checks that need no capture, which can take minutes to record."""
    has_shape = any(getattr(args, name) is not None for name in (*SHAPE, "value_dim"))
    if has_shape and (args.activations or args.model):
        raise ValueError("--activations and --model fix the heads and dimensions, so expected none")
    checks.require_integer("--batch", args.batch, 1, _core.MAX_ROWS)
    if args.plot:
        if "attend" not in args.kernels:
            raise ValueError("--plot: expected attend among the --kernels")
        check_plot_path(args.plot)
        check_writable(args.plot, filter(None, (*get_input_paths(args), args.save_activations)))


def _open_layer(args: argparse.Namespace) -> Capture | None:
    """The capture of --layer, or else of the middle layer."""
    capture = open_capture(args, None if args.layer is None else [args.layer], 1, args.tokens)
    return capture and capture.select_layers([capture.layers[len(capture.layers) // 2]])


def _resolve_shape(args: argparse.Namespace, capture: Capture | None) -> None:
    for name, default in zip(SHAPE, _DEFAULT_SHAPE, strict=True):
        if getattr(args, name) is None:
            setattr(args, name, getattr(capture.case, name) if capture else default)
    args.tokens = args.tokens or (capture.case.tokens if capture else _DEFAULT_TOKEN_COUNT)
    checks.require_integer(
        "--tokens", args.tokens, 1, capture.case.tokens if capture else _core.MAX_TOKENS
    )
    if capture and capture.profiles:
        token_scales = capture.profiles[0].token_scales
        args.code = resolve_code(args.code, resolve_stored_bits(args.stored_bits), token_scales)


def _resolve_reader(args: argparse.Namespace) -> None:
    """A model gets a tolerance by default, as it does in ReadKVCache."""
    geometry = create_geometry(args)
    options = args.read_bits, args.reader, args.budget, geometry.code
    is_model_default = args.model and options == (None, "adaptive", "split", "uniform")
    if args.tolerance is not None or args.reader == "tolerance" or is_model_default:
        args.tolerance, args.reader = check_tolerance(args.tolerance, *options), "tolerance"
        return
    if args.read_bits is None and args.reader != "full":
        args.read_bits = min(DEFAULT_RATE, max(geometry.stored_bits))
    resolve_rates(geometry.stored_bits, args.read_bits, args.reader, args.budget, geometry.code)


def _compute_host_workspace_size(args: argparse.Namespace, directory: str) -> int:
    """On a CPU it depends on the thread count, which only the runtime knows."""
    names = [*SHAPE, "value_dim", "stored_bits", "code", "dtype"]
    names += ["reader", "budget", "query_block", "mask"]
    options = {name: getattr(args, name) for name in names}
    plan = Plan(**options, kernels=["attend"], kernel_dir=directory)
    return plan.workspace_size(args.batch, 1, math.ceil(args.tokens / plan.page_tokens))


def _run_explain(args: argparse.Namespace) -> None:
    _check_options(args)
    capture = _open_layer(args)
    _resolve_shape(args, capture)
    _resolve_reader(args)
    has_attend = "attend" in args.kernels
    with tempfile.TemporaryDirectory() as directory:
        _core.compile(args.target, create_plan_options(args), directory)
        launches = {
            name: json.loads(Path(directory, f"{name}.json").read_text()) for name in args.kernels
        }
        workspace = (
            _compute_host_workspace_size(args, directory)
            if has_attend and args.target == "host"
            else None
        )

    geometry = create_geometry(args)
    print(kernels.describe_plan(geometry, args.q_heads, list(launches.values())))
    if not has_attend:
        return
    if capture:
        query = Query.from_capture(geometry, capture, args.tokens)
    else:
        query = Query.generate_random(geometry, args.q_heads, args.tokens)
    depths = query.choose_depths(args.read_bits, args.reader, args.budget, args.tolerance)
    print(traffic.describe_step(launches["attend"], geometry, depths, args.batch, workspace))
    if args.plot:
        from ..explain.plot import draw_depths

        draw_depths(depths, max(get_max_depths(geometry.stored_bits)), args.plot)
        print(f"\nDrew the depths in {args.plot}")


def add_commands(commands: Commands) -> None:
    command = add_command(
        commands,
        "explain",
        _run_explain,
        "show a plan's kernels, memory and expected traffic",
        "Compiles a plan, with no GPU, and prints its kernels, schedules, shared memory and "
        "workspace. Then one query chooses its depths on the CPU, and the traffic that they "
        "imply on the target is counted. Nothing is timed.",
        epilogs.EXPLAIN,
    )
    command.add_argument("--target", default="host", help=f"{TARGETS} (default: host)")
    add_plan_options(command, _DEFAULT_SHAPE)
    add = command.add_argument_group("the decode step").add_argument
    add(
        "--tokens",
        type=parse_positive_integer,
        metavar="N",
        help=f"of each sequence (default: {_DEFAULT_TOKEN_COUNT})",
    )
    add("--batch", type=parse_positive_integer, default=1, metavar="N", help="default: 1")
    add("--read-bits", type=_parse_read_bits, help=f"BITS or KEY,VALUE (default: {DEFAULT_RATE})")
    add(
        "--tolerance",
        type=float,
        metavar="ERROR",
        help=f"in place of --read-bits (default with --model: {_core.DEFAULT_TOLERANCE})",
    )
    add("--plot", type=Path, metavar="FILE", help="draw the query's depths, as in FILE.png")
    add_capture_options(command).add_argument(
        "--layer", type=int, metavar="INDEX", help="default: the middle one"
    )
