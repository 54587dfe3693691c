"""Divides the keys of a step's prompts into batches of bounded size, and dequantizes them."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import torch
from vllm.utils.torch_utils import async_tensor_h2d

from .._options.geometry import Geometry
from .._plan.plan import Plan
from .._profile.profile import Profile

#: The size of one chunk of dequantized keys and values, in float32.
CHUNK_BYTES = 128 * 2**20

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class LayerShape:
    """All that a layer's calls of dense attention depend on, apart from the step."""

    q_heads: int
    geometry: Geometry
    dtype: torch.dtype
    scale: float
    window: int | None
    softcap: float | None
    #: False if the layer reads another's cache, and so is not given the step's keys.
    has_keys: bool

    def count_chunk_pages(self, page_tokens: int) -> int:
        scalars = 2 * page_tokens * self.geometry.kv_heads * self.geometry.key_dim
        return max(CHUNK_BYTES // (scalars * torch.float32.itemsize), 1)


class Batch(NamedTuple):
    """Consecutive sequences, each with a range of its keys copied to consecutive scratch pages."""

    #: Of the step.
    tokens: slice
    query_starts: torch.Tensor
    key_counts: torch.Tensor
    scratch_table: torch.Tensor
    max_query_count: int
    max_key_count: int
    #: For each scratch page: the cache's page, and how many of its tokens to dequantize.
    source_pages: torch.Tensor
    source_lengths: torch.Tensor


class PromptSequences:
    """Consecutive sequences of a step."""

    def __init__(
        self, query_starts: list[int], lengths: list[int], table: torch.Tensor, page_tokens: int
    ) -> None:
        self.query_starts, self.page_tokens, self._table = query_starts, page_tokens, table
        self.tokens = slice(query_starts[0], query_starts[-1])
        counts = [stop - start for start, stop in itertools.pairwise(query_starts)]
        #: The positions of each sequence's queries. A padding sequence has none.
        self.positions = [
            range(length - count, length) if count else range(0)
            for length, count in zip(lengths, counts, strict=True)
        ]
        self._calls: dict[LayerShape, Any] = {}

    def get_calls(
        self, shape: LayerShape, create: Callable[["PromptSequences", LayerShape], _Result]
    ) -> _Result:
        """Layers of one shape share the result of `create`."""
        if shape not in self._calls:
            self._calls[shape] = create(self, shape)
        calls: _Result = self._calls[shape]
        return calls

    def upload(self, values: Any) -> torch.Tensor:
        tensor: torch.Tensor = async_tensor_h2d(values, self._table.device, torch.int32)
        return tensor

    def find_recent_keys(self, window: int) -> list[range]:
        """Each sequence's keys from the start of the first page that `window` reaches."""
        page_tokens = self.page_tokens
        return [
            range(max(queries.start - window + 1, 0) // page_tokens * page_tokens, queries.stop)
            for queries in self.positions
        ]

    def create_batches(
        self, ranges: list[range], max_pages: int, may_subdivide: bool, skips_step: bool = False
    ) -> Iterator[Batch]:
        """`ranges` holds each sequence's key positions, from the start of a page.

        A batch has at most `max_pages` pages, unless one sequence has more and `may_subdivide` is
        false. With `skips_step`, the step's own tokens get scratch memory but are not dequantized.
        """
        pending: dict[int, range] = {}
        free_pages = max_pages
        for index, keys in enumerate(ranges):
            chunk_tokens = max_pages * self.page_tokens if may_subdivide else max(len(keys), 1)
            for start in keys[::chunk_tokens]:
                chunk = range(start, min(start + chunk_tokens, keys.stop))
                page_count = len(chunk[:: self.page_tokens])
                if pending and page_count > free_pages:
                    yield self._create_batch(pending, skips_step)
                    pending, free_pages = {}, max_pages
                pending[index] = chunk
                free_pages -= page_count
        if pending:
            yield self._create_batch(pending, skips_step)

    def _create_batch(self, ranges: dict[int, range], skips_step: bool) -> Batch:
        indices, page_tokens = range(min(ranges), max(ranges) + 1), self.page_tokens
        key_counts = [len(ranges.get(index, ())) for index in indices]
        scratch_table = torch.zeros(
            len(indices), -(-max(key_counts) // page_tokens), dtype=torch.int32
        )
        sources: list[tuple[int, int, int]] = []
        for index, keys in ranges.items():
            starts, stop = (
                keys[::page_tokens],
                self.positions[index].start if skips_step else keys.stop,
            )
            scratch_pages = torch.arange(len(starts)) + len(sources)
            scratch_table[index - indices.start, : len(starts)] = scratch_pages
            sources += [
                (index, start // page_tokens, min(max(stop - start, 0), page_tokens))
                for start in starts
            ]
        sequence_indices, columns, lengths = self.upload(list(zip(*sources, strict=True)))
        query_starts = self.query_starts[indices.start : indices.stop + 1]
        return Batch(
            slice(query_starts[0], query_starts[-1]),
            self.upload([start - query_starts[0] for start in query_starts]),
            self.upload(key_counts),
            self.upload(scratch_table),
            max(len(self.positions[index]) for index in indices),
            max(key_counts),
            self._table[sequence_indices, columns],
            lengths,
        )


class LayerCache(NamedTuple):
    """A layer's pages, which already contain the step's tokens."""

    plan: Plan
    pages: object
    profile: Profile | None

    def dequantize(
        self, shape: LayerShape, source_pages: torch.Tensor, lengths: torch.Tensor
    ) -> torch.Tensor:
        """Returns keys and values as [2, pages, page_tokens, heads, dim]."""
        geometry = shape.geometry
        sizes = 2, len(lengths), self.plan.page_tokens, geometry.kv_heads, geometry.key_dim
        # Dense kernels multiply the values past a sequence's end by zero, so those must be finite.
        result = torch.zeros(sizes, dtype=torch.float32, device=lengths.device)
        cache = self.plan.bind(self.pages, source_pages[:, None], lengths, self.profile)
        self.plan.dequantize(cache, *result.transpose(2, 3))
        return result.to(shape.dtype)
