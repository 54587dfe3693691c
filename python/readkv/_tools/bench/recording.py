"""Runs a transformers model on a text, and captures the inputs of some attention layers."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

from ..._options.geometry import StoredBits
from ..._support import checks
from ...transformers import DenseStore, Logits, ModelProfile, StoreCache, _model, default_profile
from .capture import Capture
from .text import read_text

_DEFAULT_TOKEN_COUNT = 8192
_QUERY_COUNT = 16


class _CapturingStore(DenseStore):
    def attend(self, queries: torch.Tensor, logits: Logits, full: bool) -> torch.Tensor:
        # The benchmark scales logits by 1 / sqrt(dim), so the queries absorb any other scale.
        factor = 1 if logits.scale is None else logits.scale * math.sqrt(queries.shape[3])
        self.last_queries = queries[:, :, -_QUERY_COUNT:] * factor
        return super().attend(queries, logits, full)


def _tokenize(model_name: str, text_path: Path | None, token_count: int | None) -> torch.Tensor:
    config = AutoConfig.from_pretrained(model_name).get_text_config(decoder=True)
    limit = getattr(config, "max_position_embeddings", None)
    token_count = token_count or min(_DEFAULT_TOKEN_COUNT, limit or _DEFAULT_TOKEN_COUNT)
    checks.require_integer("--tokens", token_count, 1, limit)
    text = read_text(text_path, token_count)
    tokenizer = AutoTokenizer.from_pretrained(model_name)
    ids = tokenizer(text, return_tensors="pt", truncation=True, max_length=token_count).input_ids
    if ids.shape[1] < token_count:
        raise ValueError(f"--text: expected at least {token_count} tokens, got {ids.shape[1]}")
    return ids


def _choose_layers(
    model: PreTrainedModel, token_count: int, layers: Sequence[int] | int
) -> Sequence[int]:
    windows = _model.get_layer_windows(model)
    candidates = [i for i, window in windows.items() if (window or token_count) >= token_count]
    if not candidates:
        raise ValueError(
            f"--tokens: expected at most the model's sliding window, got {token_count}"
        )
    if isinstance(layers, int):
        count = min(layers, len(candidates))
        return [candidates[(2 * i + 1) * len(candidates) // (2 * count)] for i in range(count)]
    if invalid := [layer for layer in layers if layer not in candidates]:
        raise ValueError(
            f"layer: expected one of {candidates}, which attend to all tokens, got {invalid[0]}"
        )
    return layers


def capture_model(
    model_name: str,
    text_path: Path | None,
    token_count: int | None,
    layers: Sequence[int] | int,
    profile_path: Path | None,
    stored_bits: StoredBits,
    device: str,
) -> Capture:
    """`layers` holds layer indices, or is the number of evenly spread layers to capture."""
    profile = ModelProfile.load(profile_path) if profile_path else None
    ids = _tokenize(model_name, text_path, token_count)
    model = AutoModelForCausalLM.from_pretrained(
        model_name, attn_implementation="readkv", dtype=torch.float32 if device == "cpu" else "auto"
    ).to(device)
    layers = _choose_layers(model, ids.shape[1], layers)
    profile = profile or default_profile(model, stored_bits)
    profile.check(_model.get_identity(model))

    stores: dict[int, _CapturingStore] = {}

    def create_store(layer: int, keys: torch.Tensor, values: torch.Tensor) -> DenseStore:
        stores[layer] = _CapturingStore(keys, values)
        return stores[layer]

    with torch.no_grad():
        cache = StoreCache(model, create_store, prefill="compressed")
        _model.run_model(
            model.base_model, ids, torch.arange(ids.shape[1], device=device)[None], cache
        )
    by_layer = [(*stores[layer].rows[0], stores[layer].last_queries) for layer in layers]
    if len({tuple(tensor.shape for tensor in layer) for layer in by_layer}) > 1:
        raise ValueError(f"expected layers with equal heads and dimensions, got {list(layers)}")
    k, v, q = (torch.cat(tensors).half().cpu().numpy() for tensors in zip(*by_layer, strict=True))
    profiles = [profile[layer] for layer in layers]
    return Capture({"keys": k, "values": v, "queries": q}, layers, profiles, model_name)
