"""Keeps a cache through the step at which LongRoPE changes its frequencies.

Phi models then discard the cache, since its keys have the old ones, and run the sequence again.
"""

import functools
from collections.abc import Callable
from typing import Any

from transformers import PreTrainedModel

from ._model import CACHE_KEYWORD
from ._store_cache import StoreCache


def keep_cache_across_rope_switch(model: PreTrainedModel) -> None:
    """Wraps a method of the model, once. Calls with other caches are not affected."""
    if not hasattr(model.config, "original_max_position_embeddings"):
        return
    prepare = getattr(model, "prepare_inputs_for_generation", None)
    if prepare is not None and getattr(prepare, "func", None) is not _prepare_inputs:
        wrapper = functools.partial(_prepare_inputs, prepare)
        # generate() inspects the signature.
        model.prepare_inputs_for_generation = functools.update_wrapper(wrapper, prepare)


def _prepare_inputs(
    prepare: Callable[..., dict[str, Any]], *args: Any, **kwargs: Any
) -> dict[str, Any]:
    inputs, cache = prepare(*args, **kwargs), kwargs.get(CACHE_KEYWORD)
    if isinstance(cache, StoreCache) and inputs.get(CACHE_KEYWORD) is None:
        inputs = prepare(*args, **kwargs | {"next_sequence_length": None})
        cache.clear_tokens()
        inputs[CACHE_KEYWORD] = cache
    return inputs
