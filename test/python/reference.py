"""ReadKV in float64 NumPy, written from the method alone. It imports nothing from the product.

A code is always the whole path to depth 8, first bit highest. Storing fewer bits only limits the
depths at which it is read.
"""

import functools
import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

MAX_DEPTH = 8


def _compute_mass(low, high):
    if high <= 0:  # erfc is precise in the upper tail only.
        return _compute_mass(-high, -low)
    return (math.erfc(low / math.sqrt(2)) - math.erfc(high / math.sqrt(2))) / 2


def _compute_centroid(low, high):
    density = math.exp(-low * low / 2) - math.exp(-high * high / 2)
    return density / math.sqrt(2 * math.pi) / _compute_mass(low, high)


def _find_threshold(low, high):
    point = _compute_centroid(low, high)
    for _ in range(150):
        point = (_compute_centroid(low, point) + _compute_centroid(point, high)) / 2
    return point


def _build_lloyd_tree():
    edges = [[-math.inf, math.inf]]
    for _ in range(MAX_DEPTH):
        thresholds = [_find_threshold(*cell) for cell in itertools.pairwise(edges[-1])]
        edges.append(sorted(edges[-1] + thresholds))
    centroids = [
        np.array([_compute_centroid(*cell) for cell in itertools.pairwise(e)]) for e in edges
    ]
    masses = [np.array([_compute_mass(*cell) for cell in itertools.pairwise(e)]) for e in edges]
    distortion = [1 - mass @ np.square(c) for mass, c in zip(masses, centroids, strict=True)]
    return [np.array(e) for e in edges], centroids, np.array(distortion)


