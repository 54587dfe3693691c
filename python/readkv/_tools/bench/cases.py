"""The shapes to time, and the suites that name sets of them."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ... import _core
from ..._options.geometry import StoredBits
from ..._options.reader import RatePair
from ..._support import checks


@dataclass(frozen=True)
class Tolerance:
    value: float


ReadSetting = RatePair | Tolerance

#: The default --baselines of each kind of device.
BASELINES = {"cpu": ("ggml", "sdpa", "stream"), "cuda": ("sdpa", "xqa", "flashinfer", "copy")}


@dataclass(frozen=True)
class CacheOptions:
    """The arguments of `Cache` and `Cache.attend` that all cases of a run share."""

    stored_bits: StoredBits = 8
    code: str | None = None
    budget: str = "split"


@dataclass(frozen=True)
class Case:
    """One decode step. The query tokens are each sequence's last, and are masked causally."""

    tokens: int = 32768
    batch: int = 1
    q_heads: int = 32
    kv_heads: int = 8
    head_dim: int = 128
    query_tokens: int = 1

    @property
    def group(self) -> int:
        return self.q_heads // self.kv_heads

    def count_cache_bytes(self, bits: float) -> int:
        """Of all keys and values, at this many bits a scalar."""
        return round(2 * self.batch * self.kv_heads * self.tokens * self.head_dim * bits / 8)

    def __str__(self) -> str:
        heads = f"{self.q_heads}/{self.kv_heads} heads of {self.head_dim}"
        queries = f", {self.query_tokens} query tokens" if self.query_tokens > 1 else ""
        return f"{self.batch} x {self.tokens:,} tokens, {heads}{queries}"


@dataclass(frozen=True)
class Suite:
    """Cases, and the defaults that keep their run short."""

    cases: Sequence[Case]
    rounds: int
    round_ms: float
    rotate_mib: int
    rates: Sequence[RatePair] = ((4, 4), (3, 1))


SHORT = Case(tokens=2048)
_SWEEP = [
    *(Case(tokens) for tokens in (512, 2048, 8192, 32768, 131072)),
    *(replace(SHORT, batch=batch) for batch in (4, 16, 64)),
    *(replace(SHORT, q_heads=SHORT.kv_heads * group) for group in (1, 2, 8, 16)),
    *(replace(SHORT, head_dim=head_dim) for head_dim in (64, 256)),
    *(Case(tokens, q_heads=SHORT.group, kv_heads=1) for tokens in (2048, 32768)),
]
_PAPER = [Case(tokens, batch, 28, 4) for tokens in (2048, 8192, 32768) for batch in (1, 4)]
_MODEL_SHAPES = [
    Case(q_heads=q_heads, kv_heads=kv_heads, head_dim=head_dim, query_tokens=query_tokens)
    for query_tokens in (1, 4)
    for q_heads, kv_heads, head_dim in ((32, 8, 128), (64, 8, 128), (32, 2, 128), (24, 4, 256))
]
_LATENCY = [
    replace(case, tokens=tokens) for tokens in (2048, 8192, 32768) for case in _MODEL_SHAPES
]

SUITES = {
    "headline": Suite(
        [Case()], rounds=5, round_ms=100, rotate_mib=256, rates=((4, 4), (3, 1), (2.5, 0.5))
    ),
    "shapes": Suite(_MODEL_SHAPES, rounds=3, round_ms=30, rotate_mib=128),
    "latency": Suite(_LATENCY, rounds=3, round_ms=10, rotate_mib=128),
    "sweep": Suite(_SWEEP, rounds=3, round_ms=30, rotate_mib=128),
    "paper": Suite(_PAPER, rounds=5, round_ms=50, rotate_mib=128),
    "tune": Suite([Case()], rounds=7, round_ms=50, rotate_mib=128),
    "calls": Suite([Case()], rounds=5, round_ms=100, rotate_mib=128),
}


def scale_batch(case: Case, dense_mib: int) -> Case:
    """The case with the smallest batch whose 16-bit cache has at least `dense_mib` MiB."""
    sequence_bytes = replace(case, batch=1).count_cache_bytes(16)
    return replace(case, batch=math.ceil((dense_mib << 20) / sequence_bytes))


# A GPU needs a larger cache than a CPU before memory bandwidth, not latency, bounds a call.
_GPU_SUITES = SUITES | {
    "headline": Suite(
        [scale_batch(Case(), mib) for mib in (256, 1024)], rounds=5, round_ms=50, rotate_mib=256
    ),
    "shapes": replace(SUITES["shapes"], cases=[scale_batch(c, 256) for c in _MODEL_SHAPES]),
    "tune": replace(SUITES["tune"], cases=[scale_batch(Case(), 256)]),
}


def get_suite(name: str, device: str) -> Suite:
    return (SUITES if device == "cpu" else _GPU_SUITES)[name]


def vary_cases(cases: Sequence[Case], axes: Mapping[str, Sequence[int]]) -> list[Case]:
    """Each case with every combination of the given sizes in place of its own."""
    varied = dict.fromkeys(
        replace(case, **dict(zip(axes, sizes, strict=True)))
        for case in cases
        for sizes in itertools.product(*axes.values())
    )
    for case in varied:
        checks.require_head_multiple(case.q_heads, case.kv_heads)
        checks.require_integer("tokens", case.tokens, 1, _core.MAX_TOKENS)
        checks.require_integer("batch", case.batch, 1, _core.MAX_ROWS)
        checks.require_integer("query_tokens", case.query_tokens, 1, case.tokens)
    return list(varied)
