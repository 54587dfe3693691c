"""Validates the integers that a caller passes for a cache's sequences."""

from collections.abc import Sequence
from typing import Any

from .. import _core
from .._support import checks


def require_integers(name: str, values: Any, max_value: int | None) -> list[int]:
    """Validates a list or an array of non-negative integers, and clamps them to MAX_TOKENS."""
    values = _convert_array(values)
    if not isinstance(values, Sequence):
        raise TypeError(f"{name}: expected a sequence of integers, got {values!r}")
    return [
        min(checks.require_integer(name, value, 0, max_value), _core.MAX_TOKENS) for value in values
    ]


def broadcast_to_batch(
    name: str, values: Any, batch: int, max_value: int | None = None
) -> list[int]:
    """Validates one integer for all sequences, or one for each."""
    values = _convert_array(values)
    if not isinstance(values, Sequence):
        return require_integers(name, [values], max_value) * batch
    integers = require_integers(name, values, max_value)
    checks.require_shape(name, [len(integers)], batch)
    return integers


def _convert_array(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value
