"""The saved form of a StoreCache's contents. docs/file-formats.md describes it."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from transformers import cache_utils
from transformers.cache_utils import LinearAttentionLayer

from .._cache import cache_file
from .._cache.cache_file import State
from .._support import checks
from . import _layer_state, _recurrent
from ._layer_state import Placement
from ._options import CacheOptions
from ._padding import Padding
from ._store_cache import StoreCache

Sections = Mapping[str, State]


def export_contents(cache: StoreCache) -> dict[str, State]:
    cache._roll_back()
    padding = cache._steps.padding
    settings = {
        "batch": padding.batch,
        "positions": padding.positions,
        "prefill": cache._prefill,
        "shares_keys": cache._shares_keys,
        "windows": {str(index): layer.window for index, layer in cache.store_layers.items()},
        "state_counts": [getattr(layer, "number_of_states", 0) for layer in cache.layers],
    }
    sections = {
        "cache": State({} if padding.token_mask is None else {"mask": padding.token_mask}, settings)
    }
    for index, layer in enumerate(cache.layers if padding.positions else ()):
        if index in cache.store_layers:
            sections[f"tokens.{index}"] = _layer_state.export_store(layer)
        if isinstance(layer, LinearAttentionLayer) and _recurrent.is_initialized(layer):
            sections[f"recurrent.{index}"] = _layer_state.export_recurrent_state(layer)
    return sections


def get_windows(sections: Sections) -> dict[int, int | None]:
    return {int(index): window for index, window in sections["cache"].settings["windows"].items()}


def create_stock_layers(sections: Sections) -> list[Any]:
    """What transformers would create from the model's config, but for the layers with keys."""
    # Older versions use an empty recurrent layer for a layer without state.
    create_stateless_layer = getattr(cache_utils, "DummyLayer", LinearAttentionLayer)
    windows = get_windows(sections)
    return [
        LinearAttentionLayer(count)
        if count
        else (None if i in windows else create_stateless_layer())
        for i, count in enumerate(sections["cache"].settings["state_counts"])
    ]


def import_contents(
    cache: StoreCache,
    sections: Sections,
    options: CacheOptions,
    get_placement: Callable[[int], Placement],
) -> None:
    """Fills an empty cache that has the saved layers."""
    tensors, settings = sections["cache"]
    batch, positions = (
        checks.require_integer(name, settings[name], 0) for name in ("batch", "positions")
    )
    mask = np.array(np.asarray(tensors["mask"]), bool) if "mask" in tensors else None
    for index, layer in enumerate(cache.layers if positions else ()):
        if index in cache.store_layers:
            state = sections[f"tokens.{index}"]
            _layer_state.import_store(layer, index, state, options, get_placement(index))
        if f"recurrent.{index}" in sections:
            state = sections[f"recurrent.{index}"]
            _layer_state.import_recurrent_state(layer, state, positions, get_placement(index))
    cache._steps.set_padding(Padding(batch, positions, mask))


def get_layer_devices(cache: StoreCache) -> list[str]:
    def get_device(layer: Any) -> object:
        store = getattr(layer, "store", None)
        return getattr(layer, "device", None) or (store.device if store else "cpu")

    return [str(get_device(layer)) for layer in cache.layers]


def pack_sections(sections: Sections) -> dict[str, Any]:
    """For pickle, in only the types that torch.load accepts by default."""

    def pack_array(array: Any) -> tuple[torch.Tensor, str, tuple[int, ...]]:
        data = np.array(array, order="C").reshape(-1).view(np.uint8)
        return torch.from_numpy(data), array.dtype.str, array.shape

    packed = {
        name: ({key: pack_array(array) for key, array in tensors.items()}, json.dumps(settings))
        for name, (tensors, settings) in sections.items()
    }
    return {"format_version": cache_file.VERSION, "sections": packed}


def unpack_sections(packed: dict[str, Any]) -> Sections:
    def unpack_array(data: torch.Tensor, dtype: str, shape: tuple[int, ...]) -> Any:
        return np.frombuffer(data.cpu().numpy(), dtype).reshape(shape)

    checks.require_integer("format_version", packed["format_version"], 1, cache_file.VERSION)
    return {
        name: State({key: unpack_array(*array) for key, array in arrays.items()}, json.loads(text))
        for name, (arrays, text) in packed["sections"].items()
    }
