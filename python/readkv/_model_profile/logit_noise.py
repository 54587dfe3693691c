"""Estimates the error of a layer's logits when few key bits are read."""

from typing import Any

import numpy as np

from .._profile.profile import Profile
from .._support.arrays import to_numpy
from .model_profile import NOISE_BITS

# From 4 bits up, the squared error of either code at depth t is near this times 4^-t.
_DISTORTION_FACTOR = 2.5


def estimate_logit_noise(profile: Profile, keys: Any, queries: Any, scale: float | None) -> float:
    """The deviation of a logit's error at NOISE_BITS key bits, for the worst KV head.

    `keys` and `queries` are [batch, heads, tokens, dim]. The best depths leave every channel with
    the error of one whose weight is the geometric mean.
    """
    heads, dim = profile.key_mean.shape
    keys, groups = to_numpy(keys, "keys"), np.split(to_numpy(queries, "queries"), heads, axis=1)
    variances = []
    for head, basis in enumerate(profile.key_basis.astype(np.float64)):
        offsets = keys[:, head].astype(np.float64) - profile.key_mean[head]
        squared_scale = np.square(offsets @ np.linalg.inv(basis).T).mean()
        weights = np.square(groups[head] @ basis).mean(axis=1)  # A group shares its depths.
        with np.errstate(divide="ignore"):  # The queries of a pruned head are zero.
            typical_weight = np.exp(np.log(weights).mean(axis=-1)).mean()
        variances.append(dim * squared_scale * typical_weight)
    deviation = np.sqrt(np.max(variances) * _DISTORTION_FACTOR / 4**NOISE_BITS)
    return float(deviation * (dim**-0.5 if scale is None else abs(scale)))
