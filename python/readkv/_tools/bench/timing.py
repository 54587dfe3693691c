"""Candidates, the CPU's timer, and the interleaving of their rounds."""

import itertools
import math
import os
import statistics
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .reference import ValidationResult

Call = Callable[[], Any]
#: Runs one round, and returns the seconds per call.
Timer = Callable[[], float]

#: Bounds the time to set up a tiny case, whose copies may then total less than `rotate_bytes`.
MAX_COPY_COUNT = 1024
_PAGE_BYTES = 4096
_SPIN_TIMEOUT_SECONDS = 5


@dataclass
class Candidate:
    """Candidates with one name are forms of one baseline, which the fastest represents."""

    name: str
    #: As in --json: "peer" is a baseline, "yardstick" is timed for reference but does not attend,
    #: and "schedule" is ReadKV with another schedule.
    role: Literal["readkv", "peer", "yardstick", "schedule"]
    timer: Timer
    validation: ValidationResult = field(default_factory=ValidationResult)
    form: str = ""
    #: Of one copy of the cache, by one call.
    bytes_moved: int | None = None
    copies: int = 1
    #: Of a baseline's cache, for each scalar.
    stored_bits: float | None = None
    rounds: list[float] = field(default_factory=list)
    #: ReadKV's mean key and value bits read, without token scales.
    rates: tuple[float, float] | None = None

    @property
    def seconds(self) -> float:
        return statistics.median(self.rounds)


class Absent(NamedTuple):
    name: str
    reason: str


Entry = Candidate | Absent


def run_interleaved(candidates: Sequence[Candidate], rounds: int) -> None:
    """Interleaves the rounds, so that a temporary slowdown of the machine affects all equally."""
    for _ in range(rounds):
        for candidate in candidates:
            candidate.rounds.append(candidate.timer())


@dataclass(frozen=True)
class Machine:
    """Allocates arrays and times calls on the CPU. `Gpu` overrides what differs."""

    device: str
    threads: int
    rotate_bytes: int
    round_seconds: float

    def count_copies(self, bytes_moved: int) -> int:
        """Enough copies of a cache for calls to move `rotate_bytes` before they return to one."""
        return min(math.ceil(self.rotate_bytes / max(bytes_moved, 1)), MAX_COPY_COUNT)

    def broadcast_tokens(self, tokens: NDArray[np.float32], batch: int) -> Any:
        """Keys or values as Cache.append takes them, equal for each sequence."""
        return np.broadcast_to(tokens, (batch, *tokens.shape))

    def convert_queries(self, queries: NDArray[np.float32]) -> Any:
        return queries

    def wait_until_idle(self) -> None:
        """Returns when the work of setting up can no longer slow the first round."""
        wait_for_idle_threads()

    def create_timer(self, calls: Sequence[Call]) -> Timer:
        """A round resumes `calls` where the previous one stopped, and returns its median."""
        call_sequence = itertools.cycle(calls)

        def time_round() -> float:
            times: list[float] = []
            end = time.perf_counter() + self.round_seconds
            while not times or time.perf_counter() < end:
                times.append(time_call(next(call_sequence)))
            wait_for_idle_threads()
            return statistics.median(times)

        return time_round


def time_call(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def wait_for_idle_threads() -> None:
    """Thread pools spin for a while after their work, and would slow the next candidate."""
    deadline = time.monotonic() + _SPIN_TIMEOUT_SECONDS
    while any(map(_is_running, Path("/proc/self/task").iterdir())):
        if time.monotonic() > deadline:
            raise RuntimeError("a thread pool never stops spinning. Unset OMP_WAIT_POLICY")
        time.sleep(0.001)


def _is_running(task: Path) -> bool:
    with suppress(FileNotFoundError, ProcessLookupError):  # The thread may have ended.
        state = (task / "stat").read_text().rpartition(")")[2].split()[0]
        return state == "R" and int(task.name) != threading.get_native_id()
    return False


def allocate_host_memory(size: int) -> NDArray[np.uint8]:
    """Aligned bytes. NumPy requests huge pages, as ReadKV does, so baselines get them too."""
    memory = np.zeros(size + _PAGE_BYTES, np.uint8)
    return memory[-memory.ctypes.data % _PAGE_BYTES :][:size]


def get_last_level_cache_bytes() -> int:
    """Summed over the caches of the CPUs that this process may use, or 0 if Linux lists none."""
    sizes: dict[str, int] = {}
    for cpu in os.sched_getaffinity(0):
        levels = sorted(Path(f"/sys/devices/system/cpu/cpu{cpu}/cache").glob("index*/size"))
        for size in levels[-1:]:
            sharers = size.with_name("shared_cpu_list").read_text()
            sizes[sharers] = int(size.read_text().strip().removesuffix("K")) << 10
    return sum(sizes.values())
