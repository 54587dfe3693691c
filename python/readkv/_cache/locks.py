"""Locks that a forked child can take."""

import os
import weakref
from typing import Protocol

from .. import _core


class _LockOwner(Protocol):
    _lock: _core.RecursiveLock


_owners = weakref.WeakSet[_LockOwner]()


def attach_lock(owner: _LockOwner) -> None:
    """Sets `owner._lock`. A forked child gets a new one, so the owner's edits must be atomic."""
    # Reentrant, so that a signal handler that saves a cache does not deadlock its thread.
    owner._lock = _core.RecursiveLock()
    _owners.add(owner)


def _replace_locks() -> None:
    for owner in _owners:
        owner._lock = _core.RecursiveLock()


os.register_at_fork(after_in_child=_replace_locks)
