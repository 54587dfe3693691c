"""Stages one call's arrays on its device, and copies its results back."""

from typing import Any

import numpy as np

from .. import _core
from . import views
from .arrays import Library, get_library, to_numpy
from .device import allocate


class Call:
    """Device arrays are used in place. Host arrays for a GPU are copied there and back.

    Results are arrays of `library` on the device named `array_device`.
    """

    __slots__ = (
        "_array_device",
        "_device",
        "_downloads",
        "_library",
        "_needs_synchronize",
        "_staged",
        "stream",
    )

    def __init__(self, device: _core.Device, library: Library, array_device: str) -> None:
        self._device = device
        self._library = library
        self._array_device = array_device
        self._staged: list[_core.Array] = []
        self._downloads: list[tuple[_core.Array, _core.Array]] = []
        self.stream = 0 if array_device == "cpu" else library.get_stream(array_device)
        # `finish` must synchronize if the arrays' library does not order its work after this
        # call's.
        self._needs_synchronize = array_device != "cpu" and not library.is_direct

    def register_array(self, library: Library, array: _core.Array) -> None:
        """Registers an array whose library may differ from the one that supplied the stream."""
        if array.device != "cpu" and not library.is_direct:
            self._needs_synchronize = True

    def view_input(self, array: Any, name: str) -> _core.Array:
        """Views an input other than the one that chose the stream."""
        library = get_library(array, name)
        view = library.view_input(array, name, self.stream)
        self.register_array(library, view)
        return view

    def view_float32(self, array: Any, name: str) -> _core.Array:
        """As `view_input`, for a list or an array of any real type."""
        if isinstance(array, (list, tuple)):
            array = to_numpy(array, name)
        return self.view_input(get_library(array, name).as_float32(array, name), name)

    def _needs_copy(self, array: _core.Array) -> bool:
        return self._device.name != "cpu" and array.device == "cpu"

    def _allocate_staging_array(self, host: _core.Array) -> _core.Array:
        staged = allocate(self._device, host.shape, host.dtype)
        self._staged.append(staged)
        self._needs_synchronize = True
        return staged

    def stage_input(self, array: _core.Array) -> _core.Array:
        if not self._needs_copy(array):
            return array
        dense = _core.Array(np.asarray(array.numpy(), order="C"), "array")
        self._staged.append(dense)
        staged = self._allocate_staging_array(array)
        self._device.copy(staged, dense, self.stream)
        return staged

    def stage_broadcast_input(self, array: _core.Array) -> _core.Array:
        """As `stage_input`, but a copy does not repeat the elements of a stride of 0."""
        if not self._needs_copy(array):
            return array
        return views.broadcast("array", self.stage_input(views.undo_broadcast(array)), *array.shape)

    def stage_in_out(self, array: _core.Array) -> _core.Array:
        """An array that the kernel may both read and write."""
        staged = self.stage_input(array)
        if staged is not array and array.writable:
            self._downloads.append((array, staged))
        return staged

    def create_result(
        self, shape: tuple[int, ...], dtype: str, zeroed: bool = False
    ) -> tuple[Any, _core.Array]:
        """A new array, to be published after `finish`, and the view for the kernel to write."""
        result, view = self._library.create_empty(shape, dtype, self._array_device)
        if self._needs_copy(view):
            host, view = view, self._allocate_staging_array(view)
            self._downloads.append((host, view))
        if zeroed:
            self._device.zero(view, self.stream)
        return result, view

    def publish(self, result: Any) -> Any:
        """Converts an array from `create_result` for the caller, after `finish`."""
        return self._library.publish(result)

    def finish(self) -> None:
        if self._needs_synchronize:
            self._device.synchronize(self.stream)
            for host, staged in self._downloads:
                host.numpy()[...] = self._device.download(staged, self.stream).numpy()
