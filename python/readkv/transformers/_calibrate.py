"""Fits a model's profile to the user's text."""

from typing import Any

import torch
from transformers import PreTrainedModel
from transformers.utils.logging import tqdm

from .._model_profile.model_profile import ModelProfile
from .._options.geometry import StoredBits, resolve_stored_bits
from .._profile.profile import check_method
from .._support import checks
from . import _model
from ._dense import DenseStore
from ._positions import compute_position_limits, spread_positions
from ._recorder import LayerRecording, Recorder, patch_model
from ._sampling import sample_documents
from ._store import Logits

# With fewer tokens, a profile is worse than the default one.
_MIN_TOKENS = 128
# A text does not start or end with a longer run of pad or end tokens.
_MAX_SPECIAL_RUN = 3
# Nor with a run of any token that is this long, and half of the text.
_MIN_REPEATED_RUN = 16


class _RecordingStore(DenseStore):
    def __init__(self, keys: torch.Tensor, values: torch.Tensor, recording: LayerRecording) -> None:
        super().__init__(keys, values)
        self._recording = recording

    def append(self, keys: torch.Tensor, values: torch.Tensor, counts: list[int] | None) -> None:
        self._recording.add_tokens(keys, values)
        super().append(keys, values, counts)

    def attend(self, queries: torch.Tensor, logits: Logits, full: bool) -> torch.Tensor:
        self._recording.add_queries(queries, logits)
        return super().attend(queries, logits, full)


def calibrate(
    model: PreTrainedModel,
    input_ids: Any,
    method: str = "auto",
    *,
    stored_bits: StoredBits = 8,
    attention_mask: Any = None,
) -> ModelProfile:
    """Fits a profile for each layer, by running the model with dense attention.

    Each layer's fit uses at most about 16,384 keys and values and 4,096 queries. The model may have
    any attention implementation. No other thread may use it meanwhile; its mode, its config and
    PyTorch's random state are restored.

    Args:
        input_ids: [documents, tokens]; 2,000 tokens or more are best. With fewer than 128, "auto"
            adds text that the model samples.
        method: As for Profile.fit. With "auto", the documents are spread over all positions that
            the model supports, including RoPE scaling, and the profile records that range and the
            RoPE parameters. Beyond the range, a cache reads all stored bits and logs a warning. At
            a rate, such a profile reads the latest 16 keys in full, and gives keys 0.75 bits more
            than the rate. With "paper", positions count from 0 and no range is recorded.
        stored_bits: As for Profile.fit.
        attention_mask: Marks the pads, which are left out. Without it, documents that look padded
            are rejected.
    """
    model = _model.unwrap_model(model)
    stored = resolve_stored_bits(stored_bits)
    check_method(method, stored)
    limits = compute_position_limits(_model.get_decoder_config(model))
    documents = _remove_pads(model, _convert_ids(model, input_ids), attention_mask)
    lengths = [len(document) for document in documents]
    checks.require_integer("the tokens of a document", max(lengths), 1, max(limits, default=None))
    if method == "auto" and sum(lengths) < _MIN_TOKENS:
        if model.get_output_embeddings() is None:
            raise ValueError(
                f"input_ids: expected at least {_MIN_TOKENS} tokens, got {sum(lengths)}"
            )
        documents += sample_documents(model)
    return fit_documents(model, documents, method, stored)


def fit_documents(
    model: PreTrainedModel,
    documents: list[torch.Tensor],
    method: str,
    stored_bits: StoredBits,
    shows_progress: bool = False,
) -> ModelProfile:
    limits = compute_position_limits(_model.get_decoder_config(model))
    lengths = [len(document) for document in documents]
    if method == "paper" or not limits:
        limits = [max(lengths)]  # The positions count from 0.
    runs = [
        (document[:limit], positions)
        for limit in limits
        for document, positions in zip(
            documents, spread_positions(limit, len(documents), max(lengths)), strict=True
        )
    ]
    recorder = Recorder(model, sum(len(ids) for ids, _ in runs))
    for run in tqdm(runs, desc="Recording keys for the ReadKV profile", disable=not shows_progress):
        _record_document(model, recorder, *run)
    return recorder.fit(method, stored_bits, shows_progress)


def _record_document(
    model: PreTrainedModel, recorder: Recorder, ids: torch.Tensor, positions: torch.Tensor
) -> None:
    with patch_model(model, lambda i, k, v: _RecordingStore(k, v, recorder.layers[i])) as cache:
        _model.run_model(model.base_model, ids[None], positions[None, : len(ids)], cache)


def _convert_to_tensor(name: str, array: Any) -> torch.Tensor:
    try:
        return torch.as_tensor(array).cpu()
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{name}: expected [documents, tokens] integers: {error}") from error


def _convert_ids(model: PreTrainedModel, input_ids: Any) -> torch.Tensor:
    ids = _convert_to_tensor("input_ids", input_ids)
    checks.require_shape("input_ids", ids.shape, "documents", "tokens")
    if not ids.numel():
        raise ValueError(f"input_ids: expected some tokens, got shape {list(ids.shape)}")
    if ids.is_floating_point() or ids.dtype == torch.bool:
        raise TypeError(f"input_ids: expected integers, got {ids.dtype}")
    ids = ids.to(torch.int64)
    for extreme in ids.aminmax():
        checks.require_integer(
            "input_ids", int(extreme), 0, len(model.get_input_embeddings().weight) - 1
        )
    return ids


def _remove_pads(model: PreTrainedModel, ids: torch.Tensor, mask: Any) -> list[torch.Tensor]:
    if mask is None:
        for index, document in enumerate(ids):
            _check_unpadded(_model.get_decoder_config(model), index, document)
        return list(ids)
    mask = _convert_to_tensor("attention_mask", mask).bool()
    checks.require_shape("attention_mask", mask.shape, *ids.shape)
    if not mask.any():
        raise ValueError("attention_mask: expected some tokens, got only pads")
    return [document[is_real] for document, is_real in zip(ids, mask, strict=True) if is_real.any()]


def _check_unpadded(config: Any, index: int, document: torch.Tensor) -> None:
    special = [getattr(config, name, None) for name in ("pad_token_id", "eos_token_id")]
    tokens, counts = (part.tolist() for part in document.unique_consecutive(return_counts=True))
    for token, count in [(tokens[0], counts[0]), (tokens[-1], counts[-1])]:
        is_repeated = count >= max(_MIN_REPEATED_RUN, len(document) // 2)
        if is_repeated or (token in special and count > _MAX_SPECIAL_RUN):
            raise ValueError(
                f"input_ids: expected text, got a run of {count} times token {token} at an end of "
                f"document {index}. Pass attention_mask to leave pads out"
            )
