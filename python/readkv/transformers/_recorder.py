"""Collects what a model's attention layers see, and fits profiles to that."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import torch
from transformers import PreTrainedModel
from transformers.utils.logging import tqdm

from .._model_profile.logit_noise import estimate_logit_noise
from .._model_profile.model_profile import ModelProfile
from .._options.geometry import StoredBits
from .._profile.profile import Profile
from . import _model
from ._attention import NAME
from ._positions import compute_position_range
from ._store import Logits
from ._store_cache import StoreCache, StoreFactory

# Of each layer. More would cost memory, and add little to estimates of this size.
_MAX_KEYS = 16384
_MAX_QUERIES = 4096
# The best values for SmolLM2 and GPT-2 from 2 to 4 bits, on held-out tuning text.
_RECENT, _KEY_LEAD = 16, 0.75

_patch_lock = threading.RLock()


@contextmanager
def patch_model(model: PreTrainedModel, make_store: StoreFactory) -> Iterator[StoreCache]:
    """Yields a cache whose stores see every call, and configures the model for it meanwhile."""
    config = _model.get_decoder_config(model)
    with _patch_lock, torch.no_grad(), torch.compiler.set_stance("force_eager"):
        modes = {module: module.training for module in model.modules()}
        attention = config._attn_implementation_internal
        try:
            model.eval()
            config._attn_implementation_internal = NAME
            yield StoreCache(model, make_store, prefill="compressed")
        finally:
            config._attn_implementation_internal = attention
            for module, training in modes.items():
                module.training = training


@dataclass
class LayerRecording:
    """Samples of one layer's sequences, each [1, heads, tokens, dim] on the CPU."""

    #: The tokens of all sequences that will be added.
    token_count: int
    keys: list[torch.Tensor] = field(default_factory=list)
    values: list[torch.Tensor] = field(default_factory=list)
    queries: list[torch.Tensor] = field(default_factory=list)
    scale: float | None = None

    def add_tokens(self, keys: torch.Tensor, values: torch.Tensor) -> None:
        self.keys += self._sample_tokens(keys, _MAX_KEYS)
        self.values += self._sample_tokens(values, _MAX_KEYS)

    def add_queries(self, queries: torch.Tensor, logits: Logits) -> None:
        """The layers that share these keys add their queries too."""
        self.queries += self._sample_tokens(queries, _MAX_QUERIES)
        self.scale = logits.scale

    def _sample_tokens(self, sequences: torch.Tensor, max_count: int) -> tuple[torch.Tensor, ...]:
        # Chosen at random, because a stride can alias with RoPE.
        ranks = np.random.default_rng(0).permutation(sequences.shape[2])
        is_kept = torch.from_numpy(ranks < max(max_count * len(ranks) // self.token_count, 2))
        is_kept[0] = True
        return tuple(sequences[:, :, is_kept].cpu().split(1))


def _stack_sequences(sequences: list[torch.Tensor]) -> torch.Tensor:
    """Equalizes the lengths. Each first token, an attention sink, stays first in a sequence."""
    first = torch.cat([sequence[:, :, :1] for sequence in sequences])
    later = torch.cat([sequence[0, :, 1:] for sequence in sequences], dim=1)
    shape = len(first), later.shape[1] // len(first)
    later = later[:, : shape[0] * shape[1]].unflatten(1, shape).transpose(0, 1)
    return torch.cat([first, later], dim=2)


class Recorder:
    def __init__(self, model: PreTrainedModel, token_count: int) -> None:
        """For sequences that add up to `token_count` tokens."""
        self._identity = _model.get_identity(model)
        self._positions = compute_position_range(_model.get_decoder_config(model))
        self.layers = {i: LayerRecording(token_count) for i in _model.get_layer_windows(model)}

    def fit(
        self, method: str, stored_bits: StoredBits, shows_progress: bool = False
    ) -> ModelProfile:
        layers: list[Profile | None] = [None] * self._identity.layers
        noise = [0.0] * self._identity.layers
        indices = list(self.layers)
        for index in tqdm(indices, desc="Fitting the ReadKV profile", disable=not shows_progress):
            recording = self.layers[index]
            keys, values = _stack_sequences(recording.keys), _stack_sequences(recording.values)
            queries = torch.cat(recording.queries, dim=2)
            profile = Profile.fit(keys, values, queries, method, index, stored_bits=stored_bits)
            layers[index] = profile
            noise[index] = estimate_logit_noise(profile, keys, queries, recording.scale)
        if method == "paper":  # It compresses every layer, and covers only the first positions.
            return ModelProfile(layers, self._identity)
        read_settings = _RECENT, _KEY_LEAD
        return ModelProfile(layers, self._identity, None, noise, *read_settings, self._positions)
