"""The command `readkv compile`, and the options that describe a plan."""

import argparse
from pathlib import Path

from ... import _core
from ..._options.geometry import DEFAULT_KERNELS, KERNELS, Geometry, Variant, get_kernel_mask
from ..._options.reader import BUDGETS, CODES, READERS
from ..._support import checks
from .arguments import Commands, add_command, parse_stored_bits

TARGETS = "host, or a chip such as sm_90"
SHAPE = ("q_heads", "kv_heads", "head_dim")


def add_plan_options(command: argparse.ArgumentParser, defaults: tuple[int, ...] = ()) -> None:
    """The caller fills in `defaults` for the shape. Without any, the shape is required."""
    add = command.add_argument_group("the plan").add_argument
    for index, name in enumerate(SHAPE):
        hint = f"default: {defaults[index]}" if defaults else None
        add(f"--{name.replace('_', '-')}", type=int, required=not defaults, metavar="N", help=hint)
    add("--value-dim", type=int, metavar="N", help="default: the head dimension")
    add(
        "--stored-bits",
        type=parse_stored_bits,
        default=8,
        help="BITS, KEY,VALUE or compact (default: 8)",
    )
    add("--code", choices=CODES, help="default: uniform, or lloyd for odd stored bits")
    add("--dtype", choices=checks.FLOAT_TYPES, default="float32", help="default: float32")
    add(
        "--kernels",
        nargs="+",
        choices=KERNELS,
        default=DEFAULT_KERNELS,
        help="default: all but merge",
    )
    add("--reader", choices=READERS, default="adaptive", help="default: adaptive")
    add("--budget", choices=BUDGETS, default="split", help="default: split")
    add("--query-block", type=int, default=1, help="query tokens that share a full reader's reads")
    add("--mask", action="store_true", help="attend takes a mask")
    add("--slots", action="store_true", help="append takes a slot mapping")
    add("--rope", action="store_true", help="append rotates the keys")


def create_geometry(args: argparse.Namespace) -> Geometry:
    dims = args.kv_heads, args.head_dim, args.value_dim
    return Geometry.from_options(*dims, args.stored_bits, args.code)


def create_plan_options(
    args: argparse.Namespace, depth_rule: str | None = None
) -> _core.PlanOptions:
    variant = Variant.from_options(
        args.reader,
        args.budget,
        args.query_block,
        args.mask,
        args.slots,
        args.rope,
        depth_rule,
    )
    return create_geometry(args).create_plan_options(
        args.q_heads, args.dtype, get_kernel_mask(args.kernels), variant
    )


def _run_compile(args: argparse.Namespace) -> None:
    depth_rule = args.depth_rule and args.depth_rule.read_text()
    _core.compile(args.target, create_plan_options(args, depth_rule), args.output)
    print(f"Wrote {', '.join(args.kernels)} for {args.target} to {args.output}")


def add_commands(commands: Commands) -> None:
    command = add_command(
        commands,
        "compile",
        _run_compile,
        "compile kernels ahead of time, with no GPU",
        "Writes each kernel's NAME.mlir, NAME.ptx (NAME.bin for the host) and NAME.json. "
        "READKV_KERNEL_DIR makes the runtime load them.",
    )
    command.add_argument("--target", required=True, help=TARGETS)
    command.add_argument("-o", "--output", required=True, metavar="DIR")
    command.add_argument("--depth-rule", type=Path, metavar="FILE", help="in MLIR, for attend")
    add_plan_options(command)
