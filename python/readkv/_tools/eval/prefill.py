"""Dense keys and values, computed once and then copied into each cache under test."""

from collections.abc import Sequence

import torch
from transformers import PreTrainedModel

from ...transformers import DenseStore, Logits
from .session import Session, create_simulated_cache


class Prefill:
    def __init__(self, model: PreTrainedModel, ids: Sequence[int]) -> None:
        self.token_count = len(ids)
        self._calls = calls = dict[int, tuple[torch.Tensor, torch.Tensor, torch.Tensor, Logits]]()

        class RecordingStore(DenseStore):
            def __init__(self, layer: int, keys: torch.Tensor, values: torch.Tensor) -> None:
                super().__init__(keys, values)
                self._layer = layer

            def attend(self, queries: torch.Tensor, logits: Logits, full: bool) -> torch.Tensor:
                calls[self._layer] = queries[:, :, -1:].clone(), *self.rows[0], logits
                return super().attend(queries, logits, full)

        cache = create_simulated_cache(model, RecordingStore)
        Session(model, cache).run_tokens(ids, [])

    def fill_cache(self, session: Session) -> None:
        """Appends the tokens to the empty cache of `session`."""
        for index, layer in session.cache.store_layers.items():
            layer.attend(*self._calls[index])  # A layer has no separate append.
            session.cache.finish_layer(layer, self.token_count)
        session.reset_counters()
