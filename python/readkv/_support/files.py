"""Shared by the file formats: atomic writes, format versions and errors that name the file."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy
from numpy.typing import NDArray

FilePath = str | os.PathLike[str]


@contextmanager
def add_path_to_errors(path: FilePath) -> Iterator[None]:
    """Turns a failure to interpret a file's contents into a ValueError that names the file."""
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{os.fspath(path)}: the file has no {error}") from error
    except (TypeError, ValueError) as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from error


def write_safetensors(
    path: FilePath, tensors: dict[str, NDArray[Any]], metadata: dict[str, str]
) -> None:
    """Writes C-contiguous tensors. After any failure, `path` has its previous contents."""
    target = Path(path).resolve()
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        # The rename would replace a device or a FIFO, such as /dev/null.
        if Path(path).exists() and not target.is_file():
            error_number = errno.EISDIR if target.is_dir() else errno.EINVAL
            raise OSError(error_number, os.strerror(error_number))
        temporary.touch()  # Gives an errno, and the mode of a new file. safetensors gives neither.
        mode = (target if target.is_file() else temporary).stat().st_mode
        safetensors.numpy.save_file(tensors, temporary, metadata)
        with temporary.open("rb") as file:
            os.fsync(file.fileno())
        temporary.chmod(mode)
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    except safetensors.SafetensorError as error:
        raise OSError(f"cannot write {os.fspath(path)}: {error}") from error
    finally:
        if temporary.exists():
            temporary.unlink()
