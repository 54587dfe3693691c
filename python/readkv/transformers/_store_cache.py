"""A transformers cache whose layers attend for themselves, through the "readkv" attention."""

import copy
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from transformers import Cache, DynamicCache, PreTrainedModel
from transformers.cache_utils import LinearAttentionLayer

from .._support import checks
from . import _model, _recurrent
from ._attention import NAME
from ._layer import StoreLayer
from ._new_tokens import NewTokens
from ._padding import Padding
from ._signals import defer_signals
from ._steps import NEEDS_RESET, StepTracker
from ._store import Store

PREFILLS = ("dense", "full", "compressed")

StoreFactory = Callable[[int, torch.Tensor, torch.Tensor], Store]


class StoreCache(Cache):  # type: ignore[misc]
    """A transformers cache over any kind of Store, for comparing another method with ReadKV.

    It provides the attention function, padding, sliding windows, `nbytes` and `bits_read`, and the
    operations that generate() needs. copy.deepcopy also works, to reuse a prompt.

    An interrupted or failed step leaves the old contents or the new, and `get_seq_length` tells
    which. If a crop or a selection runs out of memory, or a compiled step of a model with recurrent
    layers fails, further calls raise ValueError until `reset`.
    """

    def __init__(
        self, model: PreTrainedModel, make_store: StoreFactory, prefill: str = "dense"
    ) -> None:
        """`make_store(layer, keys, values)` gives an empty store for tokens like those.

        `prefill` is as for ReadKVCache.
        """
        model = _model.unwrap_model(model)
        checks.require_choice("prefill", prefill, PREFILLS)
        windows, config = _model.get_layer_windows(model), _model.get_decoder_config(model)
        _model.check_layer_exists(model, max(windows))
        layers = DynamicCache(config=config).layers
        self._create_layers(layers, windows, make_store, prefill, _model.shares_keys(config))
        self._config = config
        self._check_attention()
        if any(isinstance(layer, LinearAttentionLayer) for layer in layers[max(windows) :]):
            _install_commit_hooks(model.get_decoder())

    def _create_layers(
        self,
        layers: list[Any],
        windows: dict[int, int | None],
        make_store: StoreFactory,
        prefill: str,
        shares_keys: bool,
    ) -> None:
        """Replaces the entries of transformers' own `layers` that store keys."""
        self._steps = StepTracker(any(isinstance(layer, LinearAttentionLayer) for layer in layers))
        self._prefill, self._shares_keys = prefill, shares_keys
        #: The model's, unless the cache was unpickled or made by `enable`.
        self._config = None
        #: The layers that store keys, by index.
        self.store_layers: dict[int, StoreLayer] = {}
        for index, window in windows.items():
            factory, is_first = functools.partial(make_store, index), not self.store_layers
            args = factory, window, prefill, self._steps, is_first
            if isinstance(layers[index], LinearAttentionLayer):
                layers[index] = _recurrent.RecurrentStoreLayer(
                    layers[index].number_of_states, *args
                )
            else:
                layers[index] = StoreLayer(*args)
            self.store_layers[index] = layers[index]
        Cache.__init__(self, layers=layers)
        self._first_index, self._last_index = min(windows), max(windows)
        self._recurrent_layers = [x for x in layers if isinstance(x, LinearAttentionLayer)]
        #: The positions and recurrent states before the current step.
        self._checkpoint: tuple[int, list[_recurrent.State]] | None = None
        self._has_failed_edit = self._is_commit_deferred = False

    @property
    def nbytes(self) -> int:
        """The pages in use with their token scales, the dense layers and the recurrent states.

        The profile does not count. Each sequence of a layer takes whole pages.
        """
        stores = (layer.store for layer in self.store_layers.values())
        recurrent_bytes = sum(map(_recurrent.count_state_bytes, self._recurrent_layers))
        return sum(store.nbytes for store in stores if store) + recurrent_bytes

    @property
    def bits_read(self) -> float:
        """What a decode step reads of each cached scalar, on average; 0 while there are none.

        Token scales and dense layers count. A rate counts with its whole budget. With a tolerance,
        this is the mean of the last call that read the cache, with each query weighted by the
        tokens that it saw. Compressed layers count as 0 until then; a dense prompt reads nothing.
        """
        layers = self.store_layers.values()
        layer_costs = [
            (layer.scalar_count, layer.store.bits_read) for layer in layers if layer.store
        ]
        total = sum(scalars for scalars, _ in layer_costs)
        return float(sum(scalars * bits for scalars, bits in layer_costs) / total) if total else 0.0

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self._steps.positions

    def get_mask_sizes(self, query_length: int, layer_idx: int) -> tuple[int, int]:
        """Models call this before their first layer runs, so it also prepares for a step."""
        # Recurrent layers overwrite their state, so a step can only be rolled back from a copy.
        if self._recurrent_layers and not torch.compiler.is_compiling():
            self._restore_checkpoint()
            if self._checkpoint is None:
                states = map(_recurrent.get_state, self._recurrent_layers)
                self._checkpoint = self._steps.positions, [*map(_recurrent.copy_state, states)]
        return self._steps.positions + query_length, 0

    def update(
        self,
        key_states: torch.Tensor,
        value_states: torch.Tensor,
        layer_idx: int,
        *_: Any,
        **__: Any,
    ) -> tuple[NewTokens, NewTokens]:
        if layer_idx == self._first_index:
            self._check_attention()
            if self._has_failed_edit:
                raise ValueError(NEEDS_RESET)
        if layer_idx not in self.store_layers:
            raise ValueError(
                f"the cache belongs to another model: it has no layer {layer_idx} with keys"
            )
        tokens = NewTokens(self, self.store_layers[layer_idx], key_states, value_states)
        return tokens, tokens

    def check_model(self, attention_module: torch.nn.Module) -> None:
        """A model with fewer layers would never commit a step."""
        config = getattr(attention_module, "config", None)
        if config is not self._config and not torch.compiler.is_compiling():
            count = getattr(config, "num_hidden_layers", len(self.layers))
            if count <= self._last_index:
                raise ValueError(
                    f"the cache belongs to another model: it has {len(self.layers)} layers, "
                    f"and the model has {count}"
                )

    def finish_layer(self, layer: StoreLayer, count: int) -> None:
        """Commits the step of `count` positions, if `layer` is the last to store them."""
        if layer is not self.store_layers[self._last_index]:
            return
        if self._is_commit_deferred:
            self._is_commit_deferred = False
        else:
            self._commit_step(count)

    def _commit_step(self, count: int) -> None:
        self._steps.positions += count
        self._checkpoint = None
        # Otherwise the next step slides the windows.
        if not torch.compiler.is_compiling() and count > 1 and not self._shares_keys:
            for store_layer in self.store_layers.values():
                store_layer.slide_window()

    def activate_past_recording(self, **options: Any) -> None:
        self._roll_back()
        super().activate_past_recording(**options)

    def crop(self, tokens_to_remove: int) -> None:
        """Removes the last `-tokens_to_remove` positions.

        Sliding and recurrent layers need `activate_past_recording` before those are added.
        """
        if isinstance(tokens_to_remove, torch.Tensor):
            tokens_to_remove = tokens_to_remove.item()
        self._roll_back()
        before = self._steps.padding
        count = -checks.require_integer("tokens_to_remove", tokens_to_remove, -before.positions, 0)
        after = before.crop_positions(before.positions - count)
        layers = self.store_layers.values()
        lengths = [layer.compute_cropped_lengths(before, after) for layer in layers]
        recurrent_layers = [
            layer
            for layer in self._recurrent_layers
            if _recurrent.is_initialized(layer) and (count or layer.record_past)
        ]
        for layer in recurrent_layers:
            _recurrent.check_croppable(layer, count)
        with self._edit_layers(after):
            for layer, layer_lengths in zip(layers, lengths, strict=True):
                layer.crop_tokens(layer_lengths)
            for layer in recurrent_layers:
                LinearAttentionLayer.crop(layer, -count)

    def batch_select_indices(self, indices: Any) -> None:
        self._roll_back()
        if not self._steps.positions:
            return
        padding = self._steps.padding
        selected = torch.arange(padding.batch)[torch.as_tensor(indices).cpu()]
        sequences = selected.tolist()
        checks.require_integer("the number of sequences", len(sequences), 1)
        with self._edit_layers(padding.select_sequences(sequences)):
            for layer in self.store_layers.values():
                assert layer.store is not None
                layer.store.select(sequences)
            for layer in self._recurrent_layers:
                LinearAttentionLayer.reorder_cache(layer, selected)

    reorder_cache = batch_select_indices

    def batch_repeat_interleave(self, repeats: int) -> None:
        batch = self._steps.padding.batch
        self.batch_select_indices(torch.arange(batch).repeat_interleave(repeats))

    def clear_tokens(self) -> None:
        """As `reset`, but attention layers keep recording the past if they do."""
        with self._edit_layers(Padding(0)):
            self._checkpoint = None
            for layer in self.store_layers.values():
                layer.clear_tokens()
            for layer in self._recurrent_layers:
                _recurrent.clear_state(layer)

    def reset(self) -> None:
        self.clear_tokens()
        for layer in self.store_layers.values():
            layer.record_past = False

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        duplicate = object.__new__(type(self))
        owned = copy.deepcopy(vars(self) | {"_config": None}, memo)
        duplicate.__dict__.update(owned, _config=self._config)
        return duplicate

    @contextmanager
    def _edit_layers(self, padding: Padding) -> Iterator[None]:
        """Wraps a change to every layer, after which the cache holds `padding`."""
        with defer_signals():
            self._has_failed_edit = True
            yield
            self._steps.set_padding(padding)
            self._has_failed_edit = False

    def _roll_back(self) -> None:
        """Removes what an interrupted or rejected step has left."""
        if self._has_failed_edit:
            raise ValueError(NEEDS_RESET)
        self._restore_checkpoint()
        self._checkpoint = None
        self._steps.abort_unfinished_step()
        for layer in self.store_layers.values():
            layer.roll_back()

    def _restore_checkpoint(self) -> None:
        if self._checkpoint is None or self._checkpoint[0] != self._steps.positions:
            self._checkpoint = None
            return
        for layer, state in zip(self._recurrent_layers, self._checkpoint[1], strict=True):
            vars(layer).update(_recurrent.copy_state(state))
        self._steps.abort_unfinished_step(is_recurrent_state_restored=True)

    def _check_attention(self) -> None:
        if self._config is not None and self._config._attn_implementation != NAME:
            raise ValueError(
                f'{type(self).__name__} needs attn_implementation="{NAME}", and the model has '
                f'"{self._config._attn_implementation}": load it with that option, or call '
                f'model.set_attn_implementation("{NAME}")'
            )


def _install_commit_hooks(decoder: torch.nn.Module) -> None:
    """A step ends when the decoder returns, if recurrent layers follow the last attention."""
    if _commit_after_call not in decoder._forward_hooks.values():
        decoder.register_forward_hook(_commit_after_call, with_kwargs=True)
        decoder.register_forward_pre_hook(_defer_commit, with_kwargs=True)


def _defer_commit(decoder: torch.nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
    cache = _model.get_cache_argument(kwargs)
    if isinstance(cache, StoreCache) and not torch.compiler.is_compiling():
        cache._is_commit_deferred = True


def _commit_after_call(
    decoder: torch.nn.Module, args: Any, kwargs: dict[str, Any], output: Any
) -> None:
    cache = _model.get_cache_argument(kwargs)
    if isinstance(cache, StoreCache) and not torch.compiler.is_compiling():
        cache._commit_step(cache._steps.step.after.positions - cache._steps.positions)
