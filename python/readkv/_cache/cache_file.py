"""Converts between NumPy arrays and the runtime's archives, the container of cache files."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._support.files import FilePath, add_path_to_errors

VERSION = _core.ARCHIVE_VERSION

_DTYPES = {
    "BOOL": np.dtype(bool),
    **{f"U{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
    **{f"I{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
}
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


class State(NamedTuple):
    """One section. `settings` holds JSON values, and tensor names have no slash."""

    tensors: Mapping[str, NDArray[Any]]
    settings: Mapping[str, Any]


class _SectionTensors(Mapping[str, NDArray[Any]]):
    """A tensor in a file is read at each access. One in memory is not copied."""

    def __init__(self, archive: _core.Archive, section: str) -> None:
        self.archive, self.section = archive, section
        #: The dtype, shape and address of each tensor.
        self.entries: dict[str, tuple[str, list[int], int]] = {}

    def __getitem__(self, name: str) -> NDArray[Any]:
        dtype_name, shape, address = self.entries[name]
        dtype = _DTYPES[dtype_name]
        if address:
            return np.asarray(_ArchiveMemory(self.archive, address, dtype, tuple(shape)))
        array = np.empty(shape, dtype)
        self.archive.read_tensor(f"{self.section}/{name}", _view_bytes(array))
        return array

    def __contains__(self, name: object) -> bool:
        return name in self.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)


class _ArchiveMemory:
    """The base of a NumPy array, which keeps the archive alive."""

    def __init__(
        self, archive: _core.Archive, address: int, dtype: np.dtype[Any], shape: tuple[int, ...]
    ) -> None:
        self._archive = archive
        self.__array_interface__ = {
            "version": 3,
            "data": (address, True),
            "typestr": dtype.str,
            "shape": shape,
        }


def create_archive(sections: Mapping[str, State]) -> _core.Archive:
    """An archive that refers to the arrays of `sections`."""
    tensors = []
    for section, state in sections.items():
        for name, tensor in state.tensors.items():
            array = np.asarray(tensor, order="C")
            dtype_name = _DTYPE_NAMES[array.dtype]
            tensors.append((f"{section}/{name}", dtype_name, array.shape, _view_bytes(array)))
    settings = {section: dict(state.settings) for section, state in sections.items()}
    return _core.Archive.create(json.dumps(settings), tuple(tensors))


def get_sections(archive: _core.Archive) -> dict[str, State]:
    settings = json.loads(archive.get_sections())
    tensors = {section: _SectionTensors(archive, section) for section in settings}
    for full_name, entry in archive.list_tensors().items():
        section, _, name = full_name.rpartition("/")
        if section in tensors:
            tensors[section].entries[name] = entry
    return {section: State(tensors[section], settings[section]) for section in settings}


def resolve_section(state: State) -> tuple[_core.Archive, str]:
    """An archive and the name of its section that holds `state`. It reads and copies no tensor."""
    if isinstance(state.tensors, _SectionTensors):
        return state.tensors.archive, state.tensors.section
    return create_archive({_core.CACHE_SECTION: state}), _core.CACHE_SECTION


def write_sections(path: FilePath, file_format: str, sections: Mapping[str, State]) -> None:
    """Replaces the file at `path` atomically."""
    create_archive(sections).write(os.fsencode(path), file_format)


@contextmanager
def open_sections(path: FilePath, file_format: str) -> Iterator[dict[str, State]]:
    """Verifies the whole file, and yields its sections.

    A KeyError, TypeError or ValueError in the `with` block becomes a ValueError that names `path`.
    """
    archive = _core.Archive.open(os.fsencode(path), file_format)
    with add_path_to_errors(path):
        yield get_sections(archive)


def _view_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)
