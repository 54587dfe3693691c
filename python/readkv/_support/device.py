"""The devices that this process has opened."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _core

_devices: dict[str, _core.Device] = {}


def open_device(device: object) -> _core.Device:
    """The one shared handle of "cpu", "cuda", "cuda:N" or a torch.device."""
    if isinstance(device, _core.Device):
        return device
    if not isinstance(device, str) and type(device).__module__ != "torch":
        raise TypeError(f"device: expected 'cpu', 'cuda' or 'cuda:N', got {device!r}")
    name = str(device)
    if name in _devices:
        return _devices[name]
    # "cuda" means the current GPU, so it is resolved every time.
    opened = _core.Device(name)
    return _devices.setdefault(opened.name, opened)


def allocate(device: _core.Device, shape: Sequence[int], dtype: str) -> _core.Array:
    """An uninitialized dense array, aligned to 256 bytes."""
    element_bytes = 2 if dtype == "bfloat16" else np.dtype(dtype).itemsize
    return _core.Buffer(device, math.prod(shape) * element_bytes).create_view(dtype, shape)


def info() -> dict[str, Any]:
    """Describes the CPU, the GPUs, the kernel cache and the compiler. Starts the CUDA driver."""
    description: dict[str, Any] = json.loads(_core.info())
    return description