@dataclass(frozen=True, eq=False)
class Code:
    name: str
    #: The bits of one refinement. A reader's depths are multiples of this.
    digit_bits: int
    #: By depth t: the 2^t + 1 cell edges, the 2^t dequantized values, and the distortion D(t).
    edges: list[np.ndarray]
    centroids: list[np.ndarray]
    distortion: np.ndarray

    def __str__(self):
        return self.name

    @functools.cached_property
    def gains(self):
        """The drop in distortion from each digit."""
        return -np.diff(self.distortion[:: self.digit_bits])

    @functools.cached_property
    def _prefix_values(self):
        return np.array([np.repeat(c, 2**MAX_DEPTH // len(c)) for c in self.centroids])

    def encode(self, z):
        return np.searchsorted(self.edges[MAX_DEPTH][1:-1], z, side="right").astype(np.uint8)

    def dequantize(self, codes, depths):
        """The values of the first `depths` bits. The arguments broadcast."""
        return self._prefix_values[depths, codes]

    def choose_depths(self, weights, budget, max_depth=MAX_DEPTH, min_depth=0):
        """Spends `budget` bits on `min_depth` each, then on the digits of largest positive gain.

        Ties go to the lower index. `max_depth` may differ by item.
        """
        bits, count = self.digit_bits, len(weights)
        digit_gains = self.gains[min_depth // bits : np.max(max_depth) // bits]
        is_stored = min_depth + bits * np.arange(len(digit_gains)) < np.reshape(max_depth, (-1, 1))
        gains = (np.outer(np.asarray(weights, np.float64), digit_gains) * is_stored).ravel()
        taken = np.argsort(-gains, kind="stable")[: max(budget - min_depth * count, 0) // bits]
        items = taken[gains[taken] > 0] // max(len(digit_gains), 1)
        return min_depth + bits * np.bincount(items, minlength=count)

    def compute_objective(self, weights, depths):
        return weights @ self.distortion[depths]


def _build_uniform_code():
    edges = [np.linspace(-1, 1, 2**depth + 1) for depth in range(MAX_DEPTH + 1)]
    centroids = [(e[:-1] + e[1:]) / 2 for e in edges]
    centroids[2] *= 0.875
    # No reader stops at an odd depth, so the method gives no distortion there.
    distortion = np.full(MAX_DEPTH + 1, np.nan)
    distortion[::2] = 1, 0.137, 0.0093, 0.00058, 0.000036
    return Code("uniform", 2, edges, centroids, distortion)


UNIFORM, LLOYD = _build_uniform_code(), Code("lloyd", 1, *_build_lloyd_tree())
CODES = {code.name: code for code in (UNIFORM, LLOYD)}


def get_compact_key_depths(dim):
    return np.repeat([8, 6, 4], [dim // 8, dim // 2 - dim // 8, dim // 2])


def assign_splits(positions, page_tokens, split_tokens):
    """The split of each of a span's consecutive token positions, for split budgets."""
    pages = positions // page_tokens - positions[0] // page_tokens
    return pages % math.ceil((pages[-1] + 1) / (split_tokens // page_tokens))


def round_to_bfloat16(x):
    """To nearest, ties to even, as float32."""
    bits = np.array(x, np.float32).view(np.uint32)
    return ((bits + np.uint32(0x7FFF) + (bits >> 16 & 1)) & np.uint32(0xFFFF0000)).view(np.float32)


def to_basis(x, mean, basis):
    """B^-1 (x - m) for [batch, heads, tokens, dim] vectors."""
    inverse = np.linalg.inv(basis.astype(np.float64))
    return (x.astype(np.float64) - mean[:, None]) @ inverse.swapaxes(-1, -2)


@dataclass(frozen=True)
class StoredCodes:
    """Stored keys or values."""

    codes: np.ndarray  # [batch, heads, tokens, dim]
    scales: np.ndarray  # [batch, heads, tokens]
    mean: np.ndarray  # [heads, dim]
    basis: np.ndarray  # [heads, dim, dim]
    code: Code

    @classmethod
    def from_vectors(cls, x, mean, basis, scales, code):
        z = to_basis(x, mean, basis) / np.where(scales > 0, scales, 1)[..., None]
        return cls(code.encode(z), scales, mean.astype(np.float64), basis.astype(np.float64), code)

    def select_sequences(self, indices):
        return replace(self, codes=self.codes[indices], scales=self.scales[indices])

    def dequantize_tokens(self, sequence, head, tokens, depths):
        """m + s B z^ for a slice of tokens. `depths` broadcasts to [tokens, dim]."""
        z = self.code.dequantize(self.codes[sequence, head, tokens], depths)
        z = z * self.scales[sequence, head, tokens, None]
        return self.mean[head] + z @ self.basis[head].T

    def dequantize_all(self, depth):
        z = self.code.dequantize(self.codes, depth) * self.scales[..., None]
        return self.mean[:, None] + z @ self.basis.swapaxes(-1, -2)


def compute_key_weights(queries, basis):
    """For one KV head's [group, dim] queries."""
    return np.square(queries @ basis).sum(axis=0)


def compute_value_weights(probabilities, scales):
    return np.square(scales) * np.square(probabilities).sum(axis=0)


def compute_softmax(queries, keys, scale=None, softcap=None, sinks=None, bias=0):
    """The [group, tokens] probabilities and each head's log-sum-exp. A bias of -inf hides."""
    logits = queries @ keys.T * (keys.shape[1] ** -0.5 if scale is None else scale)
    if softcap is not None:
        logits = softcap * np.tanh(logits / softcap)
    logits = logits + bias
    all_logits = logits if sinks is None else np.column_stack([logits, sinks])
    maximum = all_logits.max(axis=1, keepdims=True, initial=-1e300)
    sum_exp = np.exp(all_logits - maximum).sum(axis=1, keepdims=True)
    with np.errstate(divide="ignore"):
        return np.exp(logits - maximum) / np.maximum(sum_exp, 1), (maximum + np.log(sum_exp))[:, 0]


def get_visible_span(length, queries, index, window=None, causal=True):
    """The tokens that query `index` sees, of the `queries` that end a sequence of `length`."""
    after = length - queries + index + 1
    return slice(
        0 if window is None else max(after - window, 0), max(after, 0) if causal else length
    )


def apply_rope(x, cos, sin, interleaved=False):
    """Rotates pairs of the first channels of [batch, heads, tokens, dim] by [batch, tokens, r]."""
    r = cos.shape[-1]
    firsts, seconds = (
        (slice(0, r, 2), slice(1, r, 2)) if interleaved else (slice(r // 2), slice(r // 2, r))
    )
    x, cos, sin = x.astype(np.float64), cos[:, None], sin[:, None]
    out = x.copy()
    out[..., firsts] = x[..., firsts] * cos[..., firsts] - x[..., seconds] * sin[..., firsts]
    out[..., seconds] = x[..., seconds] * cos[..., seconds] + x[..., firsts] * sin[..., seconds]
    return out
