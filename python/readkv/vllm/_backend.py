"""Declares the backend's capabilities and page sizes to vLLM."""

from typing import ClassVar, get_args

import torch
from vllm.config import get_current_vllm_config_or_none
from vllm.config.cache import CacheDType
from vllm.platforms import current_platform
from vllm.v1.attention.backend import AttentionBackend, MultipleOf
from vllm.v1.kv_cache_interface import AttentionSpec, KVCacheLayout

from ._attention import ReadKVAttention
from ._configure import is_loading_drafter
from ._kernels import get_page_tokens
from ._metadata import StepBuilder
from ._names import NAME
from ._rank import Rank
from ._settings import Settings


class ReadKVBackend(AttentionBackend):
    supported_dtypes: ClassVar = [torch.float16, torch.bfloat16, torch.float32]
    # check_supported distinguishes a checkpoint's declaration, which is ignored, from the user's
    # option.
    supported_kv_cache_dtypes: ClassVar = list(get_args(CacheDType))
    forward_includes_kv_cache_update = True

    @staticmethod
    def get_name() -> str:
        return NAME

    @staticmethod
    def get_impl_cls() -> type[ReadKVAttention]:
        return ReadKVAttention

    @staticmethod
    def get_builder_cls() -> type[StepBuilder]:
        return StepBuilder

    @staticmethod
    def get_supported_kernel_block_sizes(kv_cache_spec: object = None) -> list[int | MultipleOf]:
        # vLLM calls this under a configuration before any layer exists, and later also without one.
        config = get_current_vllm_config_or_none()
        is_loaded = config is None or is_loading_drafter()
        settings = Rank.latest.settings if is_loaded else Settings.from_config(config)
        page_tokens = get_page_tokens(settings.code)
        # The CPU runner zeroes the wrong memory of blocks that it subdivides, so StepBuilder does
        # that.
        return [MultipleOf(page_tokens) if current_platform.is_cpu() else page_tokens]

    @classmethod
    def supported_kv_cache_layouts(cls) -> tuple[KVCacheLayout, ...]:
        return (KVCacheLayout.LBHNC,)

    @classmethod
    def customize_spec(cls, spec: AttentionSpec) -> AttentionSpec:
        return Rank.latest.block_sizes.size_compressed_spec(spec)

    @classmethod
    def supports_sink(cls) -> bool:
        return True

    @classmethod
    def supports_sliding_window(cls) -> bool:
        return True

    @classmethod
    def supports_per_head_quant_scales(cls) -> bool:
        return True
