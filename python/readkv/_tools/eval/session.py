"""Runs one text through a model and a cache, and checks that the cache did all the attending."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import PreTrainedModel

from ..._options.geometry import DENSE_BITS
from ...transformers import DenseStore, Logits, StoreCache, _model
from ...transformers._compressed import CompressedStore


class Cost(NamedTuple):
    """With all metadata but the profile. Bits are for each scalar."""

    bits_read: float
    bits_stored: float
    bytes_stored: float
    #: By one query token in all layers, on average.
    bytes_read: float


class StoreProxy:
    """Wraps a Store, to override some of its methods."""

    def __init__(self, store: Any) -> None:
        self.store = store

    def __getattr__(self, name: str) -> Any:
        return getattr(self.store, name)


def wrap_stores(cache: StoreCache, proxy: Callable[[int, Any], Any]) -> None:
    """Replaces each store that an empty cache will create by `proxy(layer, store)`."""

    def create_store(index: int, original: Any, keys: torch.Tensor, values: torch.Tensor) -> Any:
        return proxy(index, original(keys, values))

    for index, layer in cache.store_layers.items():
        layer.make_store = partial(create_store, index, layer.make_store)


class _CountingProxy(StoreProxy):
    """Sums over the queries that went through the store's reader."""

    def __init__(self, store: Any) -> None:
        super().__init__(store)
        self.reset_counters()

    def reset_counters(self) -> None:
        self.query_count = self.visible_token_count = 0
        self._weighted_bits = 0.0

    def attend(self, queries: torch.Tensor, logits: Logits, full: bool) -> torch.Tensor:
        output = self.store.attend(queries, logits, full)
        if not full:
            (length,), count = self.store.lengths, queries.shape[2]
            visible = int(np.arange(length - count + 1, length + 1).clip(0, logits.window).sum())
            self.query_count += count
            self.visible_token_count += visible
            self._weighted_bits += visible * self.store.bits_read
        return output

    def compute_mean_bits(self) -> float:
        """Bits read of each scalar. Each query is weighted by the tokens that it saw."""
        if isinstance(self.store, CompressedStore):  # It reports its last call only.
            return self._weighted_bits / self.visible_token_count
        return DENSE_BITS if type(self.store) is DenseStore else float(self.store.bits_read)


class Session:
    def __init__(self, model: PreTrainedModel, cache: StoreCache) -> None:
        """`cache` is empty, and has prefill="compressed"."""
        self._model, self.cache = model, cache
        self._layers: list[Any] = [*cache.store_layers.values()]  # Their stores are _CountingProxy.
        wrap_stores(cache, lambda _, store: _CountingProxy(store))

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def run_tokens(self, ids: Sequence[int], scored: Sequence[int]) -> torch.Tensor:
        """Appends tokens. Returns float32 logits only for those at the indices `scored`."""
        model, before = self._model, self._get_query_counts()
        positions = torch.arange(len(ids), device=model.device) + self.cache.get_seq_length()
        with model.get_output_embeddings().register_forward_pre_hook(
            lambda _, inputs: inputs[0][:, list(scored)]
        ):
            logits = _model.run_model(model, torch.tensor([ids]), positions[None], self.cache)
        # A store that several layers share reads more queries.
        if min(np.subtract(self._get_query_counts(), before)) < len(ids):
            raise RuntimeError("some tokens were not attended through the cache's reader")
        return logits[0].float()

    def compute_cost(self) -> Cost:
        read_bits = stored_bits = visible_scalars = stored_scalars = 0.0
        for layer in self._layers:
            store = layer.store
            mean_tokens = store.visible_token_count / store.query_count
            visible_scalars += (scalars := mean_tokens * layer.scalar_count / store.lengths[0])
            read_bits += scalars * store.compute_mean_bits()
            stored_scalars += layer.scalar_count
            is_dense = type(store.store) is DenseStore
            stored_bits += layer.scalar_count * DENSE_BITS if is_dense else 8 * store.nbytes
        rates = read_bits / visible_scalars, stored_bits / stored_scalars
        return Cost(*rates, bytes_stored=stored_bits / 8, bytes_read=read_bits / 8)

    def reset_counters(self) -> None:
        """Excludes the queries so far from `compute_cost`."""
        for layer in self._layers:
            layer.store.reset_counters()

    def _get_query_counts(self) -> list[int]:
        return [layer.store.query_count if layer.store else 0 for layer in self._layers]


def create_simulated_cache(model: PreTrainedModel, make_store: Any) -> StoreCache:
    return StoreCache(model, make_store, prefill="compressed")


def create_dense_cache(model: PreTrainedModel) -> StoreCache:
    return create_simulated_cache(model, lambda _, keys, values: DenseStore(keys, values))
