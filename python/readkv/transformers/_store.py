"""The interface of one layer's key and value storage, independent of padding and transformers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch

#: One sequence's keys and values, each [1, heads, tokens, dim].
SequenceKV = tuple[torch.Tensor, torch.Tensor]


class Logits(NamedTuple):
    """How a layer forms its logits. The fields are those of readkv.Cache.attend."""

    scale: float | None = None
    window: int | None = None
    softcap: float | None = None
    sinks: torch.Tensor | None = None


class Store(ABC):
    """Sequences of tokens, each with its own length. Tensors are [batch, heads, tokens, dim]."""

    @abstractmethod
    def append(self, keys: torch.Tensor, values: torch.Tensor, counts: list[int] | None) -> None:
        """Adds each sequence's last `counts[sequence]` tokens, or all."""

    @abstractmethod
    def attend(self, queries: torch.Tensor, logits: Logits, full: bool) -> torch.Tensor:
        """Causal attention for each sequence's last tokens. `full` requests all stored bits.

        A sequence may have fewer tokens than queries. Its first queries are then pads.
        `dense_attention` applies the scale, window, soft cap and sinks of `logits` exactly.
        """

    def attend_prompt(
        self, queries: torch.Tensor, new_tokens: Sequence[SequenceKV], logits: Logits, full: bool
    ) -> torch.Tensor:
        """`attend` for many queries. `new_tokens` has the exact tokens of the last append."""
        return self.attend(queries, logits, full)

    @abstractmethod
    def crop(self, lengths: Sequence[int]) -> None:
        """Keeps each sequence's first tokens."""

    @abstractmethod
    def drop(self, counts: Sequence[int]) -> None:
        """Removes each sequence's first tokens."""

    @abstractmethod
    def select(self, rows: Sequence[int]) -> None:
        """Replaces sequence i by the previous sequence `rows[i]`."""

    @property
    @abstractmethod
    def lengths(self) -> list[int]: ...

    @property
    @abstractmethod
    def nbytes(self) -> int: ...

    @property
    @abstractmethod
    def bits_read(self) -> float:
        """What a query reads of each scalar that it sees, on average and with all metadata."""
