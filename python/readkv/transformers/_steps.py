"""The positions that a cache holds. A step, one call of the model, is added whole or not at all."""

import logging
from dataclasses import dataclass

import torch

from ._padding import Chunk, Padding

_log = logging.getLogger("readkv")
_BEYOND_PROFILE = (
    "Position %d is beyond the %d positions that the profile was fitted for, so ReadKV reads all "
    "stored bits from here on. Raise max_position_embeddings in the config and fit it again."
)
NEEDS_RESET = (
    "the cache's layers hold different tokens, because a call failed at a point from which it "
    "cannot be rolled back: call the cache's reset"
)


@dataclass
class Step:
    before: Padding
    after: Padding
    chunk: Chunk = Chunk()  # noqa: RUF009
    is_beyond_profile: bool = False
    #: Each layer that has stored this step's tokens removes them before its next operation.
    is_aborted: bool = False


class StepTracker:
    """Shared by the layers of one cache."""

    def __init__(self, has_recurrent_layers: bool) -> None:
        self.has_recurrent_layers = has_recurrent_layers
        #: The positions that the profile covers, if it records them.
        self.position_limit: int | None = None
        self.set_padding(Padding(0))

    def set_padding(self, padding: Padding) -> None:
        #: The latest step, which may be unfinished.
        self.step = Step(padding, padding)
        #: Pads and dropped tokens count. Adding to this commits the step in one assignment, which
        #: torch.compile can trace; the rest of a step is hidden in an op.
        self.positions = padding.positions

    @property
    def is_unfinished(self) -> bool:
        return self.step.after.positions != self.positions

    @property
    def padding(self) -> Padding:
        """That of the committed positions."""
        return self.step.before if self.is_unfinished else self.step.after

    def abort_unfinished_step(self, is_recurrent_state_restored: bool = False) -> None:
        if self.is_unfinished:
            if self.has_recurrent_layers and not is_recurrent_state_restored:
                raise ValueError(NEEDS_RESET)
            self.step.is_aborted = True
            self.set_padding(self.step.before)

    def begin_step(
        self, batch: int, count: int, mask: torch.Tensor | None, position_ids: torch.Tensor | None
    ) -> Step:
        """Validates a call that adds `count` positions. `mask` covers all, and is on the CPU."""
        self.abort_unfinished_step()
        before = self.step.after if self.positions else Padding(batch)
        if batch != before.batch:
            raise ValueError(
                f"expected a batch of {before.batch}, as the cache holds, got {batch}. For beams "
                "or several samples from a filled cache, call its batch_repeat_interleave first; "
                "for a new prompt, call its reset"
            )
        if 0 < self.positions < count:
            _check_not_repeated(self.positions, count, mask, position_ids)
        after, chunk = before.extend_positions(None if mask is None else mask.numpy(), count)
        self.step = Step(before, after, chunk, self._is_beyond_profile(count, position_ids))
        return self.step

    def _is_beyond_profile(self, count: int, position_ids: torch.Tensor | None) -> bool:
        if self.position_limit is None:
            return False
        last = self.positions + count - 1 if position_ids is None else int(position_ids.max())
        if last >= self.position_limit and not self.step.is_beyond_profile:
            _log.warning(_BEYOND_PROFILE, last, self.position_limit)
        return last >= self.position_limit


def _check_not_repeated(
    cached_count: int, count: int, mask: torch.Tensor | None, position_ids: torch.Tensor | None
) -> None:
    """Rejects a call that starts again from the first token, which would be stored twice."""
    if mask is not None:
        is_repeated = mask.shape[-1] == count
    else:
        is_repeated = position_ids is not None and not position_ids[..., 0].any()
    if is_repeated:
        raise ValueError(
            f"expected the tokens after the {cached_count} that the cache holds, got {count} from "
            "position 0. generate() passes the whole sequence if use_cache is False, as some "
            "checkpoints save it: pass use_cache=True, or call readkv.transformers.enable(model). "
            "It also does so for assisted decoding, which must start from an empty cache"
        )
