"""The "readkv" attention function, and the mask function that goes with it."""

from typing import Any, Self

import torch
from transformers import AttentionInterface, AttentionMaskInterface

from .._support import torch_ops
from ._model import CACHE_KEYWORD
from ._new_tokens import NewTokens
from ._store import Logits

NAME = "readkv"

# Keywords by which models change attention in ways that the kernels do not offer.
_UNSUPPORTED_KEYWORDS = (
    "position_bias",
    "indices",
    "block_indices",
    "head_mask",
    "cu_seq_lens_q",
    "sinks",
)


class CausalMask:
    """Describes a causal mask, which is never materialized."""

    def __init__(self, token_mask: torch.Tensor | None, window: int | None) -> None:
        self.token_mask, self.window = token_mask, window

    def __getitem__(self, index: Any) -> Self:
        """Gemma 4 keeps only the last queries for the layers that share keys."""
        match index:
            case (_, _, slice(stop=None, step=None), slice(start=None, stop=None, step=None)):
                return self
        raise TypeError(f"ReadKV does not support a model that indexes its mask with {index}")


def create_mask(
    *,
    attention_mask: torch.Tensor | None = None,
    local_size: int | None = None,
    allow_is_causal_skip: bool = False,
    **_: Any,
) -> CausalMask:
    # transformers allows this skip if and only if the causal mask has no overlay.
    if not allow_is_causal_skip:
        raise ValueError(
            "ReadKV supports causal masks with padding and a sliding window, and this call needs "
            "another: bidirectional, packed or overlaid. Packing also needs a ReadKVCache"
        )
    # One copy for all layers to keep, and one GPU synchronization.
    token_mask = None if attention_mask is None else attention_mask.to("cpu", copy=True)
    return CausalMask(token_mask, local_size)


def _attend_in_layer(
    handle: torch.Tensor,
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    token_mask: torch.Tensor | None,
    position_ids: torch.Tensor | None,
    is_stored: bool,
    scale: float | None,
    window: int | None,
    softcap: float | None,
    sinks: torch.Tensor | None,
) -> torch.Tensor:
    # The layer keeps the mask, and a compiled graph may reuse its memory.
    token_mask = None if token_mask is None else token_mask.clone()
    layer, logits = torch_ops.resolve_handle(handle), Logits(scale, window, softcap, sinks)
    return layer.attend(
        queries, keys, values, logits, token_mask, position_ids, is_stored
    ).contiguous()


def _fake_attend_in_layer(
    handle: torch.Tensor, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, *_: Any
) -> torch.Tensor:
    return queries.new_empty((*queries.shape[:3], values.shape[3]))


_attend_in_layer_op = torch_ops.define_op(
    "attend_in_layer", _attend_in_layer, _fake_attend_in_layer
)


def compute_attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: Any,
    value: Any,
    attention_mask: Any,
    dropout: float = 0.0,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: torch.Tensor | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    _check_call(module, key, value, attention_mask, dropout, options)
    layer, keys, values, is_stored = key.layer, key.keys, key.values, key.is_stored
    if not query.dtype == keys.dtype == values.dtype:  # Under autocast, RoPE widens two of them.
        query, keys = query.to(values.dtype), keys.to(values.dtype)
    if is_stored:  # A layer that shares keys may be on another device than their store.
        device, query = query.device, query.to(keys.device)
    logits = Logits(scaling, layer.window, softcap, s_aux)
    call_args = attention_mask.token_mask, options.get("position_ids"), is_stored
    if torch.compiler.is_compiling() or torch.is_grad_enabled():
        with torch.no_grad():
            output = _attend_in_layer_op(layer.handle, query, keys, values, *call_args, *logits)
        output = torch_ops.forbid_gradient(output, query, keys, values)
    else:  # As in generate(). The lines above would cost more than a short sequence's kernels.
        output = layer.attend(query, keys, values, logits, *call_args)
    if is_stored:
        return output.transpose(1, 2).to(device), None
    key.is_stored = True
    key.cache.finish_layer(layer, keys.shape[2])
    return output.transpose(1, 2), None


def _check_call(
    module: torch.nn.Module,
    key: Any,
    value: Any,
    causal_mask: Any,
    dropout: float,
    options: dict[str, Any],
) -> None:
    if not isinstance(key, NewTokens) or value is not key:
        raise ValueError(
            f'attn_implementation="{NAME}" needs its cache, and {type(module).__name__} got '
            f"another or none: pass {CACHE_KEYWORD}=ReadKVCache(model), or call "
            "readkv.transformers.enable(model). guidance_scale needs enable, because it also runs "
            "the model without the given cache"
        )
    if not isinstance(causal_mask, CausalMask):
        raise ValueError(
            "attention_mask: expected [batch, tokens] or None, got a mask that the caller or the "
            "model has prepared. ReadKV does not support 4-D masks"
        )
    if key.layer.is_first:
        key.cache.check_model(module)
    if causal_mask.window != key.layer.window:
        raise ValueError(
            f"ReadKV does not support this model: its config gives a layer a window of "
            f"{key.layer.window}, and its mask one of {causal_mask.window}"
        )
    if dropout:
        raise ValueError("ReadKV does not support attention dropout: call model.eval()")
    if options.get("output_attentions"):
        raise ValueError("ReadKV does not support output_attentions: it keeps no probabilities")
    if options.get("is_causal") is False:
        raise ValueError("ReadKV does not support is_causal=False in transformers")
    for name in _UNSUPPORTED_KEYWORDS:
        if options.get(name) is not None:
            raise ValueError(f"ReadKV does not support attention with {name}")


def register() -> None:
    AttentionInterface.register(NAME, compute_attention)
    AttentionMaskInterface.register(NAME, create_mask)
