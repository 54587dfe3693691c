"""Prints the counts that serve as proxies for GPU timings. Run it with `./dev bench-simulator`.

They are the PTX simulator's counts and ptxas's output, not measurements of a GPU.
"""

import argparse
import json
import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import sass

import contract  # The tests' inputs and commands, from test/python
import readkv
from commands import compile_to
from ptxsim import Simulator
from readkv._core import DEFAULT_TOLERANCE
from readkv._tools.bench.capture import Capture

SECTOR_BYTES, WARP_LANES, SCALE_BYTES = 32, 32, 2
SM_REGISTERS, WARP_REGISTER_UNIT, RESERVED_SHARED_BYTES = 65536, 256, 1024
SM_SHARED_KIB = {
    "sm_80": 164,
    "sm_86": 100,
    "sm_89": 100,
    "sm_90": 228,
    "sm_100": 228,
    "sm_120": 100,
}


class Shape(NamedTuple):
    q_heads: int
    kv_heads: int
    dim: int

    def __str__(self) -> str:
        return f"{self.q_heads}/{self.kv_heads} of {self.dim}"

    @property
    def group(self) -> int:
        return self.q_heads // self.kv_heads


SHAPES = (Shape(32, 8, 128), Shape(64, 8, 128), Shape(32, 2, 128), Shape(24, 4, 256))
#: The maximum PTX instructions a scalar in groups of 4, by rates, and the factor for larger groups.
INSTRUCTION_LIMITS = {(4, 4): 3.3, (3, 1): 2.2}
GROUP_FACTORS = {4: 1.0, 8: 1.3, 16: 2.0}
#: SASS instructions a scalar at 4 bits in hand-written loops for groups of 4.
HAND_WRITTEN_LOOPS = {"key": 1.20, "value": 2.31}
#: The minimum warps on an SM, in groups of 4.
WARP_MINIMA = {"sm_89": 8, "sm_90": 16}
#: The tolerance reader's instructions over those at REFERENCE_RATES, and its sectors over its bits.
TOLERANCE_INSTRUCTION_LIMIT, TOLERANCE_SECTOR_LIMIT = 0.7, 1.1
REFERENCE_RATES = (4, 4)


class StepCounts(NamedTuple):
    """For each scalar of the cache. Bits include token scales."""

    instructions: float
    fetched_bits: float
    unique_bits: float
    reported_bits: float


def print_figure(
    name: str, figure: float, *, maximum: float | None = None, minimum: float | None = None
) -> None:
    target = ""
    if maximum is not None:
        target = f"at most {maximum:<6.3g} {'met' if figure <= maximum else 'MISSED'}"
    if minimum is not None:
        target = f"at least {minimum:<5.3g} {'met' if figure >= minimum else 'MISSED'}"
    print(f"  {name:56}{figure:8.{0 if isinstance(figure, int) else 3}f}   {target}", flush=True)


def print_simulated_steps(shape: Shape, token_count: int, query_counts: list[int]) -> None:
    simulator = Simulator(os.environ["READKV_CUDA_DRIVER"])
    rng = np.random.default_rng(0)
    cache = readkv.Cache(shape.kv_heads, shape.dim, device="cuda")
    cache.append(*contract.generate_normal(rng, 2, 1, shape.kv_heads, token_count, shape.dim))
    simulator.watch(cache._get_page_view().pages.address, cache.reserved_bytes)
    for query_count in query_counts:
        queries = contract.generate_queries(
            rng, q_heads=shape.q_heads, count=query_count, dim=shape.dim
        )
        for rates, limit in INSTRUCTION_LIMITS.items():
            simulator.reset()
            cache.attend(queries, rates)
            counts = simulator.get_stats()
            # Each query token reads the cache for itself.
            vector_count = 2 * shape.kv_heads * token_count * query_count
            scalar_count = vector_count * shape.dim
            payload_bytes = scalar_count * sum(rates) / 2 / 8 + vector_count * SCALE_BYTES
            factor = GROUP_FACTORS.get(shape.group)
            print(f"{shape}, {query_count} query tokens, rates {rates}")
            print_figure(
                "PTX instructions a scalar and query token",
                counts["instructions"] * WARP_LANES / scalar_count,
                maximum=factor and limit * factor,
            )
            print_figure(
                "Cache sectors, in digits and scales",
                counts["watched_load_sectors"] * SECTOR_BYTES / payload_bytes,
                maximum=1.05,
            )
            print_figure(
                "Global stores, in bits a scalar",
                counts["global_store_sectors"] * SECTOR_BYTES * 8 / scalar_count,
                maximum=0.1,
            )
            print_figure(
                "Bank conflicts, in % of shared accesses",
                100 * counts["shared_bank_conflicts"] / counts["shared_accesses"],
            )
            print_figure("Launches", counts["launches"], maximum=2)


