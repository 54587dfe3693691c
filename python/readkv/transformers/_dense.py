"""Uncompressed tokens: those of prompts, and of the layers that stay dense."""

from collections.abc import Iterable, Sequence

import torch

from ._exact import dense_attention
from ._store import Logits, SequenceKV, Store


def remove_padding(
    keys: torch.Tensor, values: torch.Tensor, counts: list[int] | None
) -> list[SequenceKV]:
    starts = [0] * len(keys) if counts is None else [keys.shape[2] - count for count in counts]
    sequences = zip(keys.split(1), values.split(1), starts, strict=True)
    return [(k[:, :, start:], v[:, :, start:]) for k, v, start in sequences]


def attend_by_sequence(
    queries: torch.Tensor, sequences: Sequence[SequenceKV], logits: Logits
) -> torch.Tensor:
    """Each sequence is attended alone, so it needs no mask and is independent of the batch."""
    output = queries.new_zeros((*queries.shape[:3], sequences[0][1].shape[3]))
    for sequence, (keys, values) in enumerate(sequences):
        if length := keys.shape[2]:
            index = slice(sequence, sequence + 1), slice(None), slice(-length, None)
            output[index] = dense_attention(queries[index], keys, values, logits)
    return output


class DenseStore(Store):
    """Uncompressed tokens. A simulated code can extend this class and override `append`.

    `rows` holds each sequence's keys and values, each [1, heads, tokens, dim]. The tensors are
    replaced, and never modified in place.
    """

    def __init__(self, keys: torch.Tensor, values: torch.Tensor) -> None:
        """An empty store for tokens like these."""
        self._store_copies(remove_padding(keys, values, [0] * len(keys)))

    def append(self, keys: torch.Tensor, values: torch.Tensor, counts: list[int] | None) -> None:
        pairs = zip(self.rows, remove_padding(keys, values, counts), strict=True)
        self.rows: list[SequenceKV] = [
            (torch.cat([k, new_k], dim=2), torch.cat([v, new_v], dim=2))
            for (k, v), (new_k, new_v) in pairs
        ]

    def attend(self, queries: torch.Tensor, logits: Logits, full: bool) -> torch.Tensor:
        return attend_by_sequence(queries, self.rows, logits)

    def crop(self, lengths: Sequence[int]) -> None:
        pairs = zip(self.rows, lengths, strict=True)
        self._store_copies((k[:, :, :length], v[:, :, :length]) for (k, v), length in pairs)

    def drop(self, counts: Sequence[int]) -> None:
        pairs = zip(self.rows, counts, strict=True)
        self._store_copies((k[:, :, count:], v[:, :, count:]) for (k, v), count in pairs)

    def select(self, rows: Sequence[int]) -> None:
        self.rows = [self.rows[index] for index in rows]

    @property
    def device(self) -> str:
        return str(self.rows[0][0].device)

    @property
    def lengths(self) -> list[int]:
        return [keys.shape[2] for keys, _ in self.rows]

    @property
    def nbytes(self) -> int:
        return sum({id(tensor): tensor.nbytes for pair in self.rows for tensor in pair}.values())

    @property
    def bits_read(self) -> float:
        return float(8 * self.rows[0][0].element_size())

    def _store_copies(self, views: Iterable[SequenceKV]) -> None:
        """Copies, since a view would keep the whole storage alive."""
        self.rows = [(keys.clone(), values.clone()) for keys, values in views]
