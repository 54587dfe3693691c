"""The values of the prefixes of stored codes, as the compiled kernels dequantize them."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._cache.cache import Cache
from .._options.geometry import get_max_depths
from .._profile.calibration import Doubles
from .._profile.profile import Profile
from .._support.arrays import to_numpy

# A grid on which the sum for D(t) is accurate to five digits.
_GRID_SHAPE, _GRID_LIMIT = (1, 1, 4096, 64), 7
#: The magnitude that a 1-bit prefix dequantizes to, in units of the token scale.
ONE_BIT_MAGNITUDE = {"uniform": 0.5, "lloyd": math.sqrt(2 / math.pi)}


def dequantize_prefixes(cache: Cache) -> tuple[Doubles, Doubles]:
    """Keys and values at each depth from 0, as [depths, batch, kv_heads, tokens, dim]."""
    depths = range(max(get_max_depths(cache.stored_bits)) + 1)
    keys, values = zip(*map(cache.dequantize, depths), strict=True)
    return _stack_arrays(keys), _stack_arrays(values)


def _stack_arrays(arrays: tuple[Any, ...]) -> Doubles:
    return np.stack([to_numpy(array, "cache") for array in arrays], dtype=np.float64)


def select_depths(prefixes: Doubles, depths: NDArray[Any]) -> Doubles:
    """Takes each scalar from the first axis of `prefixes`. `depths` broadcasts to the others."""
    return np.take_along_axis(prefixes, depths[None].astype(np.intp), axis=0).squeeze(0)


def transform_to_basis(vectors: NDArray[Any], mean: NDArray[Any], basis: NDArray[Any]) -> Doubles:
    """B^-1 (x - m), for [..., kv_heads, tokens, dim] vectors."""
    inverse = np.linalg.inv(basis.astype(np.float64))
    coordinates: Doubles = (vectors - mean[:, None]) @ inverse.swapaxes(1, 2)
    return coordinates


@functools.cache
def measure_distortions(code: str) -> Doubles:
    """D(t): the mean squared error of a standard normal scalar at each depth.

    The uniform code's depends on its token scales, and is defined on vectors of 64 channels.
    """
    dim, count = _GRID_SHAPE[3], math.prod(_GRID_SHAPE)
    if code == "lloyd":
        samples = np.linspace(-_GRID_LIMIT, _GRID_LIMIT, count, dtype=np.float32)
        weights = np.exp(-np.square(samples) / 2)
    else:
        samples, weights = np.random.default_rng(0).standard_normal(count, np.float32), None
    mean, basis = np.zeros((1, dim)), np.eye(dim)[None]
    profile = Profile(mean, basis, mean, basis, token_scales=code == "uniform")
    cache = Cache(1, dim, profile=profile, code=code)
    cache.append(samples.reshape(_GRID_SHAPE), samples.reshape(_GRID_SHAPE))
    errors = np.square(dequantize_prefixes(cache)[0].reshape(-1, count) - samples)
    means: Doubles = np.average(errors, axis=1, weights=weights)
    return means
