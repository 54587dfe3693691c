"""Shared by the baselines that compute attention."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .inputs import Inputs
from .reference import validate_baseline_output
from .timing import Absent, Call, Candidate, Entry, Machine


def create_baseline(
    name: str,
    form: str,
    inputs: Inputs,
    machine: Machine,
    stored_bits: float,
    calls: Sequence[Call],
    download: Callable[[Any], ArrayLike],
) -> Candidate:
    """`calls` follow `schedule_calls`, and `download` copies the result of one to the host."""
    results = [download(call()) for call in calls[: len(inputs.queries)]]
    validation = validate_baseline_output(results, inputs.exact, stored_bits)
    validation = validation._replace(rms_error=inputs.compute_rms_error(np.array(results)))
    size = inputs.case.count_cache_bytes(stored_bits)
    timer = machine.create_timer(calls)
    copies = machine.count_copies(size)
    return Candidate(name, "peer", timer, validation, form, size, copies, stored_bits)


def try_gpu_baseline(
    name: str,
    form: str,
    inputs: Inputs,
    machine: Machine,
    stored_bits: float,
    create_calls: Callable[[], Sequence[Call]],
    download: Callable[[Any], ArrayLike],
) -> Entry:
    """`create_baseline`, or Absent if the library cannot compile, run or capture this case."""
    try:
        baseline = create_baseline(
            name, form, inputs, machine, stored_bits, create_calls(), download
        )
        baseline.timer()  # Captures the graph.
    except (OSError, RuntimeError, ValueError) as error:
        return Absent(f"{name} ({form})", str(error))
    return baseline
