"""What one decode step needs and is expected to read. These are counts, never measurements."""

import math

import numpy as np
from numpy.typing import NDArray

from ... import _core
from ..._analysis.accounting import footprint
from ..._options.geometry import DENSE_BITS, Geometry, get_max_depths
from ..._options.reader import DIGIT_BITS
from .kernels import Launch, format_field, format_indented_table
from .query import Depths

# These follow runtime/kernel/LaunchChunks.cpp at the default workspace limit. A test compares the
# two.
_RING_SPARE_SPLITS, _MAX_RING_BYTES = 1024, 64 << 20
_INDEX_FIXED_BYTES, _INDEX_ITEM_BYTES, _WORKSPACE_ALIGNMENT = 256, 4, 128


def _count_digit_bytes(depths: NDArray[np.int8], digit: dict[str, int]) -> int:
    """Pages hold codes in digits of one or more bits, and a prefix takes whole digits."""
    return int(np.ceil(depths / digit["bits"]).sum()) * digit["bytes"]


def _compute_gpu_workspace(attend: Launch, work_items: int, splits: int) -> int:
    """The bytes for all work items in flight."""
    item_bytes, split_bytes = int(attend["row_bytes"]), int(attend["split_bytes"])
    if not attend.get("persistent"):
        return work_items * (item_bytes + splits * split_bytes)
    # All work items share one ring buffer of splits, which holds the longest allowed sequence.
    ring_splits: int = _core.MAX_TOKENS // attend["split_tokens"] + _RING_SPARE_SPLITS
    ring_splits = max(min(ring_splits, _MAX_RING_BYTES // split_bytes), splits)
    total = (
        ring_splits * split_bytes
        + _INDEX_FIXED_BYTES
        + work_items * (item_bytes + _INDEX_ITEM_BYTES)
    )
    return math.ceil(total / _WORKSPACE_ALIGNMENT) * _WORKSPACE_ALIGNMENT


def describe_step(
    attend: Launch, geometry: Geometry, depths: Depths, batch: int, host_workspace: int | None
) -> str:
    tokens, (key_rate, value_rate) = depths.values.shape[1], depths.rates
    pages = math.ceil(tokens / attend["layout"]["page_tokens"])
    span = pages * attend["layout"]["page_tokens"] + attend["tokens"]["offset"]
    splits, work_items = math.ceil(span / attend["split_tokens"]), batch * geometry.kv_heads
    if host_workspace is None:
        workspace_bytes = _compute_gpu_workspace(attend, work_items, splits)
        workspace = f"{workspace_bytes:,} bytes with all work items in flight"
    else:
        workspace = f"{host_workspace:,} bytes with this machine's threads"

    overhead = footprint(depths.profile, tokens, (0, 0), geometry.stored_bits)
    # The depths were chosen on the CPU, whose page count can differ from the target's.
    key_bytes = _count_digit_bytes(depths.page_keys, attend["digits"]["keys"])
    keys = batch * pages * key_bytes // depths.page_keys.shape[1]
    values = batch * _count_digit_bytes(depths.values, attend["digits"]["values"])
    scales = batch * int(overhead.read)
    key_scalars, value_scalars = (
        work_items * tokens * d for d in (geometry.key_dim, geometry.value_dim)
    )
    scalars = key_scalars + value_scalars
    figures = [
        [name, f"{size:,}", f"{8 * size / count:.2f}"]
        for name, size, count in [
            ("key codes", keys, key_scalars),
            ("value codes", values, value_scalars),
            ("token scales", scales, scalars),
            ("all of the cache", keys + values + scales, scalars),
            ("means and bases", overhead.profile, scalars),
            (f"a dense {DENSE_BITS}-bit cache", scalars * DENSE_BITS // 8, scalars),
        ]
    ]
    if depths.tolerance is None:
        setting = format_field("rates", f"{key_rate:g} bits of keys, {value_rate:g} of values")
    else:
        rates = f"{key_rate:.2f} bits of keys and {value_rate:.2f} of values"
        setting = format_field(
            "tolerance", f"{depths.tolerance:g}, for which this query reads {rates}"
        )
    return "\n".join(
        [
            f"\nA decode step over {batch:,} x {tokens:,} tokens",
            setting,
            format_field("grid", f"{work_items:,} work items of up to {splits:,} splits"),
            format_field("workspace", workspace),
            f"\nDepths that {depths.source} chose on the CPU",
            _format_histogram(
                depths, max(get_max_depths(geometry.stored_bits)), DIGIT_BITS[geometry.code]
            ),
            "\nExpected traffic, counted from those depths and not measured",
            format_indented_table([["", "bytes", "bits a scalar"], *figures]),
        ]
    )


def _format_histogram(depths: Depths, max_depth: int, digit_bits: int) -> str:
    rows = [["bits", *map(str, range(0, max_depth + 1, digit_bits))]]
    first_pass = [] if depths.tolerance is None else [("first pass", depths.keys)]
    sides = [*first_pass, ("key channels", depths.page_keys), ("value tokens", depths.values)]
    for name, side_depths in sides:
        fractions = (
            np.bincount(side_depths.ravel(), minlength=max_depth + 1)[::digit_bits]
            / side_depths.size
        )
        rows.append([name, *(f"{fraction:.1%}" for fraction in fractions)])
    return format_indented_table(rows)
