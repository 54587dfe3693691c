"""Profiles on disk. docs/file-formats.md gives the format, and the runtime reads it."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.numpy

from .. import _core
from .._support.files import FilePath, add_path_to_errors, write_safetensors

FORMAT = "readkv-profile"
VERSION = 2
TENSOR_NAMES = ("key_mean", "key_basis", "value_mean", "value_basis")


@dataclass(frozen=True)
class Layer:
    tensors: Mapping[str, Any]  # Arrays, or what np.asarray converts to them.
    settings: Mapping[str, Any]


@dataclass(frozen=True)
class Contents:
    layers: dict[int, Layer]
    metadata: Mapping[str, str]


def _flatten_contents(contents: Contents) -> tuple[dict[str, Any], dict[str, str]]:
    """The tensors and the metadata of a file, with its checksum."""
    layers = contents.layers
    tensors = {
        f"layers.{index}.{name}": tensor
        for index, layer in layers.items()
        for name, tensor in layer.tensors.items()
    }
    metadata = {
        **contents.metadata,
        "format": FORMAT,
        "format_version": str(VERSION),
        "layers": json.dumps({index: dict(layer.settings) for index, layer in layers.items()}),
    }
    checksum = _core.ProfileFile.compute_checksum(safetensors.numpy.save(tensors, metadata))
    return tensors, metadata | {"sha256": checksum}


def write_file(path: FilePath, layers: Mapping[int, Layer], **metadata: str) -> None:
    write_safetensors(path, *_flatten_contents(Contents(dict(layers), metadata)))


def create_in_memory(contents: Contents) -> _core.ProfileFile:
    return _core.ProfileFile.parse(safetensors.numpy.save(*_flatten_contents(contents)))


def read_file(path: FilePath) -> Contents:
    """Raises OSError if the file cannot be opened, and ValueError if it is not a valid profile."""
    Path(path).open("rb").close()  # The runtime gives no errno.
    try:
        file = _core.ProfileFile.open(os.fsencode(path))
    except _core.UnavailableError as error:
        raise OSError(str(error)) from error
    with add_path_to_errors(path):
        metadata = json.loads(file.get_metadata())
        layers = {}
        for index, settings in json.loads(metadata["layers"]).items():
            tensors = dict(zip(TENSOR_NAMES, file.copy_tensors(int(index)), strict=True))
            layers[int(index)] = Layer(tensors, settings)
    return Contents(layers, metadata)


def has_token_scales(path: FilePath) -> bool:
    """Whether every layer has token scales."""
    return all(layer.settings["token_scales"] for layer in read_file(path).layers.values())
