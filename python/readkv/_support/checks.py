"""Argument checks. Each message names the argument, and the expected and actual values."""

import numbers
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

FLOAT_TYPES = ("float32", "float16", "bfloat16")
FLOAT32_MAX = 3.4e38


def require_integer(name: str, value: Any, low: int, high: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, numbers.Integral)):
        raise TypeError(f"{name}: expected an integer, got {value!r}")
    if int(value) < low or (high is not None and int(value) > high):
        limits = f"of at least {low}" if high is None else f"from {low} to {high}"
        raise ValueError(f"{name}: expected an integer {limits}, got {value}")
    return int(value)


def require_number(name: str, value: Any, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name}: expected a number, got {value!r}")
    # NumPy would round the limits to its own type, and Python cannot convert a huge integer.
    if not low <= (value if isinstance(value, int) else float(value)) <= high:
        raise ValueError(f"{name}: expected a number from {low:g} to {high:g}, got {value}")
    return float(value)


def require_bool(name: str, value: object) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name}: expected True or False, got {value!r}")
    return bool(value)


def require_choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        error = ValueError if isinstance(value, str) else TypeError
        raise error(f"{name}: expected {' or '.join(map(repr, choices))}, got {value!r}")
    return value


def require_pair(name: str, value: Sequence[Any]) -> tuple[Any, Any]:
    if len(value) != 2:
        raise ValueError(f"{name}: expected a number or a (key, value) pair, got {value!r}")
    return value[0], value[1]


def require_rope_tables(tables: Any) -> dict[str, Any]:
    if not isinstance(tables, (tuple, list)) or len(tables) != 2:
        raise TypeError(f"rope: expected a (cos, sin) pair, got a {type(tables).__name__}")
    return dict(zip(("cos", "sin"), tables, strict=True))


def require_head_multiple(q_heads: int, kv_heads: int) -> None:
    if q_heads % kv_heads:
        raise ValueError(f"q_heads: expected a multiple of the {kv_heads} KV heads, got {q_heads}")


def require_float_type(name: str, dtype: str) -> str:
    if dtype not in FLOAT_TYPES:
        raise TypeError(f"{name}: expected float32, float16 or bfloat16, got {dtype}")
    return dtype


def require_shape(name: str, actual: Sequence[int], *expected: int | str) -> None:
    """A string in `expected` names an axis of any size."""
    if len(actual) == len(expected):
        for size, expected_size in zip(actual, expected, strict=True):
            if size != expected_size and type(expected_size) is not str:
                break
        else:
            return
    raise ValueError(
        f"{name}: expected shape [{', '.join(map(str, expected))}], got {list(actual)}"
    )
