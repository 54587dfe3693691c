"""The suite `tune`: ReadKV's schedule beside others that each change one of its fields."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from . import candidates
from .cases import CacheOptions, ReadSetting
from .inputs import Inputs
from .results import Record
from .timing import Absent, Entry, Machine

_VARIABLE = "READKV_TUNING"
_COMMON_FIELDS = {"split_tokens": (512, 2048)}
_CPU_FIELDS = _COMMON_FIELDS | {
    "key_run": (32, 128),
    "value_run": (32, 128),
    "lane_elements": (1, 4),
}
_GPU_FIELDS = _COMMON_FIELDS | {
    "subgroups": (2, 8),
    "fetch_steps": (2, 8),
    "lane_elements": (2,),
    "head_block": (4, 8),
    "resident_threads": (256, 384, 512),
}
# With split budgets the number of launches is fixed.
_LAUNCHES = {"launches": (2, 4)}


@contextmanager
def _set_tuning(tuning: str) -> Iterator[None]:
    previous = os.environ.get(_VARIABLE, "")
    os.environ[_VARIABLE] = tuning
    try:
        yield
    finally:
        os.environ[_VARIABLE] = previous


def generate_candidates(
    inputs: Inputs, machine: Machine, options: CacheOptions, setting: ReadSetting
) -> Iterator[Entry]:
    """The current schedule, which READKV_TUNING may have changed already, and then the others."""
    yield from candidates.generate_candidates(inputs, machine, options, [setting])
    base = os.environ.get(_VARIABLE)
    gpu_fields = _GPU_FIELDS if options.budget == "split" else _GPU_FIELDS | _LAUNCHES
    for field, values in (_CPU_FIELDS if machine.device == "cpu" else gpu_fields).items():
        for value in values:
            tuning = ",".join(filter(None, (base, f"{field}={value}")))
            try:
                with _set_tuning(tuning):
                    (tuned,) = candidates.generate_candidates(inputs, machine, options, [setting])
            except ValueError as error:  # The compiler rejects this schedule for this shape.
                yield Absent(tuning, str(error))
            else:
                yield replace(tuned, name=tuning, role="schedule")


def format_advice(record: Record) -> str:
    current, *others = record["contenders"]
    best = min((c for c in others if not c["wrong"]), key=lambda c: c["seconds"], default=None)
    if best is None or best["seconds"] >= current["seconds"]:
        return "No change is faster than the current schedule"
    speedup = current["seconds"] / best["seconds"]
    return f"Best: {_VARIABLE}={best['name']}, {speedup:.2f} times as fast. Set it, and tune again"
