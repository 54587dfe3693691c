"""What every candidate of a case attends to: synthetic or captured activations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ... import Profile
from .cases import Case
from .reference import Floats, compute_exact_attention

LOGIT_DEVIATION = 2
#: The kernels' accuracy is specified over this many queries, so errors are taken over no fewer.
MIN_QUERY_COUNT = 64

Copy = TypeVar("Copy")
Query = TypeVar("Query")


@dataclass(frozen=True)
class Inputs:
    """All sequences hold equal tokens, each in its own memory, and differ in their query."""

    case: Case
    keys: NDArray[np.float32]  # [kv_heads, tokens, dim]
    values: NDArray[np.float32]
    queries: NDArray[np.float32]  # [steps, batch, q_heads, query_tokens, dim]
    exact: Floats  # Attention, in the shape of the queries
    profile: Profile | None = None

    def compute_rms_error(self, outputs: ArrayLike) -> float:
        """What a tolerance estimates: each head's error, relative to the RMS of its values."""
        errors = np.reshape(outputs, self.exact.shape) - self.exact
        by_head = errors.reshape(*errors.shape[:2], self.case.kv_heads, -1)
        mean_squares = np.array([np.square(head, dtype=float).mean() for head in self.values])
        ratios = np.square(by_head).mean((0, 1, 3)) / np.where(mean_squares, mean_squares, 1)
        return float(np.sqrt(ratios.mean()))


def schedule_calls(copies: Sequence[Copy], queries: Sequence[Query]) -> list[tuple[Copy, Query]]:
    """Whole cycles over the copies of a cache. The first calls have each query once, in order."""
    calls = len(copies) * math.ceil(len(queries) / len(copies))
    return [(copies[i % len(copies)], queries[i % len(queries)]) for i in range(calls)]


def _count_steps(case: Case) -> int:
    return math.ceil(MIN_QUERY_COUNT / (case.batch * case.query_tokens * case.q_heads))


def create_inputs(
    case: Case, k: Any, v: Any, queries: Any, profile: Profile | None = None
) -> Inputs:
    """Truncates the [n, q_heads, dim] queries to bfloat16, so that every dtype holds them."""
    bits = np.ascontiguousarray(queries, np.float32).view(np.uint32) & np.uint32(0xFFFF0000)
    shape = (-1, case.batch, case.query_tokens, case.q_heads, case.head_dim)
    q = np.ascontiguousarray(bits.view(np.float32).reshape(shape).swapaxes(2, 3))
    return Inputs(case, k, v, q, compute_exact_attention(q, k, v), profile)


def generate_inputs(case: Case) -> Inputs:
    rng = np.random.default_rng(0)
    k, v = rng.standard_normal((2, case.kv_heads, case.tokens, case.head_dim), np.float32)
    shape = (_count_steps(case) * case.batch * case.query_tokens, case.q_heads, case.head_dim)
    return create_inputs(case, k, v, rng.normal(0, LOGIT_DEVIATION, shape))
