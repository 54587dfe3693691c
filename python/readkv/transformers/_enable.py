"""Makes a model create a ReadKVCache wherever it would create transformers' own cache."""

import copy
import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle
from transformers import GenerationConfig, PreTrainedModel

from . import _model
from ._attention import NAME
from ._cache import ReadKVCache
from ._model import CACHE_KEYWORD

_ATTRIBUTE = "_readkv_installation"
_GENERATE_METHOD = "_prepare_cache_for_generation"


@dataclass
class _Installation:
    previous_attention: str | None
    hook: RemovableHandle


def enable(model: PreTrainedModel, **options: Any) -> None:
    """Makes generate(), pipeline() and model(x) use ReadKV when they are given no cache.

    `options` are those of ReadKVCache, and replace those of an earlier call. This overrides
    `use_cache=False` and `cache_implementation`, and is required for `guidance_scale`. `disable`
    restores the model.
    """
    model = _model.unwrap_model(model)
    config = _model.get_decoder_config(model)
    previous_attention = config._attn_implementation_internal
    # Only the decoder's: a vision encoder keeps its own attention.
    config._attn_implementation_internal = NAME
    try:
        empty_cache = ReadKVCache(model, **options)
    finally:
        config._attn_implementation_internal = previous_attention
    empty_cache._config = None  # A copy of the model has another config.
    disable(model)
    # Adapters call the outer model's forward directly, which skips its hooks.
    hook = model.get_decoder().register_forward_pre_hook(
        functools.partial(_add_cache_to_call, empty_cache), with_kwargs=True
    )
    setattr(model, _ATTRIBUTE, _Installation(config._attn_implementation_internal, hook))
    setattr(model, _GENERATE_METHOD, functools.partial(_add_cache_to_generation, empty_cache))
    config._attn_implementation_internal = NAME


def disable(model: PreTrainedModel) -> None:
    """Restores the attention and cache that the model had before `enable`, if it was enabled."""
    model = _model.unwrap_model(model)
    if (installation := vars(model).pop(_ATTRIBUTE, None)) is not None:
        installation.hook.remove()
        delattr(model, _GENERATE_METHOD)
        _model.get_decoder_config(
            model
        )._attn_implementation_internal = installation.previous_attention


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _copy_cache(empty_cache: ReadKVCache) -> ReadKVCache:
    return copy.deepcopy(empty_cache)


def _add_cache_to_call(
    empty_cache: ReadKVCache, module: PreTrainedModel, args: Any, kwargs: dict[str, Any]
) -> tuple[Any, dict[str, Any]] | None:
    if module.config._attn_implementation != NAME:
        raise ValueError(
            f'ReadKV is enabled, and the model has the "{module.config._attn_implementation}" '
            "attention: call readkv.transformers.disable(model) before changing it"
        )
    if _model.get_cache_argument(kwargs) is None:
        return args, kwargs | {CACHE_KEYWORD: _copy_cache(empty_cache)}
    return None


def _add_cache_to_generation(
    empty_cache: ReadKVCache, config: GenerationConfig, inputs: dict[str, Any], *_: Any
) -> None:
    """`config` is generate()'s own copy."""
    config.use_cache, config.cache_implementation = True, None
    if inputs.get(CACHE_KEYWORD) is not None:
        inputs[CACHE_KEYWORD]._is_user_defined = True  # generate() then leaves it complete.
        return
    cache = inputs[CACHE_KEYWORD] = _copy_cache(empty_cache)
    if config.is_assistant:
        _model.activate_past_recording(cache, config.num_assistant_tokens)
