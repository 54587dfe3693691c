"""Chooses the means and bases of a profile."""

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._support import checks

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]

# runtime/profile/Whitening.cpp has the same estimators and constants for automatic profiles.

# After this many tokens, "auto" weights a channel's own variance and the head's average equally.
_PRIOR_TOKENS = 16
# The minimum variance of a channel, as a fraction of its head's average. A channel that was
# constant in calibration may vary later, and must not then dominate a token's scale.
_AUTO_FLOOR = 1 / 16
# The paper has no floor. This one only keeps the basis invertible.
_PAPER_FLOOR = 1e-6
# Shrinkage of the key and query covariances toward the identity, so that they generalize.
_SHRINKAGE = 0.05
# The first token counts as a sink if its logit exceeds the mean key's by this much, on average.
_SINK_LOGIT = 1.0
# By stored bits: the maximum weight of a key channel, relative to the geometric mean. A larger
# weight would need more bits than are stored.
_WEIGHT_CAPS = {4: 8, 5: 16, 6: 32, 7: 128, 8: 500}
# Clipping a high-weight channel corrupts a logit, so almost all magnitudes must be below this.
_MAX_MAGNITUDE, _MAGNITUDE_QUANTILE = 3.5, 0.9995
# Widening a channel lowers the token scales, which undoes part of the widening.
_HEADROOM_ROUNDS = 4
# A larger factor adds more error to the other tokens than it removes from the sink.
_SINK_STRETCH = 2
# A variance under this fraction of the largest is ignored, or raised to keep the basis invertible.
_NEGLIGIBLE = 1e-8


def compute_rotations(heads: int, key_dim: int, value_dim: int, seed: int) -> tuple[Floats, Floats]:
    """U^T of each head for keys and for values. U flips random signs and mixes the channels."""
    keys, values = (np.empty((heads, dim, dim), np.float32) for dim in (key_dim, value_dim))
    _core.compute_rotation(checks.require_integer("seed", seed, 0, 2**64 - 1), keys, values)
    return keys, values


def _compute_mixing_matrix(dim: int) -> Floats:
    """Hadamard's or Hartley's matrix: a rotation without its signs, whose first column has them."""
    rotation = compute_rotations(1, dim, 1, seed=0)[0][0]
    matrix: Floats = rotation * np.sign(rotation[:, :1])
    return matrix


def calibrate(
    vectors: Floats,
    method: str,
    rotation: Floats,
    queries: Floats | None = None,
    stored_bits: int = 8,
) -> tuple[Floats, Floats]:
    """The mean and basis for [batch, heads, tokens, dim] vectors. Only keys have `queries`."""
    if method == "auto" and queries is not None:
        return _fit_to_queries(vectors, queries, _WEIGHT_CAPS.get(stored_bits, 1))
    batch, heads, tokens, dim = vectors.shape
    mean = vectors.mean(axis=(0, 2), dtype=np.float64).astype(np.float32)
    variance = np.zeros((heads, dim))
    for sequence in vectors:  # A head at a time, so that no large array is copied in float64.
        for head in range(heads):
            rotated = (sequence[head].astype(np.float64) - mean[head]) @ rotation[head]
            variance[head] += np.square(rotated).sum(axis=0) / (batch * tokens)

    variance[~variance.any(axis=1)] = 1
    average = variance.mean(axis=1, keepdims=True)
    if method == "paper":
        variance = np.maximum(variance, _PAPER_FLOOR * average)
    else:
        # Token scales carry the overall size, so only the channels' proportions are kept.
        sample_weight = batch * tokens / (batch * tokens + _PRIOR_TOKENS)
        variance = np.maximum(sample_weight * variance / average + 1 - sample_weight, _AUTO_FLOOR)
    return mean, (rotation * np.sqrt(variance)[:, None, :]).astype(np.float32)


def sort_by_importance(key_basis: Floats, queries: Floats) -> Floats:
    """Orders each head's channels by their mean weight for the queries, in descending order."""
    heads, dim, _ = key_basis.shape
    weights = [
        np.square(group.reshape(-1, dim).astype(np.float64) @ basis).mean(axis=0)
        for group, basis in zip(np.split(queries, heads, axis=1), key_basis, strict=True)
    ]
    order = np.argsort(np.negative(weights), kind="stable")
    return np.take_along_axis(key_basis, order[:, None, :], axis=2)


def stretch_toward_sink(value_basis: Floats, value_mean: Floats, values: Floats) -> Floats:
    """Lengthens the basis toward the first token's value, which lowers that token's scale.

    An attention sink has so large a weight that its error dominates where values store only 4 bits.
    """
    offsets = values[:, :, 0].mean(axis=0, dtype=np.float64) - value_mean
    axes = np.linalg.solve(value_basis, offsets[..., None])
    axes /= np.maximum(np.linalg.norm(axes, axis=1, keepdims=True), np.finfo(np.float64).tiny)
    stretched = value_basis + (_SINK_STRETCH - 1) * value_basis @ axes @ axes.swapaxes(1, 2)
    return np.asarray(stretched, np.float32)


