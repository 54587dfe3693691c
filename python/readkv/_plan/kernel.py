"""User-written kernels in the readkv dialect."""

import json
import numbers
import re
from contextlib import ExitStack
from typing import Any

from .. import _core
from .._cache.cache import Cache
from .._support.arrays import NUMPY, get_library
from .._support.call import Call
from .._support.device import allocate, open_device

_CACHE_PARAMETERS = 3
_TYPE_NAMES = {"i": "int", "f": "float", "bf": "bfloat"}


class Kernel:
    """Compiles MLIR text that has one kernel function, or finds it in the kernel cache."""

    def __init__(self, source: str, device: object = "cpu") -> None:
        if not isinstance(source, str):
            raise TypeError(f"source: expected MLIR text, got {type(source).__name__}")
        self._device = open_device(device)
        self._kernel = _core.Kernel(self._device, source)
        description = self.describe()
        self._parameters = description["arguments"]
        self._written: list[int] = description["written"]
        self._layout_id: str | None = description.get("layout", {}).get("id")

    def describe(self) -> dict[str, Any]:
        """The launch data, with the `arguments` and, if the kernel uses a cache, the `layout`."""
        description: dict[str, Any] = json.loads(self._kernel.describe())
        return description

    def __call__(self, *arguments: Any) -> None:
        """Runs the kernel, which writes its results into arrays among the arguments.

        Each argument is an array, a number, None for an omitted optional array, or a Cache. A Cache
        expands to three parameters: its pages, page table and lengths. It must have no dropped
        tokens, and the code of the kernel's cache type: `<bits = 8>` is uniform, and
        `<bits = 8, kind = lloyd>` is the Lloyd code. A compact cache needs a type with compact
        keys.

        On a GPU, host arrays are copied there and, if the kernel writes them, back. The caller is
        responsible for the sizes that the parameter types leave dynamic.

        Raises:
            ValueError: An argument does not match its parameter, or a result is read-only. The
                message names the argument by its position and its `readkv.name`.
        """
        positions = [
            position
            for position, argument in enumerate(arguments)
            for _ in range(_CACHE_PARAMETERS if isinstance(argument, Cache) else 1)
        ]
        names = [parameter["name"] for parameter in self._parameters]
        if len(positions) != len(names):
            raise ValueError(
                f"expected {len(names)} arguments, of which a Cache stands for "
                f"{_CACHE_PARAMETERS}, got {len(positions)}: {', '.join(names)}"
            )
        written = {id(arguments[positions[index]]) for index in self._written}
        call = self._create_call(arguments)
        with ExitStack() as exit_stack:
            # By identity, so that an object that is passed twice is locked or copied once, and
            # all threads lock caches in the same order.
            expanded: dict[int, list[_core.Array | float | None]] = {}
            for position, argument in sorted(enumerate(arguments), key=lambda item: id(item[1])):
                if id(argument) not in expanded:
                    label = self._get_label(positions.index(position), position)
                    is_written = id(argument) in written
                    expanded[id(argument)] = self._expand_argument(
                        argument, label, is_written, call, exit_stack
                    )
            flat = [part for argument in arguments for part in expanded[id(argument)]]
            values = [
                self._create_null_array(index, positions[index]) if part is None else part
                for index, part in enumerate(flat)
            ]
            try:
                self._kernel.launch(values, call.stream)
            except ValueError as error:
                raise ValueError(self._relabel_error(str(error), positions)) from None
            call.finish()

    def _get_label(self, index: int, position: int) -> str:
        """Names parameter `index` by the caller's argument, and by its name in the source."""
        name = self._parameters[index]["name"]
        return f"argument {position}" + ("" if name == f"argument {index}" else f" ({name})")

    def _relabel_error(self, message: str, positions: list[int]) -> str:
        """The runtime knows parameters, whose indices differ from positions after a Cache."""
        indices = {f"argument {index}": index for index in range(len(positions))}
        indices |= {parameter["name"]: index for index, parameter in enumerate(self._parameters)}
        pattern = rf"\b({'|'.join(map(re.escape, indices))})(?= must|:)"
        return re.sub(
            pattern, lambda m: self._get_label(indices[m[0]], positions[indices[m[0]]]), message
        )

    def _create_null_array(self, index: int, position: int) -> _core.Array:
        """A kernel takes an omitted array as a null address with zero sizes."""
        parameter = self._parameters[index]
        if "shape" not in parameter:
            label = self._get_label(index, position)
            raise TypeError(f"{label}: None can only stand for an optional array")
        kind, bits = parameter["type"].rstrip("0123456789"), parameter["type"].lstrip("bfi")
        return allocate(self._device, [0] * len(parameter["shape"]), _TYPE_NAMES[kind] + bits)

    def _create_call(self, arguments: tuple[Any, ...]) -> Call:
        """Takes the stream of the first array that has one."""
        for argument in arguments:
            if getattr(argument, "is_cuda", False) and self._device.name != "cpu":
                return Call(self._device, get_library(argument, "argument"), self._device.name)
        return Call(self._device, NUMPY, "cpu")

    def _expand_argument(
        self, argument: Any, label: str, is_written: bool, call: Call, exit_stack: ExitStack
    ) -> list[_core.Array | float | None]:
        if argument is None:
            return [None]
        if isinstance(argument, numbers.Real):
            return [float(argument)]
        if isinstance(argument, Cache):
            try:
                paged = exit_stack.enter_context(
                    argument._lock_pages(self._layout_id, call.stream, is_written)
                )
            except ValueError as error:
                raise ValueError(f"{label}: {error}") from None
            return [paged.pages, paged.page_table, paged.lengths]
        library = get_library(argument, label)
        view = library.view(argument, label, call.stream)
        call.register_array(library, view)
        if not is_written:
            return [call.stage_input(view)]
        if not view.writable:
            raise ValueError(
                f"{label}: expected a writable array for a result, got a read-only one"
            )
        if any(
            size > 1 and not stride for size, stride in zip(view.shape, view.strides, strict=True)
        ) and all(view.shape):
            raise ValueError(f"{label}: expected a result with no stride of 0, got {view.strides}")
        return [call.stage_in_out(view)]
