"""GPU memory for a cache's pages and page table."""

import functools
import sys
from collections.abc import Callable

from .. import _core
from .._support.device import allocate

#: The memory, and the stream on which its reuse is ordered, if there is one.
Allocation = tuple[_core.Array, int | None]


def create_allocator(device: _core.Device) -> Callable[[int], Allocation] | None:
    """The allocator callback of a _core.ManagedCache. None selects the runtime's allocator."""
    return None if device.name == "cpu" else functools.partial(_allocate_gpu_memory, device)


def _allocate_gpu_memory(device: _core.Device, nbytes: int) -> Allocation:
    # PyTorch may have cached all of the GPU's memory, and may start CUDA after the cache exists.
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return allocate(device, [nbytes], "uint8"), None
    try:
        tensor = torch.empty(nbytes, dtype=torch.uint8, device=device.name)
    except torch.cuda.OutOfMemoryError as error:
        raise _core.OutOfMemoryError(str(error)) from error
    memory = _core.Array(torch.utils.dlpack.to_dlpack(tensor), "memory")
    return memory, torch.cuda.current_stream(device.name).cuda_stream
