"""Restricts KV transfers to engines whose pages have the same layout and profile."""

import functools
import hashlib

from vllm.config import VllmConfig, get_layers_from_vllm_config
from vllm.model_executor.layers.attention import Attention
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
from vllm.v1.attention.backend import AttentionBackend

from ._compatibility import reject_features
from ._rank import Rank


def add_page_identity_to_backend(layer: Attention, config: VllmConfig) -> None:
    """NIXL rejects an engine whose first backend has another name, so the name identifies pages."""
    transfer = config.kv_transfer_config
    if transfer is None or not transfer.has_connector("NixlConnector"):
        return
    first_layer = next(iter(get_layers_from_vllm_config(config, AttentionLayerBase).values()))
    is_state_first = not isinstance(first_layer, Attention)
    reject_features(
        {"NixlConnector for a model that starts with a state-space layer": is_state_first}
    )
    # The connector would slice a page by heads or tokens for a remote engine that differs in these.
    partition = config.parallel_config.tensor_parallel_size, config.cache_config.block_size
    layer.attn_backend = _create_backend_class(layer.attn_backend, partition)


@functools.cache
def _create_backend_class(
    backend: type[AttentionBackend], partition: tuple[int, int]
) -> type[AttentionBackend]:
    def get_name() -> str:
        return f"{backend.get_name()}-{_compute_page_identity(Rank.latest, partition)}"

    members = {"get_name": staticmethod(get_name), "__module__": backend.__module__}
    return type(backend.__name__, (backend,), members)


def _compute_page_identity(rank: Rank, partition: tuple[int, int]) -> str:
    layout = rank.get_layout_ids(), rank.settings.stored_bits, rank.dense_layers, partition
    digest = hashlib.sha256(repr(layout).encode())
    for profile in filter(None, rank.profile.layers):
        digest.update(bytes([profile.token_scales]))
        for tensor in profile._get_tensors():
            digest.update(tensor.tobytes())
    return digest.hexdigest()[:16]
