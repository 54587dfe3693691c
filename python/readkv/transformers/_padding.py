"""Which of a layer's positions hold tokens. transformers counts pads, and stores never see them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Bools = NDArray[np.bool_]


class Chunk(NamedTuple):
    """The pads of the positions that one call adds."""

    #: Each sequence's tokens, or None if there are no pads.
    counts: list[int] | None = None
    #: [batch, positions]: an order that puts the pads first, unless they already are.
    order: NDArray[np.intp] | None = None


class Padding(NamedTuple):
    batch: int
    positions: int = 0
    #: [batch, positions], or None if there are no pads. The layers share it.
    token_mask: Bools | None = None

    def extend_positions(
        self, token_mask: Bools | None, added_count: int
    ) -> tuple["Padding", Chunk]:
        """Validates the attention mask of a call that adds `added_count` positions."""
        positions = self.positions + added_count
        if token_mask is not None and token_mask.shape != (self.batch, positions):
            raise ValueError(
                f"attention_mask: expected shape [{self.batch}, {positions}], for the cached "
                f"tokens and the new ones, got {list(token_mask.shape)}"
            )
        if token_mask is not None and token_mask.all():
            token_mask = None
        after = Padding(self.batch, positions, token_mask)
        if token_mask is None and self.token_mask is None:
            return after, Chunk()
        past, new = np.hsplit(after._get_dense_mask(), [self.positions])
        if not np.array_equal(past, self._get_dense_mask()):
            raise ValueError(
                "attention_mask: expected the cached positions to be masked as they were when they "
                "were added, got other pads. Pads are not stored, and tokens cannot be hidden later"
            )
        if new.all():
            return after, Chunk()
        is_left_padded = not (new[:, :-1] > new[:, 1:]).any()
        order = None if is_left_padded else np.argsort(new, axis=1, kind="stable")
        return after, Chunk(new.sum(axis=1).tolist(), order)

    def crop_positions(self, positions: int) -> "Padding":
        token_mask = None if self.token_mask is None else self.token_mask[:, :positions]
        return Padding(self.batch, positions, token_mask)

    def select_sequences(self, indices: list[int]) -> "Padding":
        return Padding(
            len(indices),
            self.positions,
            None if self.token_mask is None else self.token_mask[indices],
        )

    def count_tokens(self) -> NDArray[np.int64]:
        """The tokens appended to each sequence, including dropped ones."""
        counts: NDArray[np.int64] = self._get_dense_mask().sum(axis=1)
        return counts

    def _get_dense_mask(self) -> Bools:
        return (
            np.ones((self.batch, self.positions), bool)
            if self.token_mask is None
            else self.token_mask
        )
