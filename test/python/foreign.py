"""A small DLPack library, for what NumPy lacks: bfloat16, and arrays in GPU memory."""

import ctypes

import numpy as np

import readkv
from readkv import _core
from readkv._support.device import allocate, open_device
from reference import round_to_bfloat16

_CPU, _CUDA, _BFLOAT = 1, 2, 4
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _TensorStart(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


class ForeignArray:
    """Has the strides of the NumPy view that it is made from. uint16 stands for bfloat16."""

    def __init__(self, view, device="cpu"):
        self._view = view
        self._device = open_device(device)
        self.device = self._device.name
        self.dtype = "bfloat16" if view.dtype == np.uint16 else view.dtype.name
        self.shape = view.shape
        self.address = view.ctypes.data
        self.streams = []  # Those that consumers asked for.
        if self.device != "cpu":
            whole = view.base if isinstance(view.base, np.ndarray) else view
            self._host = _core.Array(whole.ravel("K").view(np.uint8), "host")
            self._memory = allocate(self._device, self._host.shape, "uint8")
            self.address += self._memory.address - self._host.address
            self._copy(self._memory, self._host)

    def _copy(self, destination, source):
        self._device.copy(destination, source, 0)
        self._device.synchronize(0)

    def read(self):
        if self.device != "cpu":
            self._copy(self._host, self._memory)
        return self._view.copy()

    def write(self, values):
        self._view[...] = values
        if self.device != "cpu":
            self._copy(self._memory, self._host)

    def __dlpack_device__(self):
        return (_CPU, 0) if self.device == "cpu" else (_CUDA, int(self.device.partition(":")[2]))

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        capsule = self._view.__dlpack__()
        tensor = _TensorStart.from_address(_capsule_pointer(capsule, b"dltensor"))
        tensor.data = self.address
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        if self.dtype == "bfloat16":
            tensor.type_code = _BFLOAT
        return capsule

    def __array_namespace__(self):
        return ForeignArray

    @staticmethod
    def from_dlpack(source):
        array = _core.Array(source, "source")
        return ForeignArray(
            open_device(array.device).download(array, 0).numpy().copy(), array.device
        )


def round_to_dtype(x, dtype):
    """The nearest numbers that `dtype` holds, as float32."""
    return round_to_bfloat16(x) if dtype == "bfloat16" else x.astype(dtype).astype(np.float32)


def to_raw_array(x, dtype):
    """A NumPy array of that type, or of its bits for bfloat16."""
    if dtype == "bfloat16":
        return (round_to_bfloat16(x).view(np.uint32) >> 16).astype(np.uint16)
    return x.astype(dtype)


def to_typed_array(x, dtype):
    """A host array of that type."""
    return ForeignArray(to_raw_array(x, dtype)) if dtype == "bfloat16" else to_raw_array(x, dtype)


def as_numpy(array):
    """bfloat16 becomes float32."""
    if not isinstance(array, ForeignArray):
        return array
    bits = array.read()
    return (bits.astype(np.uint32) << 16).view(np.float32) if array.dtype == "bfloat16" else bits


def merge_on_device(device, *parts):
    return [as_numpy(x) for x in readkv.merge(*(ForeignArray(x, device) for x in parts))]
