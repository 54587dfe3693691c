"""A layer's tokens as progressive codes, on the compiled kernels."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from .._cache.cache import Cache
from .._model_profile.model_profile import ModelProfile
from .._model_profile.read_policy import ReadPolicy
from .._options.geometry import SCALE_BITS
from .._options.reader import RatePair
from .._support.arrays import get_library
from ._exact import attend_after_prefix, dense_attention
from ._store import Logits, SequenceKV, Store

#: The most cached tokens of a global layer that a prompt dequantizes at once.
PREFIX_CHUNK_TOKENS = 2048
#: At a rate, the queries of this many tokens at the start of a sequence read all stored bits.
#: Their errors reach every later token, and so few tokens take no longer to read.
INITIAL_TOKENS = 32


class _ReadReport(NamedTuple):
    """What one call read to a tolerance or by a depth rule."""

    bits_read: torch.Tensor  # As AttendInfo's.
    lengths: list[int]
    window: int | None

    def compute_mean_rates(self) -> RatePair:
        """Each query counts by the number of tokens that it saw."""
        rates = self.bits_read.cpu().mean(2)
        lengths = torch.tensor(self.lengths)[:, None]
        counts = (lengths + torch.arange(1 - rates.shape[1], 1)).clamp(0, self.window)
        key_bits, value_bits = (
            (rates * counts[..., None]).sum((0, 1)) / counts.sum().clamp(1)
        ).tolist()
        return key_bits, value_bits


class CompressedStore(Store):
    def __init__(self, cache: Cache, profile: ModelProfile, layer: int, policy: ReadPolicy) -> None:
        self.cache = cache
        self._profile, self._layer = profile, layer
        self._report: _ReadReport | None = None
        self.set_policy(policy)

    def set_policy(self, policy: ReadPolicy) -> None:
        self._policy = policy
        #: Whether a decode step now reads all bits in place of the rate.
        self._read_all_bits = False
        self.rates = policy.get_rates(self._profile, self._layer, self.cache.stored_bits)
        is_adaptive = policy.reader == "adaptive"
        self._recent = policy.get_recent_count(self._profile)
        # A pair that the caller gives is used as it is.
        is_tuned = is_adaptive and not isinstance(policy.read_bits, (tuple, list))
        self._reads_initial_tokens_whole = is_tuned and self.cache.code == "uniform"
        self._measures_bits = policy.tolerance is not None or policy.depth_rule is not None
        if not self._measures_bits:
            self._report = None

    def append(self, keys: torch.Tensor, values: torch.Tensor, counts: list[int] | None) -> None:
        self.cache.append(keys, values, counts=counts)

    def attend(self, queries: torch.Tensor, logits: Logits, full: bool) -> torch.Tensor:
        if self._policy.tolerance is not None:
            return self._attend_to_tolerance(queries, logits, full)
        self._read_all_bits = full and queries.shape[2] == 1
        # In a shorter window, a sequence's length does not tell whether it is at its start.
        has_short_window = logits.window is not None and logits.window <= INITIAL_TOKENS
        if full or not self._reads_initial_tokens_whole or has_short_window:
            return self._attend_at_rates(None if full else self.rates, queries, logits)
        lengths, count = self.cache.lengths, queries.shape[2]
        if min(lengths) - count >= INITIAL_TOKENS:
            return self._attend_at_rates(self.rates, queries, logits)
        # The window hides nothing from the initial queries, and bounds the cost of the others.
        initial = self._attend_at_rates(None, queries, logits._replace(window=INITIAL_TOKENS))
        if max(lengths) <= INITIAL_TOKENS:
            self._read_all_bits = True
            return initial
        ends = torch.tensor(lengths, device=queries.device)[:, None, None, None]
        positions = ends + torch.arange(-count, 0, device=queries.device)[:, None]
        later = self._attend_at_rates(self.rates, queries, logits)
        is_initial = positions < INITIAL_TOKENS
        if (report := self._report) is not None:
            stored_bits = report.bits_read.new_tensor(self.cache.stored_bits)
            bits_read = torch.where(is_initial.transpose(1, 2), stored_bits, report.bits_read)
            self._report = report._replace(bits_read=bits_read)
        return torch.where(is_initial, initial, later)

    def attend_prompt(
        self, queries: torch.Tensor, new_tokens: Sequence[SequenceKV], logits: Logits, full: bool
    ) -> torch.Tensor:
        output = queries.new_zeros((*queries.shape[:3], self.cache.value_dim))
        for sequence, (tokens, length) in enumerate(zip(new_tokens, self.lengths, strict=True)):
            if count := tokens[0].shape[2]:
                index = slice(sequence, sequence + 1), slice(None), slice(-count, None)
                output[index] = self._attend_after_prefix(
                    queries[index], tokens, sequence, length - count, logits
                )
        return output

    def _attend_after_prefix(
        self,
        queries: torch.Tensor,
        tokens: SequenceKV,
        sequence: int,
        prefix_length: int,
        logits: Logits,
    ) -> torch.Tensor:
        library = get_library(queries, "queries")

        def dequantize_prefix(first: int) -> Iterator[SequenceKV]:
            for start in range(first, prefix_length, PREFIX_CHUNK_TOKENS):
                stop = min(start + PREFIX_CHUNK_TOKENS, prefix_length)
                keys, values = self.cache._dequantize_range(sequence, start, stop, library)
                yield keys.to(queries.dtype), values.to(queries.dtype)

        if logits.window is None:
            return attend_after_prefix(queries, tokens, dequantize_prefix(0), logits)
        chunks = *dequantize_prefix(max(prefix_length - logits.window + 1, 0)), tokens
        keys, values = (torch.cat(parts, dim=2) for parts in zip(*chunks, strict=True))
        return dense_attention(queries, keys, values, logits)

    def _prepare_report(self, queries: torch.Tensor, logits: Logits) -> _ReadReport:
        batch, _, count, _ = queries.shape
        shape = batch, count, self.cache.kv_heads, 2
        if self._report is not None and self._report.bits_read.shape == shape:
            bits_read = self._report.bits_read
        else:
            bits_read = queries.new_zeros(shape, dtype=torch.float32)
        return _ReadReport(bits_read, self.cache.lengths, logits.window)

    def _attend_to_tolerance(
        self, queries: torch.Tensor, logits: Logits, full: bool
    ) -> torch.Tensor:
        report = self._prepare_report(queries, logits)
        output = self.cache.attend(
            queries,
            tolerance=None if full else self._policy.tolerance,
            scale=logits.scale,
            window=logits.window,
            softcap=logits.softcap,
            sinks=logits.sinks,
            bits_read=report.bits_read,
        )
        self._report = report
        return output

    def _attend_at_rates(
        self, rates: RatePair | None, queries: torch.Tensor, logits: Logits
    ) -> torch.Tensor:
        report = self._prepare_report(queries, logits) if self._measures_bits else None
        output = self.cache.attend(
            queries,
            rates,
            scale=logits.scale,
            window=logits.window,
            softcap=logits.softcap,
            sinks=logits.sinks,
            reader=self._policy.reader,
            budget=self._policy.budget,
            recent=self._recent,
            depth_rule=None if rates is None else self._policy.depth_rule,
            bits_read=report and report.bits_read,
        )
        self._report = report
        return output

    def crop(self, lengths: Sequence[int]) -> None:
        self.cache.crop(lengths)

    def drop(self, counts: Sequence[int]) -> None:
        self.cache.drop(counts)

    def select(self, rows: Sequence[int]) -> None:
        self.cache.select(rows)

    @property
    def device(self) -> str:
        return self.cache.device

    @property
    def lengths(self) -> list[int]:
        return self.cache.lengths

    @property
    def nbytes(self) -> int:
        return self.cache.nbytes

    @property
    def bits_read(self) -> float:
        cache, (key_bits, value_bits) = self.cache, self.rates
        if self._read_all_bits:
            key_bits, value_bits = cache.stored_bits
        if self._measures_bits:
            if self._report is None:
                return 0.0
            key_bits, value_bits = self._report.compute_mean_rates()
        scales = 2 * SCALE_BITS if cache.profile.token_scales else 0
        bits = key_bits * cache.head_dim + value_bits * cache.value_dim + scales
        return bits / (cache.head_dim + cache.value_dim)
