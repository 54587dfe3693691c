"""The time to merely read a 16-bit cache from memory: the floor for any dense kernel."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from .inputs import Inputs
from .reference import ValidationResult
from .timing import Candidate, Machine, allocate_host_memory


def generate_candidates(inputs: Inputs, machine: Machine) -> Iterator[Candidate]:
    size = inputs.case.count_cache_bytes(16)
    # One pass reads all copies, so that waking Python's threads does not count.
    copies = math.ceil(machine.rotate_bytes / size)
    words = allocate_host_memory(copies * size).view(np.uint32)
    words.fill(1)  # Untouched pages would all be one page of zeros.
    parts = np.array_split(words, machine.threads)
    for part in parts:
        part[-1] = 2
    executor = ThreadPoolExecutor(machine.threads)

    def read_all() -> list[int]:
        return list(executor.map(np.max, parts))  # Vectorized, and free of the GIL.

    timer = machine.create_timer([read_all])
    yield Candidate(
        "stream, 16 bits",
        "yardstick",
        lambda: timer() / copies,
        ValidationResult(failure=None if set(read_all()) == {2} else "it missed a word"),
        bytes_moved=size,
        copies=copies,
    )
