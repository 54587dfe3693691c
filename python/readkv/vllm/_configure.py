"""Adjusts vLLM's configuration for ReadKV while the model's layers are constructed."""

import weakref

from vllm.compilation import backends
from vllm.config import VllmConfig

from ._compatibility import check_supported
from ._default_profile import find_or_fit_profile
from ._kernels import get_page_tokens
from ._settings import Settings

_last_configured: "weakref.ref[VllmConfig] | None" = None


def is_loading_drafter() -> bool:
    return backends.model_tag in ("draft_model", "eagle_head")


def configure_engine(config: VllmConfig) -> None:
    """Each layer calls this, before any weights are loaded, so that invalid options fail early."""
    global _last_configured
    is_configured = _last_configured is not None and _last_configured() is config
    if not (is_configured or is_loading_drafter()):
        _apply_settings(config)
        _last_configured = weakref.ref(config)
    # Each layer applies a checkpoint's declaration of an FP8 cache, which `stored_bits` replaces.
    config.cache_config.cache_dtype = "auto"


def _apply_settings(config: VllmConfig) -> None:
    check_supported(config)
    settings = Settings.from_config(config)
    _choose_block_size(config, get_page_tokens(settings.code))
    if settings.profile is None:
        # Fitting needs the device memory that the model's weights will occupy.
        find_or_fit_profile(config, settings.stored_bits)
    speculation = config.speculative_config
    if speculation is not None and speculation.attention_backend is None:
        # The drafter's layers share the block pool, so their page sizes must agree with ReadKV's.
        speculation.attention_backend = config.attention_config.backend


def _choose_block_size(config: VllmConfig, page_tokens: int) -> None:
    """vLLM 0.32 does not ask the backend for one on the CPU."""
    cache = config.cache_config
    if not cache.user_specified_block_size:
        cache.block_size = page_tokens
    elif cache.block_size % page_tokens:
        raise ValueError(
            f"--block-size: expected a multiple of {page_tokens} for ReadKV, got {cache.block_size}"
        )
