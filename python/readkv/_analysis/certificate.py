"""The paper's bound on the error of one attention call (its Theorem 3)."""

from typing import Any, NamedTuple

import numpy as np

from .._cache.cache import Cache
from .._options.geometry import StoredBits
from .._options.reader import ReadBits
from .._profile.calibration import Doubles
from .._profile.profile import Profile, require_finite
from .._support import checks
from .._support.softmax import compute_softmax
from .prefixes import (
    ONE_BIT_MAGNITUDE,
    dequantize_prefixes,
    measure_distortions,
    select_depths,
    transform_to_basis,
)


class Certificate(NamedTuple):
    """Each field is [batch, q_tokens], and covers all of a query's heads."""

    #: The squared distance from exact attention to attention at the depths read, in float64.
    error: Doubles
    #: What the reader's two allocations minimize.
    key_objective: Doubles
    value_objective: Doubles
    #: The worst-case ratio of the actual error to each objective.
    key_factor: Doubles
    value_factor: Doubles

    @property
    def bound(self) -> Doubles:
        """`error` never exceeds this."""
        return self.key_factor * self.key_objective + self.value_factor * self.value_objective


def certify(
    q: Any,
    k: Any,
    v: Any,
    read_bits: ReadBits = None,
    stored_bits: StoredBits = 8,
    profile: Profile | None = None,
    *,
    tolerance: float | None = None,
    scale: float | None = None,
    reader: str = "adaptive",
    budget: str = "split",
    code: str | None = None,
) -> Certificate:
    """Stores `k` and `v`, attends causally with `q` on the CPU, and bounds the error.

    The arguments are those of Cache and its attend. The bound needs the exact keys and values, so
    it is for offline analysis of a model.
    """
    k = require_finite("k", k, "batch", "kv_heads", "tokens", "dim")
    batch, kv_heads, tokens, dim = k.shape
    v = require_finite("v", v, batch, kv_heads, tokens, "dim")
    q = require_finite("q", q, batch, "q_heads", "tokens", dim)
    count = checks.require_integer("the tokens of q", q.shape[2], 1, tokens)
    cache = Cache(kv_heads, dim, batch, stored_bits, profile, value_dim=v.shape[3], code=code)
    cache.append(k, v)
    _, info = cache.attend(
        q,
        read_bits,
        tolerance=tolerance,
        scale=scale,
        reader=reader,
        budget=budget,
        return_info=True,
    )

    # In the keys' basis, a logit is a sum over the channels that the depths refer to.
    profile = cache.profile
    key_frame = profile.key_mean, profile.key_basis
    key_prefixes, value_prefixes = dequantize_prefixes(cache)
    keys, key_prefixes = (
        transform_to_basis(k, *key_frame),
        transform_to_basis(key_prefixes, *key_frame),
    )
    grouped = q.astype(np.float64).reshape(batch, kv_heads, -1, count, dim)
    queries = grouped @ profile.key_basis[:, None] * (dim**-0.5 if scale is None else scale)
    key_scales = _recover_token_scales(key_prefixes[1], cache.code)
    value_scales = _recover_token_scales(
        transform_to_basis(value_prefixes[1], profile.value_mean, profile.value_basis), cache.code
    )
    distortions = measure_distortions(cache.code)
    page_key_depths, page_indices = info.page_key_depths, np.arange(tokens) // cache.page_tokens

    terms = np.zeros((len(Certificate._fields), batch, count, kv_heads))
    for sequence, query, head in np.ndindex(batch, count, kv_heads):
        visible = slice(tokens - count + query + 1)
        seen = sequence, head, visible
        key_depths = page_key_depths[sequence, query, head, page_indices[visible]]
        value_depths = info.value_depths[sequence, query, head, visible][:, None]
        terms[:, sequence, query, head] = _compute_head_terms(
            queries[sequence, head, :, query],
            _Vectors(
                keys[seen],
                select_depths(key_prefixes[:, *seen], key_depths),
                key_scales[seen] ** 2 * distortions[key_depths],
            ),
            _Vectors(
                v[seen].astype(np.float64),
                select_depths(value_prefixes[:, *seen], value_depths),
                value_scales[seen] ** 2 * distortions[value_depths],
            ),
        )
    return Certificate(*terms[:3].sum(axis=-1), *terms[3:].max(axis=-1))


class _Vectors(NamedTuple):
    """One KV head's [tokens, dim] keys or values."""

    exact: Doubles
    read: Doubles
    #: s^2 D(t), the reader's model of the squared residual of each key channel or of each value.
    expected: Doubles


def _compute_head_terms(queries: Doubles, keys: _Vectors, values: _Vectors) -> list[float]:
    """A Certificate's fields for one KV head and its [group, dim] queries."""
    exact, read = compute_softmax(queries @ keys.exact.T), compute_softmax(queries @ keys.read.T)
    key_objectives, key_factors = _compute_stage_terms(
        queries, (keys.exact - keys.read).T, keys.expected.T
    )
    value_objectives, value_factors = _compute_stage_terms(
        read, values.exact - values.read, values.expected
    )
    spread = np.linalg.norm(values.exact - values.exact.mean(axis=0), 2) ** 2
    return [
        np.square(exact @ values.exact - read @ values.read).sum(),
        key_objectives.sum(),
        value_objectives.sum(),
        spread / 2 * key_factors.max(),
        2 * value_factors.max(),
    ]


def _compute_stage_terms(
    weights: Doubles, residuals: Doubles, expected: Doubles
) -> tuple[Doubles, Doubles]:
    """For each row of `weights @ residuals`: its objective, and its factor kappa * gamma."""
    norms = np.linalg.norm(residuals, axis=1)
    # The largest eigenvalue of the normalized Gram matrix, without forming that matrix.
    kappa = max(np.linalg.norm(residuals / np.where(norms, norms, 1)[:, None], 2) ** 2, 1)
    objectives, energies = weights**2 @ expected.sum(axis=1), weights**2 @ norms**2
    with np.errstate(divide="ignore"):
        gamma = energies / np.where(energies, objectives, 1)
    return objectives, kappa * gamma


def _recover_token_scales(one_bit: Doubles, code: str) -> Doubles:
    """Recovers the token scales from the 1-bit prefixes, in the profile's basis."""
    scales: Doubles = np.abs(one_bit).mean(axis=-1, keepdims=True) / ONE_BIT_MAGNITUDE[code]
    return scales
