"""The options of attend that decide what is read, in the form that the extension takes."""

import functools
from typing import Any, NamedTuple

from .. import _core
from .._support import checks

#: The mean bits read of a key and of a value.
RatePair = tuple[float, float]
ReadBits = float | RatePair | None
#: The bits stored of a key and of a value, on average.
StoredPair = tuple[float, int]

READERS = {
    "adaptive": _core.ADAPTIVE,
    "restricted": _core.RESTRICTED,
    "full": _core.FULL,
    "tolerance": _core.TOLERANCE,
}
CODES = {"uniform": _core.CODE_UNIFORM, "lloyd": _core.CODE_LLOYD}
BUDGETS = {"split": _core.BUDGET_SPLIT, "head": _core.BUDGET_HEAD, "pooled": _core.BUDGET_POOLED}
#: The bits that one refinement reads, for each code. Depths are multiples of this.
DIGIT_BITS = {name: _core.get_digit_bits(code) for name, code in CODES.items()}
MIN_TOLERANCE = 1e-30


class Scalars(NamedTuple):
    key_bits: float
    value_bits: float
    scale: float | None
    softcap: float
    window: int
    non_causal: bool
    recent: int
    tolerance: float


class Reader(NamedTuple):
    """Every field but `scalars` selects the kernel."""

    kind: int
    budget: int
    scalars: Scalars
    depth_rule: str | None


def _compute_rates(read_bits: ReadBits, stored_bits: StoredPair, kind: int, code: str) -> RatePair:
    key_limit, value_limit = stored_bits
    if read_bits is None:
        return float(key_limit), float(value_limit)
    min_rates = {name: _core.get_min_read_bits(kind, value) for name, value in CODES.items()}
    min_rate = min(min_rates.values())
    if isinstance(read_bits, (tuple, list)):
        key_bits, value_bits = checks.require_pair("read_bits", read_bits)
        rates = (
            checks.require_number("read_bits for keys", key_bits, min_rate, key_limit),
            checks.require_number("read_bits for values", value_bits, min_rate, value_limit),
        )
    else:
        rate = checks.require_number("read_bits", read_bits, min_rate, max(stored_bits))
        rates = _core.split_rate(rate, stored_bits, 0 if kind == _core.RESTRICTED else None)
    if min(rates) < min_rates[code]:
        raise ValueError(
            f"read_bits: expected rates of at least {min_rates[code]} for the restricted reader "
            f'on the {code} code, got {read_bits}; code="lloyd" takes rates from {min_rate}'
        )
    if kind == _core.FULL and rates != stored_bits:
        raise ValueError(
            f"read_bits: expected None or {stored_bits} for the full reader, got {read_bits}"
        )
    return rates


def check_tolerance(
    tolerance: float | None, read_bits: ReadBits, reader: str, budget: str, code: str
) -> float:
    """Rejects the options that conflict with a tolerance. None gives the default tolerance."""
    if read_bits is not None:
        raise ValueError(f"read_bits: expected None with a tolerance, got {read_bits}")
    if reader not in ("adaptive", "tolerance"):
        raise ValueError(f"reader: expected 'adaptive' with a tolerance, got {reader!r}")
    if budget != "split":
        raise ValueError(f"budget: expected 'split' with a tolerance, got {budget!r}")
    if code != "uniform":
        raise ValueError(
            f"tolerance: expected a cache with the uniform code, which needs even stored_bits and "
            f"a profile with token scales, got one with the {code} code"
        )
    if tolerance is None:
        return _core.DEFAULT_TOLERANCE
    return checks.require_number("tolerance", tolerance, MIN_TOLERANCE, checks.FLOAT32_MAX)


def check_depth_rule(
    depth_rule: str | None, reader: str, tolerance: float | None = None
) -> str | None:
    """Rejects the options that conflict with a depth rule. The compiler checks its text."""
    if depth_rule is None:
        return None
    if not isinstance(depth_rule, str):
        raise TypeError(
            f"depth_rule: expected MLIR text as a str, got {type(depth_rule).__name__}; "
            "for a file, pass Path(name).read_text()"
        )
    if "func.func" not in depth_rule or "\0" in depth_rule:
        raise ValueError(
            f"depth_rule: expected MLIR text with a func.func and no NUL, got {depth_rule[:60]!r}; "
            "for a file, pass Path(name).read_text()"
        )
    if tolerance is not None:
        raise ValueError(f"tolerance: expected None with a depth_rule, got {tolerance}")
    if reader != "adaptive":
        raise ValueError(f"reader: expected 'adaptive' with a depth_rule, got {reader!r}")
    return depth_rule


def _check_reader(
    stored_bits: StoredPair,
    read_bits: ReadBits,
    reader: str,
    budget: str,
    scale: float | None,
    window: int | None,
    softcap: float | None,
    causal: bool,
    recent: int = 0,
    code: str = "uniform",
    tolerance: float | None = None,
    depth_rule: str | None = None,
) -> Reader:
    kind = READERS[checks.require_choice("reader", reader, READERS)]
    budget_kind = BUDGETS[checks.require_choice("budget", budget, BUDGETS)]
    recent = checks.require_integer("recent", recent, 0, _core.MAX_RECENT)
    depth_rule = check_depth_rule(depth_rule, reader, tolerance)
    if tolerance is not None or kind == _core.TOLERANCE:
        kind = _core.TOLERANCE
        tolerance = check_tolerance(tolerance, read_bits, reader, budget, code)
        if recent:
            raise ValueError(f"recent: expected 0 with a tolerance, got {recent}")
    elif read_bits is None and depth_rule is None:
        kind = _core.FULL
    if recent and kind == _core.RESTRICTED:
        raise ValueError(f"recent: expected 0 for the restricted reader, got {recent}")
    if kind == _core.FULL:
        # It reads every stored bit, so one kernel serves all values of `recent` and `budget`.
        recent, budget_kind = 0, _core.BUDGET_SPLIT
    if scale is not None:
        scale = checks.require_number("scale", scale, -checks.FLOAT32_MAX, checks.FLOAT32_MAX)
    if softcap is not None:
        softcap = checks.require_number("softcap", softcap, 1e-30, checks.FLOAT32_MAX)
    if window is not None:
        window = min(checks.require_integer("window", window, 1), _core.MAX_TOKENS)
    rates = _compute_rates(read_bits, stored_bits, kind, code)
    non_causal = not checks.require_bool("causal", causal)
    scalars = Scalars(
        *rates, scale, softcap or 0.0, window or 0, non_causal, recent, tolerance or 0.0
    )
    return Reader(kind, budget_kind, scalars, depth_rule)


_check_reader_cached = functools.lru_cache(maxsize=64, typed=True)(_check_reader)


def resolve_rates(
    stored_bits: StoredPair,
    read_bits: ReadBits,
    reader: str,
    budget: str = "split",
    code: str = "uniform",
) -> RatePair:
    """The key and value rates that attend would use. The adaptive reader's ignore `code`."""
    options = stored_bits, read_bits, reader, budget, None, None, None, True, 0, code
    return _check_reader(*options).scalars[:2]


def make_reader(*options: Any) -> Reader:
    """A memoized `_check_reader`: a model passes the same options at every step."""
    try:
        return _check_reader_cached(*options)
    except TypeError:
        pass  # An option is unhashable, or invalid, in which case the call below raises again.
    return _check_reader(*options)
