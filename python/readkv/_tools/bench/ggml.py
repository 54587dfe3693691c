"""The part of ggml's C API that flash attention needs. No struct's layout is assumed but one."""

import ctypes
from ctypes import c_bool, c_float, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .timing import allocate_host_memory

F32, F16, Q4_0, Q8_0 = 0, 1, 2, 8
#: Scalars that share a scale in the quantized types.
BLOCK = 32
#: The capacity for a graph of one operation, and for the views that it reads.
GRAPH_NODES = 16

_FEATURES = ("avx2", "avx512", "avx512_vnni", "avx512_bf16", "neon", "sve")
_THREADPOOL_PARAMS_BYTES = 1 << 16  # Far more than any version's.


class _InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


_P = c_void_p
_SIGNATURES: dict[str, tuple[Any, ...]] = {  # The result, then the arguments.
    "init": (_P, _InitParams),
    "free": (None, _P),
    "row_size": (c_size_t, c_int, c_int64),
    "tensor_overhead": (c_size_t,),
    "graph_overhead_custom": (c_size_t, c_size_t, c_bool),
    "new_tensor_3d": (_P, _P, c_int, *[c_int64] * 3),
    "view_3d": (_P, _P, _P, *[c_int64] * 3, *[c_size_t] * 3),
    "get_data": (_P, _P),
    "nbytes": (c_size_t, _P),
    # Only some builds have the last pointer. The others never look at it.
    "quantize_chunk": (c_size_t, c_int, _P, _P, *[c_int64] * 3, _P, _P),
    "flash_attn_ext": (_P, *[_P] * 5, *[c_float] * 3),
    "new_graph_custom": (_P, _P, c_size_t, c_bool),
    "build_forward_expand": (None, _P, _P),
    "backend_cpu_init": (_P,),
    "backend_cpu_set_n_threads": (None, _P, c_int),
    "backend_graph_compute": (c_int, _P, _P),
}
_THREADPOOL_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "threadpool_params_init": (None, _P, c_int),
    "threadpool_new": (_P, _P),
    "backend_cpu_set_threadpool": (None, _P, _P),
}


def find_library(directory: Path) -> Path:
    """Newer builds keep the CPU's code in a library of its own."""
    for name in ("libggml-cpu.so", "libggml.so"):
        paths = sorted({path.resolve() for path in directory.rglob(name)})
        if len(paths) > 1:
            raise ValueError(
                f"--ggml: expected one build in {directory}, got {paths[0]}, {paths[1]}"
            )
        if paths:
            return paths[0]
    raise ValueError(
        f"--ggml: expected libggml-cpu.so or libggml.so under {directory}, got neither"
    )


class Ggml:
    """A loaded build and its CPU backend. `ggml.name` is the function `ggml_name`."""

    def __init__(self, path: Path, threads: int) -> None:
        self._library = ctypes.CDLL(str(path))
        has_thread_pool = hasattr(self._library, "ggml_threadpool_new")
        for name, signature in (
            _SIGNATURES | (_THREADPOOL_SIGNATURES if has_thread_pool else {})
        ).items():
            if not hasattr(self._library, f"ggml_{name}"):
                raise ValueError(f"--ggml: expected ggml's CPU code in {path}, got no ggml_{name}")
            function = getattr(self, name)
            function.restype, function.argtypes = signature[0], signature[1:]
        self.backend = self.backend_cpu_init()
        self.backend_cpu_set_n_threads(self.backend, threads)
        if has_thread_pool:
            params = ctypes.create_string_buffer(_THREADPOOL_PARAMS_BYTES)
            self.threadpool_params_init(params, threads)
            self.backend_cpu_set_threadpool(self.backend, self.threadpool_new(params))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._library, f"ggml_{name}")

    def get_features(self) -> list[str]:
        """The vector instructions that it was compiled for."""
        return [name for name in _FEATURES if getattr(self, f"cpu_has_{name}", bool)()]


class Context:
    """Holds tensors and graphs, until it is collected."""

    def __init__(self, ggml: Ggml, size: int) -> None:
        self._ggml, self._memory = ggml, allocate_host_memory(size)
        self.handle = ggml.init(_InitParams(size, self._memory.ctypes.data, False))

    def __del__(self) -> None:
        self._ggml.free(self.handle)

    def get_tensor_bytes(self, tensor: int) -> NDArray[np.uint8]:
        start = self._ggml.get_data(tensor) - self._memory.ctypes.data
        return self._memory[start : start + self._ggml.nbytes(tensor)]
