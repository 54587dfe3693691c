"""One query over one cache, and the depths that it chooses."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..._cache.cache import Cache
from ..._options.geometry import Geometry
from ..._options.reader import ReadBits
from ..._profile.profile import Profile
from ..bench.capture import Capture
from ..bench.inputs import LOGIT_DEVIATION

_CHUNK_TOKENS = 4096


@dataclass(frozen=True)
class Depths:
    keys: NDArray[np.int8]  # [kv_heads, dim]; with a tolerance, those of the first pass
    page_keys: NDArray[np.int8]  # [kv_heads, pages, dim]
    values: NDArray[np.int8]  # [kv_heads, tokens]
    page_tokens: int
    #: The requested key and value rates, or with a tolerance the mean bits read.
    rates: tuple[float, float]
    tolerance: float | None
    profile: Profile
    source: str


@dataclass(frozen=True)
class Query:
    cache: Cache
    q: NDArray[Any]  # [1, q_heads, 1, dim]
    source: str

    @classmethod
    def generate_random(cls, geometry: Geometry, q_heads: int, tokens: int) -> Self:
        rng, cache = np.random.default_rng(0), _create_cache(geometry, None)
        for start in range(0, tokens, _CHUNK_TOKENS):
            leading_shape = (1, geometry.kv_heads, min(tokens - start, _CHUNK_TOKENS))
            k = rng.standard_normal((*leading_shape, geometry.key_dim), np.float32)
            cache.append(k, rng.standard_normal((*leading_shape, geometry.value_dim), np.float32))
        q = LOGIT_DEVIATION * rng.standard_normal((1, q_heads, 1, geometry.key_dim), np.float32)
        return cls(cache, q, "a random query")

    @classmethod
    def from_capture(cls, geometry: Geometry, capture: Capture, tokens: int) -> Self:
        inputs = capture.create_inputs(replace(capture.case, tokens=tokens))
        cache = _create_cache(geometry, inputs.profile)
        cache.append(inputs.keys[None], inputs.values[None])
        return cls(cache, inputs.queries[-1], f"the last query of {capture}")

    def choose_depths(
        self, read_bits: ReadBits, reader: str, budget: str, tolerance: float | None = None
    ) -> Depths:
        _, info = self.cache.attend(
            self.q, read_bits, tolerance=tolerance, reader=reader, budget=budget, return_info=True
        )
        key_bits, value_bits = info.read_bits or info.bits_read[0, 0].mean(axis=0).tolist()
        return Depths(
            info.key_depths[0, 0],
            info.page_key_depths[0, 0],
            info.value_depths[0, 0],
            self.cache.page_tokens,
            (key_bits, value_bits),
            tolerance,
            self.cache.profile,
            self.source,
        )


def _create_cache(geometry: Geometry, profile: Profile | None) -> Cache:
    return Cache(
        geometry.kv_heads,
        geometry.key_dim,
        stored_bits=geometry.stored_bits,
        profile=profile,
        value_dim=geometry.value_dim,
        code=geometry.code,
    )
