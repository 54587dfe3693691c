"""Runs the CPU's kernels on PyTorch's OpenMP threads.

They spin between a model's operations, so a separate thread pool would compete with them for
cores. Under vLLM, which pins them, new threads would also inherit the caller's one-core affinity.
"""

import ctypes
import functools

import torch

from .. import _core


def open_openmp_device() -> _core.Device:
    return _open_device(torch.get_num_threads())


@functools.cache
def _open_device(thread_count: int) -> _core.Device:
    # The dynamic linker's order: a preloaded library overrides PyTorch's own.
    for library in (None, torch._C.__file__):
        if parallel := getattr(ctypes.CDLL(library), "GOMP_parallel", None):
            address = ctypes.c_void_p.from_buffer(parallel).value
            return _core.Device("cpu", thread_count, address or 0)
    raise _core.UnavailableError("ReadKV needs a PyTorch that was built with OpenMP")
