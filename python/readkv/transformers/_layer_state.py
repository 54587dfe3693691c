"""The saved form of one layer's tokens or recurrent state. docs/file-formats.md describes it."""

from typing import Any, NamedTuple

import numpy as np
import torch
from transformers.cache_utils import LinearAttentionLayer

from .._cache.cache import Cache
from .._cache.cache_file import State
from .._support import checks
from ._compressed import CompressedStore
from ._dense import DenseStore
from ._layer import StoreLayer
from ._options import CacheOptions, select_kernel_device


class Placement(NamedTuple):
    """Where a layer's state is loaded."""

    device: torch.device
    #: For a model of another dtype than the one that filled the cache.
    dtype: torch.dtype | None = None


def _export_tensors(tensors: dict[str, torch.Tensor], **settings: Any) -> State:
    """NumPy has no bfloat16, so such tensors are saved as int16."""
    arrays = {
        name: (x.view(torch.int16) if x.dtype == torch.bfloat16 else x).detach().cpu().numpy()
        for name, x in tensors.items()
    }
    return State(arrays, settings)


def _import_tensor(state: State, name: str, placement: Placement) -> torch.Tensor:
    tensor = torch.from_numpy(np.array(np.asarray(state.tensors[name])))
    tensor = tensor.view(torch.bfloat16) if tensor.dtype == torch.int16 else tensor
    return tensor.to(placement.device, placement.dtype)


def export_store(layer: StoreLayer) -> State:
    store = layer.store
    if isinstance(store, CompressedStore):
        return store.cache._export_state(include_profile=False)
    assert isinstance(store, DenseStore)
    tensors = {
        f"{name}.{sequence}": tensor
        for sequence, pair in enumerate(store.rows)
        for name, tensor in zip(("keys", "values"), pair, strict=True)
    }
    return _export_tensors(tensors, batch=len(store.rows))


def import_store(
    layer: StoreLayer, index: int, state: State, options: CacheOptions, placement: Placement
) -> None:
    if index in options.dense_layers:
        sequences = [
            (
                _import_tensor(state, f"keys.{sequence}", placement),
                _import_tensor(state, f"values.{sequence}", placement),
            )
            for sequence in range(checks.require_integer("batch", state.settings["batch"], 1))
        ]
        store = DenseStore(*sequences[0])
        store.rows = sequences
        layer.set_store(
            store, sequences[0][0].shape[1] * sum(part.shape[3] for part in sequences[0])
        )
    else:
        device = select_kernel_device(placement.device)
        cache = Cache._from_state(state, device, options.profile[index])
        compressed = CompressedStore(cache, options.profile, index, options.policy)
        layer.set_store(compressed, cache.kv_heads * (cache.head_dim + cache.value_dim))


def export_recurrent_state(layer: LinearAttentionLayer) -> State:
    tensors = {}
    for index in range(layer.number_of_states):
        if (conv_state := layer.conv_states[index]) is not None:
            # A layer that records its past holds more or fewer columns than its kernel.
            missing = layer.conv_kernel_size[index] - conv_state.shape[-1]
            tensors[f"conv.{index}"] = torch.nn.functional.pad(conv_state, (missing, 0))
        if (recurrent_state := layer.recurrent_states[index]) is not None:
            tensors[f"recurrent.{index}"] = recurrent_state
    return _export_tensors(tensors, has_previous_state=[*layer.has_previous_state.values()])


def import_recurrent_state(
    layer: LinearAttentionLayer, state: State, positions: int, placement: Placement
) -> None:
    for index in range(layer.number_of_states):
        if f"conv.{index}" in state.tensors:
            layer.update_conv_state(_import_tensor(state, f"conv.{index}", placement), index)
        if f"recurrent.{index}" in state.tensors:
            # Models keep this state in float32 whatever their dtype, or convert it as they read.
            tensor = _import_tensor(state, f"recurrent.{index}", Placement(placement.device))
            layer.update_recurrent_state(tensor, index)
        layer.has_previous_state[index] = state.settings["has_previous_state"][index]
    if hasattr(layer, "cumulative_length_linear"):  # Older versions do not count positions.
        layer.cumulative_length_linear.fill_(positions)
