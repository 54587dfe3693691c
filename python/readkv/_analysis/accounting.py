"""The size and memory traffic of a cache, counted as in the paper's appendix A."""

import math
import sys
from typing import NamedTuple

from .._options.geometry import SCALE_BITS, StoredBits, resolve_code, resolve_stored_bits
from .._options.reader import ReadBits, resolve_rates
from .._profile.profile import Profile
from .._support import checks

_FLOAT_MAX = sys.float_info.max


class Footprint(NamedTuple):
    """The bytes of one layer and one sequence."""

    #: The codes and the token scales.
    stored: float
    #: What one query token reads of those.
    read: float
    #: The means and bases. All sequences share them, and each call loads them once.
    profile: int


def footprint(
    profile: Profile,
    tokens: int,
    read_bits: ReadBits = None,
    stored_bits: StoredBits = 8,
    *,
    code: str | None = None,
) -> Footprint:
    """The bytes for `tokens` tokens, if the whole budget is read. Pages are not rounded up.

    `code` is validated as by Cache. Both codes store and read the same number of bytes. What a
    tolerance reads depends on the query: pass the (key, value) mean of `info.bits_read` for it.
    """
    if not isinstance(profile, Profile):
        raise TypeError(f"profile: expected a readkv.Profile, got {type(profile).__name__}")
    (heads, key_dim), value_dim = profile.key_mean.shape, profile.value_mean.shape[1]
    pairs = heads * checks.require_integer("tokens", tokens, 0)
    scales = 2 * SCALE_BITS // 8 * profile.token_scales

    def count_bytes(key_bits: float, value_bits: float) -> float:
        return float(pairs * ((key_bits * key_dim + value_bits * value_dim) / 8 + scales))

    stored = resolve_stored_bits(stored_bits)
    resolve_code(code, stored, profile.token_scales)
    read = resolve_rates(stored, read_bits, "adaptive")
    return Footprint(
        count_bytes(*stored), count_bytes(*read), sum(t.nbytes for t in profile._get_tensors())
    )


def traffic(stored_bits: float, read_bits: float, steps: int, prompt: int = 0) -> float:
    """The bits written and read over a prompt and its decode steps, for each scalar of a token.

    Every token is written once, and each step reads all earlier ones. A fixed code has equal rates.
    """
    written = checks.require_number("stored_bits", stored_bits, 0, _FLOAT_MAX)
    read = checks.require_number("read_bits", read_bits, 0, written)
    steps, prompt = (
        checks.require_integer("steps", steps, 0),
        checks.require_integer("prompt", prompt, 0),
    )
    return written * (prompt + steps) + read * (steps * prompt + steps * (steps - 1) // 2)


def break_even(stored_bits: float, read_bits: float, fixed_bits: float, prompt: int = 0) -> float:
    """The steps beyond which the traffic is below a fixed code's; infinity if it never is."""
    written = checks.require_number("stored_bits", stored_bits, 0, _FLOAT_MAX)
    fixed = checks.require_number("fixed_bits", fixed_bits, 0, _FLOAT_MAX)
    extra, saved = (
        written - fixed,
        fixed - checks.require_number("read_bits", read_bits, 0, written),
    )
    prompt = checks.require_integer("prompt", prompt, 0)
    if saved <= 0:
        return math.inf
    if extra < 0:
        return 0.0
    # The larger root of saved * steps^2 / 2 + slope * steps - extra * prompt.
    slope = saved * (prompt - 1 / 2) - extra
    return (math.sqrt(slope**2 + 2 * saved * extra * prompt) - slope) / saved
