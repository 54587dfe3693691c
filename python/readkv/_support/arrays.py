"""Views of NumPy, PyTorch and other DLPack arrays, and results of the same kind."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .device import allocate, open_device

_DLPACK_CUDA_DEVICES = (2, 13)  # kDLCUDA and kDLCUDAManaged
_DLPACK_DEFAULT_STREAM = 1


class Library(ABC):
    """An adapter for the arrays of one library."""

    #: Whether its results need no `publish`, and its GPU arrays stay valid and ordered while work
    #: is queued on `stream`.
    is_direct = True

    @abstractmethod
    def view(self, array: Any, name: str, stream: int = 0) -> _core.Array:
        """The array's own memory, ready for work on `stream`."""

    @abstractmethod
    def create_empty(
        self, shape: tuple[int, ...], dtype: str, device: str
    ) -> tuple[Any, _core.Array]:
        """Returns a new contiguous array and its view. Call `publish` after writing it."""

    def view_input(self, array: Any, name: str, stream: int = 0) -> _core.Array:
        """A view, or a copy where no view is possible."""
        return self.view(array, name, stream)

    def publish(self, array: Any) -> Any:
        return array

    def wrap(self, view: _core.Array) -> Any:
        """An array of this library over the view's memory."""
        return export(view)

    def get_stream(self, device: str) -> int:
        return 0

    def as_float32(self, array: Any, name: str) -> Any:
        return to_numpy(array, name)


class NumPy(Library):
    def view(self, array: NDArray[Any], name: str, stream: int = 0) -> _core.Array:
        # ml_dtypes adds bfloat16. The first test avoids the slow `name` lookup for common types.
        if array.dtype.char not in "fei" and array.dtype.name == "bfloat16":
            return _core.Array(array.view(np.uint16), name, True)
        return _core.Array(array, name)

    def view_input(self, array: NDArray[Any], name: str, stream: int = 0) -> _core.Array:
        if not (array.flags.aligned and array.dtype.isnative):
            array = array.astype(array.dtype.newbyteorder("="))
        return self.view(array, name)

    def create_empty(
        self, shape: tuple[int, ...], dtype: str, device: str
    ) -> tuple[Any, _core.Array]:
        array = np.empty(shape, dtype)
        return array, self.view(array, "result")


class Torch(Library):
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._devices: dict[str, Any] = {}
        # These two take a tenth of the time of Tensor.__dlpack__ and cuda.current_stream.
        self._to_dlpack = torch.utils.dlpack.to_dlpack
        self._current_stream: Callable[[int], int] = getattr(
            torch._C,
            "_cuda_getCurrentRawStream",
            lambda gpu: torch.cuda.current_stream(gpu).cuda_stream,
        )

    def view(self, array: Any, name: str, stream: int = 0) -> _core.Array:
        try:
            capsule = self._to_dlpack(array)
        except (BufferError, RuntimeError, ValueError) as error:
            raise TypeError(
                f"{name}: expected a strided tensor on the CPU or a CUDA device, "
                f"got a {array.layout} {array.dtype} one on {array.device}"
            ) from error
        return _core.Array(capsule, name)

    def view_input(self, array: Any, name: str, stream: int = 0) -> _core.Array:
        # A tensor may be negated by a flag alone, which DLPack drops.
        return self.view(array.resolve_neg() if array.is_neg() else array, name)

    def create_empty(
        self, shape: tuple[int, ...], dtype: str, device: str
    ) -> tuple[Any, _core.Array]:
        if device not in self._devices:
            self._devices[device] = self._torch.device(device)
        tensor = self._torch.empty(
            shape, dtype=getattr(self._torch, dtype), device=self._devices[device]
        )
        return tensor, _core.Array(self._to_dlpack(tensor), "result")

    def wrap(self, view: _core.Array) -> Any:
        return self._torch.from_dlpack(view.dlpack())

    def get_stream(self, device: str) -> int:
        return self._current_stream(int(device.removeprefix("cuda:")))

    def as_float32(self, array: Any, name: str) -> Any:
        return array.detach().float()


class DLPack(Library):
    """Any other library. The protocol lets the consumer choose the stream."""

    is_direct = False

    def __init__(self, example: Any) -> None:
        if hasattr(example, "__array_namespace__"):
            namespace = example.__array_namespace__()
        else:
            namespace = sys.modules.get(type(example).__module__.partition(".")[0])
        self._from_dlpack = getattr(namespace, "from_dlpack", None)

    def view(self, array: Any, name: str, stream: int = 0) -> _core.Array:
        if array.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES:
            array = array.__dlpack__(stream=stream or _DLPACK_DEFAULT_STREAM)
        return _core.Array(array, name)

    def create_empty(
        self, shape: tuple[int, ...], dtype: str, device: str
    ) -> tuple[Any, _core.Array]:
        array = allocate(open_device(device), shape, dtype)
        return array, array

    def publish(self, array: _core.Array) -> Any:
        return self._from_dlpack(array.dlpack()) if self._from_dlpack else export(array)

    def wrap(self, view: _core.Array) -> Any:
        return self.publish(view)


NUMPY = NumPy()
_libraries: dict[type, Library] = {np.ndarray: NUMPY}


def get_library(array: object, name: str) -> Library:
    library = _libraries.get(type(array))
    if library is None:
        torch = sys.modules.get("torch")
        if isinstance(array, np.ndarray):
            library = NUMPY
        elif torch is not None and isinstance(array, torch.Tensor):
            library = Torch(torch)
        elif hasattr(array, "__dlpack__") and hasattr(array, "__dlpack_device__"):
            library = DLPack(array)
        else:
            raise TypeError(
                f"{name}: expected a NumPy, PyTorch or DLPack array, got {type(array).__name__}"
            )
        _libraries[type(array)] = library
    return library


def export(array: _core.Array) -> Any:
    """A NumPy array where NumPy can hold it, and else a bare DLPack array."""
    return array.numpy() if array.device == "cpu" and array.dtype != "bfloat16" else array.dlpack()


def to_numpy(array: Any, name: str) -> NDArray[np.float32]:
    """Converts a list or an array on any device to float32. It may share the array's memory."""
    if isinstance(array, (np.ndarray, list, tuple)):
        try:
            with np.errstate(over="ignore"):
                return np.asarray(array).astype(np.float32, casting="same_kind", copy=False)
        except (TypeError, ValueError) as error:
            raise TypeError(f"{name}: expected real numbers, got others ({error})") from error
    library = get_library(array, name)
    view = library.view_input(array, name)
    if view.device != "cpu":
        view = open_device(view.device).download(view, library.get_stream(view.device))
    if view.dtype == "bfloat16":
        return np.asarray(view.numpy().astype(np.uint32) << 16).view(np.float32)
    return to_numpy(view.numpy(), name)
