"""The directory of files that ReadKV can recreate: kernels and default profiles."""

import errno
import os
from pathlib import Path

from .. import _core


def get_cache_directory() -> Path:
    if directory := _core.get_cache_directory():
        return Path(os.fsdecode(directory))
    raise FileNotFoundError(
        errno.ENOENT, "no cache directory: set READKV_CACHE_DIR, XDG_CACHE_HOME or HOME"
    )


def create_profile_directory() -> Path:
    """Returns the directory of default profiles, which only its owner can open."""
    directory = get_cache_directory() / "profiles"
    directory.parent.mkdir(0o700, parents=True, exist_ok=True)
    directory.mkdir(0o700, exist_ok=True)
    return directory
