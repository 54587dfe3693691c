"""One attention layer's cache as transformers sees it: pads and a window, around a Store."""

import copy
from collections.abc import Callable
from typing import Any, NoReturn, Self

import numpy as np
import torch
from transformers.cache_utils import CacheLayerMixin

from .._support import torch_ops
from ._dense import attend_by_sequence, remove_padding
from ._padding import Padding
from ._steps import Step, StepTracker
from ._store import Logits, Store

#: Makes an empty store for keys and values like the given ones.
LayerStoreFactory = Callable[[torch.Tensor, torch.Tensor], Store]
#: A later call with at least this many tokens is a prompt. Shorter ones decode or verify drafts.
MIN_PROMPT_TOKENS = 128


class StoreLayer(CacheLayerMixin):  # type: ignore[misc]
    """StoreCache coordinates the edits, so that they apply to all layers or to none."""

    is_croppable = True
    supports_early_init = False

    def __init__(
        self,
        make_store: LayerStoreFactory,
        window: int | None,
        prefill: str,
        steps: StepTracker,
        is_first: bool,
    ) -> None:
        CacheLayerMixin.__init__(self)
        self.window = window
        self.is_sliding = window is not None
        self.handle = torch_ops.create_handle(self)
        self.make_store = make_store
        self._prefill, self._steps, self.is_first = prefill, steps, is_first
        self.record_past = False
        self.clear_tokens()

    def clear_tokens(self) -> None:
        self.store: Store | None = None
        self.is_initialized = False
        #: The scalars in one token's keys and values.
        self._token_scalars = 0
        #: The latest step, and a sliding layer's lengths before it.
        self._undo_record: tuple[Step, list[int] | None] | None = None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        duplicate = copy.copy(self)
        shared = {"handle": torch_ops.create_handle(duplicate), "make_store": self.make_store}
        owned = {name: value for name, value in vars(self).items() if name not in shared}
        duplicate.__dict__.update(copy.deepcopy(owned, memo), **shared)
        return duplicate

    @property
    def scalar_count(self) -> int:
        """The number of scalars in the store."""
        return sum(self.store.lengths) * self._token_scalars if self.store else 0

    def lazy_initialization(self, key_states: torch.Tensor, value_states: torch.Tensor) -> None:
        token_scalars = key_states.shape[1] * (key_states.shape[3] + value_states.shape[3])
        self.set_store(self.make_store(key_states, value_states), token_scalars)

    def set_store(self, store: Store, token_scalars: int) -> None:
        self.store, self._token_scalars, self.is_initialized = store, token_scalars, True

    def update(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("ReadKV does not support a model that calls update on a cache's layer")

    def attend(
        self,
        queries: torch.Tensor,
        keys: torch.Tensor,
        values: torch.Tensor,
        logits: Logits,
        mask: torch.Tensor | None = None,
        position_ids: torch.Tensor | None = None,
        is_stored: bool = False,
    ) -> torch.Tensor:
        """Stores the new tokens and attends.

        `is_stored` is for a later layer that shares them, and may have only their last queries.
        """
        if self.is_first and not is_stored:
            self._steps.begin_step(keys.shape[0], keys.shape[2], mask, position_ids)
        step = self._steps.step
        (counts, order), count, query_count = step.chunk, keys.shape[2], queries.shape[2]
        if order is not None:  # Stores take left padding only.
            index = torch.from_numpy(order).to(keys.device)[:, None, :, None]
            queries = torch.nn.functional.pad(queries, (0, 0, count - query_count, 0))
            queries, keys, values = (x.take_along_dim(index, 2) for x in (queries, keys, values))
        if not is_stored:
            self._append(step, keys, values)
        store = self.store
        assert store is not None
        reads_all = step.is_beyond_profile or (count > 1 and self._prefill == "full")
        if self._prefill == "compressed" or (step.before.positions and count < MIN_PROMPT_TOKENS):
            output = store.attend(queries, logits, reads_all)
        elif step.before.positions:
            new_tokens = remove_padding(keys, values, counts)
            output = store.attend_prompt(queries, new_tokens, logits, reads_all)
        else:
            output = attend_by_sequence(queries, remove_padding(keys, values, counts), logits)
        if order is None:
            return output
        return output.take_along_dim(index.argsort(2), 2)[:, :, -query_count:]

    def _append(self, step: Step, keys: torch.Tensor, values: torch.Tensor) -> None:
        self.roll_back()
        counts = step.chunk.counts
        if not step.before.positions:
            self._undo_record = step, None
            self.lazy_initialization(keys, values)
            if self.window is not None and not self.record_past and self._prefill != "compressed":
                counts = counts or [keys.shape[2]] * len(keys)
                counts = [min(count, self.window - 1) for count in counts]
        else:
            self._undo_record = step, None if self.window is None else self.slide_window()
        assert self.store is not None
        self.store.append(keys, values, counts)

    def roll_back(self) -> None:
        """Removes the tokens of an aborted step. It can be interrupted and repeated."""
        if self._undo_record is not None and self._undo_record[0].is_aborted:
            step, lengths = self._undo_record
            if self.store is not None and step.before.positions:
                self.store.crop(lengths or step.before.count_tokens().tolist())
            else:
                self.store, self.is_initialized = None, False
            self._undo_record = None

    def slide_window(self) -> list[int] | None:
        """Frees the tokens that no later query sees, and returns a sliding layer's lengths.

        A step that can still be aborted must not call this after its append.
        """
        if self.window is None or self.store is None:
            return None
        return self.store.lengths if self.record_past else self._drop_unseen_tokens()

    def _drop_unseen_tokens(self) -> list[int]:
        assert self.store is not None
        assert self.window is not None
        lengths = self.store.lengths
        self.store.drop([max(length - self.window + 1, 0) for length in lengths])
        return [min(length, self.window - 1) for length in lengths]

    def activate_past_recording(self, **_: Any) -> None:
        """Keeps the tokens that leave the window until the next crop, which may need them."""
        self.record_past = True

    def compute_cropped_lengths(self, before: Padding, after: Padding) -> list[int]:
        """Rejects a crop that needs freed tokens."""
        if self.store is None:
            return []
        retained_counts = after.count_tokens()
        lengths = np.maximum(self.store.lengths - (before.count_tokens() - retained_counts), 0)
        if self.window is not None and np.any(
            lengths < np.minimum(retained_counts, self.window - 1)
        ):
            raise ValueError(
                f"cannot remove {before.positions - after.positions} tokens: a sliding layer has "
                "freed those that would come back into its window. Call activate_past_recording "
                "before adding the tokens to be removed"
            )
        return [int(length) for length in lengths]

    def crop_tokens(self, lengths: list[int]) -> None:
        if self.store is not None:
            if lengths != self.store.lengths:
                self.store.crop(lengths)
            if self.window is not None:
                self._drop_unseen_tokens()

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self._steps.positions + query_length, 0

    def get_seq_length(self) -> int:
        return self._steps.positions

    def get_max_length(self) -> int:
        return self.window or -1

    def offload(self) -> NoReturn:
        raise NotImplementedError("ReadKV does not support offloading the cache")

    prefetch = offload
