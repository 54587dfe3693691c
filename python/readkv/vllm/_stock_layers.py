"""Moves a layer that stays uncompressed to one of vLLM's own backends."""

import copy
import functools
from typing import Any

from vllm.config import VllmConfig, set_current_vllm_config
from vllm.model_executor.layers.attention import Attention
from vllm.v1.attention.backend import AttentionBackend
from vllm.v1.attention.backends.registry import AttentionBackendEnum
from vllm.v1.attention.selector import get_attn_backend
from vllm.v1.kv_cache_interface import AttentionSpec

from ._compatibility import reject_features
from ._rank import Rank


def use_stock_backend(
    layer: Attention, config: VllmConfig, arguments: tuple[Any, ...], options: dict[str, Any]
) -> None:
    """`arguments` and `options` are those that the layer passed to ReadKVAttention.

    vLLM picks a backend without naming the layer, so the choice has to be changed afterwards.
    """
    # Such a layer has wrapped ReadKV's backend in one of its own, which the change would discard.
    is_wrapped = layer.attn_backend.__base__ is not AttentionBackend
    reject_features({f"a dense {type(layer).__name__} layer (set dense_layers)": is_wrapped})
    stock_config = copy.copy(config)
    stock_config.additional_config = {}
    stock_config.attention_config = copy.copy(config.attention_config)
    stock_config.attention_config.backend = None
    with set_current_vllm_config(stock_config):
        backend = get_attn_backend(
            layer.head_size,
            layer.dtype,
            layer.kv_cache_dtype,
            has_sink=layer.has_sink,
            has_sliding_window=layer.sliding_window is not None,
        )
        layer.backend = AttentionBackendEnum[backend.get_name()]
        layer.attn_backend = _add_block_sizing(backend)
        layer.impl = backend.get_impl_cls()(*arguments, **options)
        layer.impl.process_weights_after_loading(layer.dtype)
        Rank.latest.block_sizes.add_dense_layer(layer)


@functools.cache
def _add_block_sizing(backend: type[AttentionBackend]) -> type[AttentionBackend]:
    def customize_spec(spec: AttentionSpec) -> AttentionSpec:
        return Rank.latest.block_sizes.size_dense_spec(backend.customize_spec(spec), backend)

    members = {"customize_spec": staticmethod(customize_spec), "__module__": backend.__module__}
    return type(f"{backend.__name__}BesideReadKV", (backend,), members)
