"""Attention in float64, and the validation of a candidate's result."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ... import Cache
from ..._support.softmax import compute_softmax

Floats = NDArray[np.float64]


class ValidationResult(NamedTuple):
    #: |result - exact| / |exact|, where the result is attention.
    error: float | None = None
    #: Why the result is wrong, if it is.
    failure: str | None = None
    #: As `Inputs.compute_rms_error` gives it.
    rms_error: float | None = None


def _group_by_head(x: NDArray[Any], kv_heads: int) -> Floats:
    """[steps, batch, q_heads, q_tokens, dim] as [kv_heads, queries, group, dim].

    The queries are in the order of [steps, batch, q_tokens].
    """
    grouped = x.swapaxes(2, 3).reshape(-1, kv_heads, x.shape[2] // kv_heads, x.shape[4])
    return grouped.swapaxes(0, 1).astype(np.float64, order="C")


def _restore_layout(x: Floats, shape: tuple[int, ...]) -> Floats:
    """The inverse of `_group_by_head`, for an array that had this shape."""
    steps, batch, q_heads, query_tokens, dim = shape
    return x.swapaxes(0, 1).reshape(steps, batch, query_tokens, q_heads, dim).swapaxes(2, 3)


def _multiply_matrix(rows: Floats, matrix: NDArray[Any]) -> Floats:
    """One matrix product, where `@` would make one for each leading index."""
    return np.tensordot(rows, matrix.astype(np.float64), 1)


def _compute_causal_softmax(logits: Floats, query_tokens: int) -> Floats:
    """Masks [..., queries, group, tokens] logits in place, for causal runs of `query_tokens`."""
    for index in range(query_tokens - 1):
        logits[..., index::query_tokens, :, index + 1 - query_tokens :] = -np.inf
    return compute_softmax(logits)


def compute_exact_attention(
    queries: NDArray[Any], keys: NDArray[Any], values: NDArray[Any], causal: bool = True
) -> Floats:
    """The arguments are those of an Inputs, and the result has the queries' shape."""
    scaled = _group_by_head(queries, len(keys)) / np.sqrt(keys.shape[2])
    heads = [
        _multiply_matrix(
            _compute_causal_softmax(_multiply_matrix(q, k.T), queries.shape[3] if causal else 1), v
        )
        for q, k, v in zip(scaled, keys, values, strict=True)
    ]
    return _restore_layout(np.stack(heads), queries.shape)


def compute_attention_at_depths(
    cache: Cache, queries: NDArray[Any], key_depths: NDArray[Any], value_depths: NDArray[Any]
) -> Floats:
    """Attention over a cache of one sequence, with each prefix as `dequantize` returns it.

    Key depths are [steps * batch * q_tokens, kv_heads, pages or 1, dim], and value depths
    [steps * batch * q_tokens, kv_heads, tokens]. The result has the queries' shape.
    """

    def dequantize_depths(
        side: int, depths: NDArray[Any]
    ) -> Iterator[tuple[int, NDArray[Any], Any]]:
        for depth in np.unique(depths).tolist():
            for head, vectors in enumerate(cache.dequantize(depth)[side][0]):
                yield head, depths[:, head, None] == depth, vectors

    scaled = _group_by_head(queries, cache.kv_heads) / np.sqrt(cache.head_dim)
    basis = cache.profile.key_basis.astype(np.float64)
    inverse, projected = np.linalg.inv(basis), scaled @ basis[:, None]
    page_count, token_count = key_depths.shape[2], value_depths.shape[2]
    page_tokens = cache.page_tokens if page_count > 1 else token_count
    logits = np.zeros((*scaled.shape[:3], token_count))
    for head, channels, keys in dequantize_depths(0, key_depths):
        for page in np.flatnonzero(channels.any(axis=(0, 1, 3))):
            tokens = slice(page * page_tokens, (page + 1) * page_tokens)
            # A channel is a column of the basis, so this part of the query sees no other.
            part = _multiply_matrix(projected[head] * channels[:, :, page], inverse[head])
            logits[head, ..., tokens] += _multiply_matrix(part, keys[tokens].T)
    weights, out = _compute_causal_softmax(logits, queries.shape[3]), np.zeros(scaled.shape)
    for head, selected, values in dequantize_depths(1, value_depths):
        used = selected.any(axis=(0, 1))
        out[head] += _multiply_matrix(weights[head][..., used] * selected[..., used], values[used])
    return _restore_layout(out, queries.shape)


def compute_relative_error(result: ArrayLike, expected: NDArray[Any]) -> float:
    """Relative to the size of `expected`."""
    difference = np.reshape(result, expected.shape) - expected
    return float(np.linalg.norm(difference) / np.linalg.norm(expected))


def _check_error_limit(
    error: float | None, actual: float, allowed: float, reference: str
) -> ValidationResult:
    failure = f"{actual:.2%} from {reference}, where {allowed:.2%} is allowed"
    return ValidationResult(error, None if actual <= allowed else failure)  # NaN is wrong too.


def validate_readkv_output(
    results: Sequence[ArrayLike], at_depths: Floats, exact: Floats
) -> ValidationResult:
    """Checks results against the arithmetic rule of docs/method.md."""
    result = np.array(results)
    size = np.linalg.norm(exact)
    allowed = (
        compute_relative_error(at_depths, exact) / 3 + float(np.linalg.norm(at_depths) / size) / 256
    )
    actual = float(np.linalg.norm(result - at_depths) / size)
    return _check_error_limit(
        compute_relative_error(result, exact), actual, allowed, "float64 at the depths read"
    )


def validate_codes(cache: Cache, keys: NDArray[Any], values: NDArray[Any]) -> ValidationResult:
    """Checks the last tokens of the first sequence, within about four times the code's error."""
    sides = zip(cache.dequantize(), (keys, values), cache.stored_bits, strict=True)
    for dequantized, appended, bits in sides:
        actual, allowed = (
            compute_relative_error(dequantized[0, :, -appended.shape[1] :], appended),
            min(2.0 ** (3 - bits), 0.9),
        )
        if not actual <= allowed:
            return _check_error_limit(None, actual, allowed, "the tokens appended")
    return ValidationResult()


def validate_baseline_output(
    results: Sequence[ArrayLike], exact: Floats, stored_bits: float
) -> ValidationResult:
    """Allows a few times the error that rounding to `stored_bits` usually causes."""
    allowed = 0.6 if stored_bits < 8 else 0.2 if stored_bits < 16 else 0.05
    error = compute_relative_error(np.array(results), exact)
    return _check_error_limit(error, error, allowed, "exact attention")