def count_step(cache: readkv.Cache, queries: Any, **options: Any) -> StepCounts:
    simulator = Simulator(os.environ["READKV_CUDA_DRIVER"])
    simulator.watch(cache._get_page_view().pages.address, cache.reserved_bytes)
    bits_read = np.zeros((len(queries), 1, cache.kv_heads, 2), np.float32)
    cache.attend(queries, bits_read=bits_read, **options)
    simulator.reset()  # Reporting bits executes instructions that a plain call does not.
    cache.attend(queries, **options)
    counts = simulator.get_stats()
    scalar_count = 2 * cache.kv_heads * sum(cache.lengths) * cache.head_dim
    return StepCounts(
        counts["instructions"] * WARP_LANES / scalar_count,
        counts["watched_load_sectors"] * SECTOR_BYTES * 8 / scalar_count,
        counts["watched_unique_sectors"] * SECTOR_BYTES * 8 / scalar_count,
        float(bits_read.mean()) + SCALE_BYTES * 8 / cache.head_dim,
    )


def print_captured_steps(
    capture: Capture, token_count: int, batch: int, tolerances: list[float]
) -> None:
    case = replace(capture.case, tokens=token_count, batch=batch)
    inputs = capture.create_inputs(case)
    cache = readkv.Cache(case.kv_heads, case.head_dim, batch, profile=inputs.profile, device="cuda")
    cache.append(*(np.broadcast_to(x, (batch, *x.shape)) for x in (inputs.keys, inputs.values)))
    print(f"{case}: {capture}")
    reference = count_step(cache, inputs.queries[-1], read_bits=REFERENCE_RATES)
    for tolerance in (None, *tolerances):
        counts = reference
        if tolerance is not None:
            counts = count_step(cache, inputs.queries[-1], tolerance=tolerance)
        print(f"Rates {REFERENCE_RATES}" if tolerance is None else f"Tolerance {tolerance:g}")
        print_figure("Bits reported a scalar, with token scales", counts.reported_bits)
        print_figure(
            "Cache sectors loaded, over those bits",
            counts.fetched_bits / counts.reported_bits,
            maximum=tolerance and TOLERANCE_SECTOR_LIMIT,
        )
        print_figure(
            "Distinct cache sectors, over those bits", counts.unique_bits / counts.reported_bits
        )
        print_figure("PTX instructions a scalar", counts.instructions)
        if tolerance is not None:
            print_figure(
                f"PTX instructions, over those of {REFERENCE_RATES}",
                counts.instructions / reference.instructions,
                maximum=TOLERANCE_INSTRUCTION_LIMIT,
            )


def print_compiled_code(shape: Shape, chip: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        compile_to(directory, chip, *shape, "--kernels", "attend", "--dtype", "bfloat16")
        launch = json.loads((directory / "attend.json").read_text())
        kernels = sass.compile_ptx(directory / "attend.ptx", chip)
    phase = launch["phases"][-1]
    kernel, warp_count = kernels[phase["symbol"]], launch["threads"] // WARP_LANES
    warp_registers = -(-kernel.registers * WARP_LANES // WARP_REGISTER_UNIT) * WARP_REGISTER_UNIT
    block_count = min(
        SM_REGISTERS // (warp_registers * warp_count),
        SM_SHARED_KIB[chip] * 1024 // (phase["shared_bytes"] + RESERVED_SHARED_BYTES),
    )
    print(
        f"{shape} on {chip}: {kernel.registers} registers, {phase['shared_bytes']:,} shared bytes"
    )
    print_figure("Spilled bytes", sum(each.spilled_bytes for each in kernels.values()), maximum=0)
    is_reference_group = shape.group == 4
    minimum = WARP_MINIMA.get(chip) if is_reference_group else None
    print_figure("Resident warps on an SM", block_count * warp_count, minimum=minimum)
    for (side, baseline), count in zip(HAND_WRITTEN_LOOPS.items(), kernel.inner_loops, strict=True):
        print_figure(
            f"SASS instructions a scalar in the {side} loop, at 4 bits",
            count,
            maximum=1.1 * baseline if is_reference_group else None,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, help="default: 32768, or all of a capture")
    parser.add_argument("--query-tokens", type=int, nargs="*", default=[1, 4])
    parser.add_argument("--chips", nargs="*", choices=SM_SHARED_KIB, default=list(SM_SHARED_KIB))
    parser.add_argument("--shape", type=int, nargs=3, metavar=("Q_HEADS", "KV_HEADS", "DIM"))
    add = parser.add_argument_group(
        "captured activations", "These replace the shapes."
    ).add_argument
    add("--activations", type=Path, metavar="FILE", help="a capture of readkv bench")
    add("--tolerance", type=float, nargs="+", help=f"default: {DEFAULT_TOLERANCE}")
    add("--batch", type=int, help="sequences, each with another query (default: 1)")
    args = parser.parse_args()
    if args.activations and args.shape:
        parser.error("expected either --activations or --shape, got both")
    if (args.tolerance or args.batch) and not args.activations:
        parser.error("--tolerance and --batch need --activations")
    try:
        capture = args.activations and Capture.load(args.activations).fit_profiles(8)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    args.tokens = args.tokens or (capture.case.tokens if capture else 32768)
    print(f"Counts, not timings. Steps are simulated on sm_90, over {args.tokens:,} tokens.")
    if capture:
        tolerances = args.tolerance or [DEFAULT_TOLERANCE]
        print_captured_steps(capture, args.tokens, args.batch or 1, tolerances)
        return
    for shape in [Shape(*args.shape)] if args.shape else SHAPES:
        print()
        print_simulated_steps(shape, args.tokens, args.query_tokens)
        for chip in args.chips:
            print_compiled_code(shape, chip)


if __name__ == "__main__":
    main()
