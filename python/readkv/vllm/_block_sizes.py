"""Sizes the blocks of compressed and dense layers to share vLLM's block pool without waste.

With one group of layers, each layer's page may have its own size. With several, all pages must be
equal, and vLLM would pad ReadKV's to the dense size. Dense layers get fewer tokens a block instead.
"""

import dataclasses
import weakref

import torch
from vllm.config import CUDAGraphMode, VllmConfig, get_layers_from_vllm_config
from vllm.model_executor.layers.attention import Attention
from vllm.platforms import current_platform
from vllm.v1.attention.backend import AttentionBackend, MultipleOf
from vllm.v1.kv_cache_interface import AttentionSpec, KVQuantMode

from .._options.geometry import Geometry


def has_several_groups(config: VllmConfig) -> bool:
    """Whether vLLM manages the blocks of some kinds of layer separately."""
    if config.scheduler_config.disable_hybrid_kv_cache_manager:
        return False
    model = config.model_config
    layers = get_layers_from_vllm_config(config, Attention).values()
    # A pipeline stage has only some of the layers.
    layer_types = getattr(model.hf_text_config, "layer_types", None) or ()
    has_both_types = {"full_attention", "sliding_attention"} <= set(layer_types)
    return model.is_hybrid or has_both_types or len({x.sliding_window for x in layers}) > 1


class BlockSizes:
    def __init__(self, config: VllmConfig) -> None:
        self._config = weakref.proxy(config)
        #: By KV heads and dimensions: the bytes of a token in one head.
        self._head_bytes: dict[tuple[int, int, int], int] = {}
        #: The bytes of a token in each layer.
        self._compressed_bytes: list[int] = []
        self._dense_bytes: list[int] = []
        self._min_dense_page_bytes = 1
        self._is_memory_checked = False

    def add_compressed_layer(self, geometry: Geometry, head_bytes: int) -> None:
        self._head_bytes[geometry.kv_heads, geometry.key_dim, geometry.value_dim] = head_bytes
        self._compressed_bytes.append(geometry.kv_heads * head_bytes)

    def add_dense_layer(self, layer: Attention) -> None:
        size = layer.num_kv_heads * (layer.head_size + layer.head_size_v) * layer.dtype.itemsize
        sizes = layer.attn_backend.get_supported_kernel_block_sizes()
        smallest_block = min(x.base if isinstance(x, MultipleOf) else x for x in sizes)
        self._min_dense_page_bytes = max(self._min_dense_page_bytes, smallest_block * size)
        if layer.sliding_window is None:
            self._dense_bytes.append(size)

    def size_compressed_spec(self, spec: AttentionSpec) -> AttentionSpec:
        head_bytes = self._head_bytes[spec.num_kv_heads, spec.head_size, spec.head_size_v]
        spec = dataclasses.replace(
            spec, dtype=torch.uint8, kv_quant_mode=KVQuantMode.NONE, state_content_bytes=head_bytes
        )
        if _is_probe(spec):
            return spec
        self._check_graph_profiling_memory()
        return dataclasses.replace(spec, block_size=self._compute_block_size())

    def size_dense_spec(
        self, spec: AttentionSpec, backend: type[AttentionBackend]
    ) -> AttentionSpec:
        if not (self._compressed_bytes and has_several_groups(self._config)):
            return spec
        token_bytes = max(self._compressed_bytes)
        if _is_probe(spec):
            # vLLM aligns state-space pages with the first attention layer's, which may be this.
            return dataclasses.replace(spec, num_head_slots=1, state_content_bytes=token_bytes)
        block_size = self._compute_block_size()
        page_bytes = block_size * token_bytes
        max_tokens = page_bytes * spec.block_size // spec.unpadded_page_size_bytes
        # A padded block cannot be subdivided, so the kernel must support its exact size.
        tokens = max(
            tokens
            for size in backend.get_supported_kernel_block_sizes(spec)
            for tokens in (
                range(size.base, max_tokens + 1, size.base)
                if isinstance(size, MultipleOf)
                else [size]
            )
            if tokens <= max_tokens and min(block_size % tokens, tokens % block_size) == 0
        )
        return dataclasses.replace(spec, block_size=tokens, page_size_padded=page_bytes)

    def _compute_block_size(self) -> int:
        block_size: int = self._config.cache_config.block_size
        if not has_several_groups(self._config):
            return block_size
        page_bytes = block_size * max(self._compressed_bytes)
        # A power of two keeps the smallest dense block a divisor.
        return block_size << ((self._min_dense_page_bytes - 1) // page_bytes).bit_length()

    def _check_graph_profiling_memory(self) -> None:
        """To measure its graphs, vLLM first allocates a block for each request that they hold."""
        compilation = self._config.compilation_config
        if self._is_memory_checked or compilation.cudagraph_mode in (None, CUDAGraphMode.NONE):
            return
        self._is_memory_checked = True  # A later call would find the real cache allocated.
        if self._config.cache_config.kv_cache_memory_bytes or not current_platform.is_cuda():
            return
        block_bytes = self._compute_block_size() * sum(self._compressed_bytes + self._dense_bytes)
        request_count = min(
            self._config.scheduler_config.max_num_seqs, compilation.max_cudagraph_capture_size
        )
        torch.cuda.empty_cache()
        check_block_memory(request_count, block_bytes, torch.cuda.mem_get_info()[0])


def check_block_memory(request_count: int, block_bytes: int, free_bytes: int) -> None:
    if request_count * block_bytes > free_bytes:
        # The graphs and their activations need the other half.
        limit = max(free_bytes // 2 // block_bytes, 1)
        raise ValueError(
            f"vLLM profiles its CUDA graphs with one cache block for each of {request_count} "
            f"requests. ReadKV's blocks take {request_count * block_bytes / 2**30:.1f} GiB for "
            f"that, and {free_bytes / 2**30:.1f} GiB are free. Pass --max-num-seqs {limit}."
        )


def _is_probe(spec: AttentionSpec) -> bool:
    """vLLM asks for a block of one token to learn the size of a token."""
    return bool(spec.block_size == 1)
