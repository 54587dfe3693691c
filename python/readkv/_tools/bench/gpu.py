"""Timing on a GPU, by the replay of a graph that PyTorch captures."""

import functools
import gc
import math
import statistics
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .timing import Call, Machine, Timer

#: Amortizes the cost of launching the graph itself.
_MIN_CALL_COUNT = 32


def select_device(device: str) -> int:
    """Makes the GPU and a new stream current, and gives the size of its last-level cache."""
    if not torch.cuda.is_available():
        raise RuntimeError(f"--device {device} needs a PyTorch with CUDA, got {torch.__version__}")
    torch.cuda.set_device(device)
    # The default stream cannot be captured, and a Cache waits when it changes streams.
    torch.cuda.set_stream(torch.cuda.Stream())
    return int(torch.cuda.get_device_properties(device).L2_cache_size)


class Gpu(Machine):
    def broadcast_tokens(self, tokens: NDArray[np.float32], batch: int) -> Any:
        return torch.tensor(tokens, device=self.device).expand(batch, *tokens.shape)

    def convert_queries(self, queries: NDArray[np.float32]) -> Any:
        return torch.tensor(queries, dtype=torch.bfloat16, device=self.device)

    def wait_until_idle(self) -> None:
        torch.cuda.synchronize()

    def create_timer(self, calls: Sequence[Call]) -> Timer:
        call_sequence = list(calls) * math.ceil(_MIN_CALL_COUNT / len(calls))

        # Not before the first round: setting up another candidate may move ReadKV's workspace.
        @functools.cache
        def capture_graph() -> Any:
            for call in calls:
                call()
            captured = torch.cuda.CUDAGraph()
            # Collecting an earlier case's cache or graph frees memory, which invalidates a capture.
            gc.disable()
            try:
                with torch.cuda.graph(captured, stream=torch.cuda.current_stream()):
                    for call in call_sequence:
                        call()
            finally:
                gc.enable()
            return captured

        def time_round() -> float:
            replay, times = capture_graph().replay, list[float]()
            start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            end = time.perf_counter() + self.round_seconds
            while not times or time.perf_counter() < end:
                replay()  # Keeps the GPU busy while the host queues the timed replay.
                start.record()
                replay()
                stop.record()
                stop.synchronize()
                times.append(start.elapsed_time(stop) / 1e3 / len(call_sequence))
            return statistics.median(times)

        return time_round
