"""Key depths from calibration alone: the control for the benefit of using the current query."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedModel

from ..._analysis.prefixes import (
    dequantize_prefixes,
    measure_distortions,
    select_depths,
    transform_to_basis,
)
from ..._cache.cache import Cache
from ..._model_profile.model_profile import ModelProfile
from ..._options.reader import RatePair
from ..._profile.profile import Profile
from ...transformers import DenseStore, Logits
from .documents import Document
from .session import Session, StoreProxy, create_simulated_cache


def measure_key_weights(
    model: PreTrainedModel, profile: ModelProfile, documents: Iterable[Document]
) -> list[list[list[float]]]:
    """Each layer's [kv_heads, dim] key weights, averaged over the documents' queries."""
    weights: list[list[torch.Tensor]] = [[] for _ in profile.layers]

    class KeyWeightStore(DenseStore):
        def __init__(self, layer: int, keys: torch.Tensor, values: torch.Tensor) -> None:
            super().__init__(keys, values)
            self._layer = layer

        def attend(self, queries: torch.Tensor, logits: Logits, full: bool) -> torch.Tensor:
            basis = torch.tensor(profile[self._layer].key_basis)
            by_head = queries.float().cpu().reshape(len(basis), -1, queries.shape[3])
            weights[self._layer].append((by_head @ basis).square().mean(1))
            return super().attend(queries, logits, full)

    for document in documents:
        Session(model, create_simulated_cache(model, KeyWeightStore)).run_tokens(document.ids, [])
    return [torch.stack(layer).mean(0).tolist() if layer else [] for layer in weights]


class FixedKeys(StoreProxy):
    """Truncates keys to their depths before they reach a store that reads all 8 of their bits.

    The values thus get the real reader, at the cost of encoding the truncated keys again.
    """

    def __init__(self, store: Any, profile: Profile, weights: list[list[float]], rates: RatePair):
        super().__init__(store)
        (heads, dim), value_dim = profile.key_mean.shape, profile.value_mean.shape[1]
        gains = np.multiply.outer(weights, -np.diff(measure_distortions("lloyd")))
        ranks = (-gains).reshape(heads, -1).argsort(kind="stable").argsort()
        self.depths = (ranks < int(rates[0] * dim)).reshape(gains.shape).sum(axis=2)
        self.bits_read = (rates[0] * dim + rates[1] * value_dim) / (dim + value_dim)
        self._encoder = Cache(heads, dim, profile=profile, value_dim=value_dim, code="lloyd")

    def append(self, keys: torch.Tensor, values: torch.Tensor, counts: list[int] | None) -> None:
        mean, basis = self._encoder.profile.key_mean, self._encoder.profile.key_basis
        self._encoder.crop(0)
        self._encoder.append(keys.cpu(), values.cpu())
        prefixes = transform_to_basis(dequantize_prefixes(self._encoder)[0], mean, basis)
        truncated = (
            select_depths(prefixes, self.depths[None, :, None]) @ basis.swapaxes(1, 2)
            + mean[:, None]
        )
        self.store.append(torch.from_numpy(truncated).to(keys), values, counts)