def _fit_to_queries(keys: Floats, queries: Floats, weight_cap: float) -> tuple[Floats, Floats]:
    """The key mean and basis that put most of a logit's variance into few channels."""
    _, heads, _, dim = keys.shape
    groups = np.split(queries, heads, axis=1)
    means, bases = zip(
        *(
            _fit_head(keys[:, head], groups[head].reshape(-1, dim), weight_cap)
            for head in range(heads)
        ),
        strict=True,
    )
    return np.array(means, np.float32), np.array(bases, np.float32)


def _fit_head(keys: Floats, queries: Floats, weight_cap: float) -> tuple[Doubles, Doubles]:
    """For [batch, tokens, dim] keys and [count, dim] queries."""
    dim = keys.shape[-1]
    # A key's error grows with its distance from the mean. So a sink, whose logit scales the whole
    # output and which hardly depends on the text, is almost exact if it is the mean.
    first, mean = (x.mean(axis=(0, 1), dtype=np.float64) for x in (keys[:, :1], keys))
    if queries.mean(axis=0, dtype=np.float64) @ (first - mean) > _SINK_LOGIT * np.sqrt(dim):
        keys, mean = keys[:, 1:], first
    query_root = _compute_moment_root(queries.astype(np.float64))
    return mean, _fit_basis(keys.reshape(-1, dim) - mean, query_root, weight_cap)


def _fit_basis(offsets: Doubles, query_root: Doubles, weight_cap: float) -> Doubles:
    # Whiten the keys, and then rotate to the queries' principal axes, in descending order.
    key_root = _compute_moment_root(offsets)
    axes, deviations, _ = np.linalg.svd(key_root.T @ query_root)
    basis = key_root @ axes @ _mix_largest_channels(deviations, weight_cap)
    basis *= _compute_headroom(offsets @ np.linalg.inv(basis).T)
    # Token scales carry the overall size.
    normalized: Doubles = basis / np.sqrt(np.square(basis).sum() / len(basis))
    return normalized


def _compute_moment_root(vectors: Doubles) -> Doubles:
    """A well-conditioned R, where R R^T estimates the second moment of [count, dim] vectors."""
    count, dim = vectors.shape
    mean = vectors.mean(axis=0)
    centered = vectors - mean
    covariance = centered.T @ centered / count
    # The median, because a few channels may be far larger than the rest, and many may be constant.
    variances = np.diag(covariance)
    varying = variances[variances > _NEGLIGIBLE * variances.max()]
    typical = np.median(varying) if varying.size else mean @ mean / dim or 1
    shrinkage = max(_SHRINKAGE, dim / (dim + count))
    moment = (1 - shrinkage) * covariance + shrinkage * typical * np.eye(dim) + np.outer(mean, mean)
    eigenvalues, axes = np.linalg.eigh(moment)
    root: Doubles = axes * np.sqrt(np.maximum(eigenvalues, _NEGLIGIBLE * eigenvalues.max()))
    return root


def _mix_largest_channels(deviations: Doubles, weight_cap: float) -> Doubles:
    """Mixes just enough of the first channels to keep their weights under the cap.

    `deviations` are the roots of the weights, in descending order. Channels keep a variance of 1.
    """
    dim = len(deviations)
    deviations = np.maximum(deviations, _NEGLIGIBLE * deviations[0])
    shared_weights = np.square(np.cumsum(deviations) / np.arange(1, dim + 1))
    typical = np.exp(2 * np.log(deviations).mean())
    count = min(int((shared_weights > weight_cap * typical).sum()) + 1, dim)
    mixing = np.eye(dim)
    mixing[:count, :count] = _compute_mixing_matrix(count)
    # Stretching each channel by the root of its deviation first gives the least total weight.
    shared: Doubles = mixing * np.sqrt(deviations @ np.square(mixing) / deviations[:, None])
    return shared


def _compute_headroom(coordinates: Doubles) -> Doubles:
    """The factor by which to widen each channel, given [tokens, dim] coordinates."""
    factors = np.ones(coordinates.shape[1])
    for _ in range(_HEADROOM_ROUNDS):
        sizes = np.abs(coordinates) / factors
        scales = np.sqrt(np.square(sizes).mean(axis=1, keepdims=True))
        magnitudes = np.quantile(sizes / np.where(scales, scales, 1), _MAGNITUDE_QUANTILE, axis=0)
        factors *= np.maximum(magnitudes / _MAX_MAGNITUDE, 1)
    return factors
