"""A plan's kernels in words, from their launch data (docs/kernel-abi.md)."""

import textwrap
from collections.abc import Sequence
from typing import Any

from ..._options.geometry import COMPACT, Geometry
from ..commands import format_table

Launch = dict[str, Any]

_GPU_ONLY = ("subgroups", "head_block", "fetch_steps", "launches")


def format_field(label: str, text: str) -> str:
    return textwrap.fill(text, 100, initial_indent=f"  {label:11}", subsequent_indent=" " * 13)


def format_indented_table(rows: Sequence[Sequence[str]]) -> str:
    return textwrap.indent(format_table(rows), "  ")


def describe_plan(geometry: Geometry, q_heads: int, launches: Sequence[Launch]) -> str:
    first, (key_bits, value_bits) = launches[0], geometry.stored_bits
    suffix = " on average (compact)" if geometry.stored_bits == COMPACT else ""
    lines = [
        f"Plan for {first['target']}" + (f" ({first['cpu']})" if "cpu" in first else ""),
        format_field("heads", f"{q_heads} for queries, {geometry.kv_heads} for keys and values"),
        format_field("code", geometry.code),
        format_field("keys", f"{geometry.key_dim} channels of {key_bits} bits{suffix}"),
        format_field("values", f"{geometry.value_dim} channels of {value_bits} bits"),
    ]
    if layout := next((launch["layout"] for launch in launches if "layout" in launch), None):
        size = f"{layout['page_tokens']} tokens in {layout['page_bytes']:,} bytes"
        lines.append(format_field("page", f"{size}, layout {layout['id']}"))
    return "\n\n".join(["\n".join(lines), *map(_describe_kernel, launches)])


def _describe_kernel(launch: Launch) -> str:
    on_host = launch["target"] == "host"
    schedule = (
        f"{name}={value}"
        for name, value in launch["schedule"].items()
        if not (on_host and name in _GPU_ONLY)
    )
    workspace = (
        f"{launch['row_bytes']:,} bytes for each work item in flight, and "
        f"{launch['split_bytes']:,} for each split of {launch['split_tokens']:,} tokens"
    )
    lines = [
        f"Kernel {launch['name']}",
        format_field("schedule", " ".join(schedule)),
        format_field("workspace", workspace),
    ]
    if on_host:
        lines.append(format_field("scratch", f"{launch['scratch_bytes']:,} bytes a thread"))
    for phase in launch["phases"]:
        work = f"{phase['symbol']}, for each {'split' if phase['per_split'] else 'work item'}"
        if phase["stages"] > 1:
            work += f" in {phase['stages']} stages"
        if not on_host:
            work += (
                f": {launch['threads']} threads, {phase['shared_bytes']:,} bytes of shared memory"
            )
        lines.append(format_field("phase" if on_host else "launch", work))
    return "\n".join(lines)
