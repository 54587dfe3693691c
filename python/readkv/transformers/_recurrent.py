"""Linear-attention, state-space and convolution layers, whose state transformers manages."""

from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from transformers.cache_utils import LinearAttentionLayer

from ._layer import StoreLayer

State = dict[str, Any]

_FIELDS = (*vars(LinearAttentionLayer()), "recurrent_states_history", "recurrent_states_to_keep")


class RecurrentStoreLayer(LinearAttentionLayer, StoreLayer):  # type: ignore[misc]
    """A layer with attention beside a recurrent state, as in Falcon-H1."""

    def __init__(self, state_count: int, *args: Any) -> None:
        StoreLayer.__init__(self, *args)
        LinearAttentionLayer.__init__(self, number_of_states=state_count)

    is_compileable = False
    get_seq_length = StoreLayer.get_seq_length
    get_max_length = StoreLayer.get_max_length

    def lazy_initialization(self, *keys_and_values: torch.Tensor, **states: Any) -> None:
        if keys_and_values:
            StoreLayer.lazy_initialization(self, *keys_and_values)
        else:
            LinearAttentionLayer.lazy_initialization(self, **states)


def get_state(layer: LinearAttentionLayer) -> State:
    return {name: value for name, value in vars(layer).items() if name in _FIELDS}


def copy_state(state: State) -> State:
    copied: State = tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), state)
    return copied


def clear_state(layer: LinearAttentionLayer) -> None:
    """transformers' own reset would keep the batch size."""
    vars(layer).update(get_state(LinearAttentionLayer(number_of_states=layer.number_of_states)))


def count_state_bytes(layer: LinearAttentionLayer) -> int:
    states = tree_leaves([layer.conv_states, layer.recurrent_states])
    return sum(state.nbytes for state in states if state is not None)


def is_initialized(layer: LinearAttentionLayer) -> bool:
    return any(layer.has_previous_state.values()) or count_state_bytes(layer) > 0


def check_croppable(layer: LinearAttentionLayer, count: int) -> None:
    """A recurrent state can only return to a token at which it was recorded."""
    history = getattr(layer, "recurrent_states_history", {})
    indices = [index for index, state in layer.recurrent_states.items() if state is not None]
    if not layer.record_past or any(len(history.get(index, ())) < count for index in indices):
        raise ValueError(
            f"cannot remove {count} tokens: a recurrent layer has not recorded its earlier state. "
            "Call activate_past_recording before adding the tokens to be removed"
        )
