"""Other methods, simulated for evaluation only, on one sequence with no pads.

All queries of a call are computed at once, and each sees the cache as it would while decoding.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

import torch

from ..._options.geometry import DENSE_BITS
from ...transformers import DenseStore, Logits
from . import codes
from .codes import GROUP, PARAMETER_BITS

Rounder = Callable[[torch.Tensor], torch.Tensor]

_KIVI_RESIDUAL = 128
# Of the tokens that SparQ selects, this fraction are always the latest.
_SPARQ_LOCAL_FRACTION = 1 / 4


class RoundedStore(DenseStore):
    """A code that is applied to each token once, and read in full."""

    def __init__(
        self,
        keys: torch.Tensor,
        values: torch.Tensor,
        rounders: tuple[Rounder, Rounder],
        bits: float,
    ) -> None:
        super().__init__(keys, values)
        self._rounders, self._bits = rounders, bits

    def append(self, keys: torch.Tensor, values: torch.Tensor, counts: list[int] | None) -> None:
        pairs = zip(self._rounders, (keys, values), strict=True)
        keys, values = (code(x.float()).to(x.dtype) for code, x in pairs)
        super().append(keys, values, counts)

    @property
    def bits_read(self) -> float:
        return self._bits

    @property
    def nbytes(self) -> int:
        return round(sum(x.numel() for x in self.rows[0]) * self._bits / 8)


def create_ggml_store(keys: torch.Tensor, values: torch.Tensor, bits: int) -> RoundedStore:
    code = {4: codes.round_to_q4_0, 8: codes.round_to_q8_0}[bits]
    return RoundedStore(keys, values, (code, code), bits + PARAMETER_BITS / GROUP)


def create_fp8_store(keys: torch.Tensor, values: torch.Tensor) -> RoundedStore:
    return RoundedStore(keys, values, (codes.round_to_fp8, codes.round_to_fp8), 8)


def create_turboquant_store(keys: torch.Tensor, values: torch.Tensor, bits: int) -> RoundedStore:
    rounders = (
        partial(codes.round_to_rotated_lloyd_max, bits=bits),
        partial(codes.round_to_min_max, bits=bits),
    )
    # A key's norm, and a value's scale and zero point.
    metadata = 3 * PARAMETER_BITS / (keys.shape[3] + values.shape[3])
    return RoundedStore(keys, values, rounders, bits + metadata)


class _Step:
    """One call, as [kv_heads, group, queries, ...] tensors in float32."""

    def __init__(
        self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, logits: Logits
    ) -> None:
        self.queries = queries[0].float().unflatten(0, (keys.shape[1], -1))
        self.keys, self.values = keys[0, :, None].float(), values[0, :, None].float()
        self.tokens = torch.arange(keys.shape[2], device=keys.device)
        self.positions = self.tokens[-queries.shape[2] :, None]
        #: How far each token lies before each query.
        self.ages = self.positions - self.tokens
        self.visible = (self.ages >= 0) & (self.ages < (logits.window or len(self.tokens)))
        self._logits = logits

    def compute_softmax(self, products: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        scale, softcap, sinks = self._logits.scale, self._logits.softcap, self._logits.sinks
        scores = products * (self.queries.shape[3] ** -0.5 if scale is None else scale)
        if softcap is not None:
            scores = softcap * torch.tanh(scores / softcap)
        scores = scores.masked_fill_(~mask, -torch.inf)
        if sinks is None:
            return scores.softmax(-1)
        sinks = sinks.float().view(*scores.shape[:2], 1, 1).expand(*scores.shape[:3], 1)
        return torch.cat([scores, sinks], dim=-1).softmax(-1)[..., :-1]


class _QueryDependentStore(DenseStore):
    """A method whose reads depend on the query. Its bits read are the mean of all its steps."""

    def __init__(self, keys: torch.Tensor, values: torch.Tensor) -> None:
        super().__init__(keys, values)
        _, self._heads, _, self._key_dim = map(int, keys.shape)
        self._value_dim = int(values.shape[3])
        self._dropped = self._bits_read = self._tokens_seen = 0

    @abstractmethod
    def _attend_step(self, step: _Step) -> tuple[torch.Tensor, int]:
        """The output, and the bits that all the queries read of one KV head."""

    def attend(self, queries: torch.Tensor, logits: Logits, full: bool) -> torch.Tensor:
        step = _Step(queries, *self.rows[0], logits)
        output, bits = self._attend_step(step)
        self._bits_read += bits
        self._tokens_seen += int(step.visible.sum())
        return output.flatten(0, 1)[None].to(queries.dtype)

    def drop(self, counts: Sequence[int]) -> None:
        """Only counts them, so that groups of tokens stay as they were."""
        self._dropped += counts[0]

    def crop(self, lengths: Sequence[int]) -> None:
        super().crop([lengths[0] + self._dropped])

    @property
    def lengths(self) -> list[int]:
        return [super().lengths[0] - self._dropped]

    @property
    def bits_read(self) -> float:
        return self._bits_read / self._tokens_seen / (self._key_dim + self._value_dim)


class Kivi(_QueryDependentStore):
    """Keys are coded along tokens and values along channels. The latest of both stay dense.

    Dense keys accumulate until there are 128, and are then all coded. Dense values are a queue of
    128.
    """

    def __init__(self, keys: torch.Tensor, values: torch.Tensor, bits: int) -> None:
        super().__init__(keys, values)
        self._bits = bits

    def _attend_step(self, step: _Step) -> tuple[torch.Tensor, int]:
        keys = step.keys.mT
        coded_keys = keys.clone()
        whole = keys.shape[3] // GROUP * GROUP
        coded_keys[..., :whole] = self._round_groups(keys[..., :whole])
        old_keys = step.tokens < step.positions // _KIVI_RESIDUAL * _KIVI_RESIDUAL
        old_values = step.ages >= _KIVI_RESIDUAL
        products = torch.where(old_keys, step.queries @ coded_keys, step.queries @ keys)
        weights = step.compute_softmax(products, step.visible)
        old = weights * old_values
        output = old @ self._round_groups(step.values) + (weights - old) @ step.values
        counts = (int((step.visible & kind).sum()) for kind in (True, old_keys, old_values))
        return output, self._count_bits(*counts)

    def _round_groups(self, x: torch.Tensor) -> torch.Tensor:
        return codes.round_to_min_max(codes.reshape_to_groups(x), self._bits).flatten(-2)

    def _count_bits(self, tokens: int, old_keys: int, old_values: int) -> int:
        saved = DENSE_BITS - self._bits - 2 * PARAMETER_BITS // GROUP
        coded = old_keys * self._key_dim + old_values * self._value_dim
        return DENSE_BITS * tokens * (self._key_dim + self._value_dim) - saved * coded

    @property
    def nbytes(self) -> int:
        (length,) = self.lengths
        dense_keys = (length + self._dropped - 1) % _KIVI_RESIDUAL + 1
        old = max(length - dense_keys, 0), max(length - _KIVI_RESIDUAL, 0)
        return self._heads * self._count_bits(length, *old) // 8


class SparQ(_QueryDependentStore):
    """Scores all tokens on a few channels, reads the best in full, and fills in the mean value."""

    def __init__(self, keys: torch.Tensor, values: torch.Tensor, channels: int, tokens: int):
        super().__init__(keys, values)
        if channels > self._key_dim:
            raise ValueError(f"expected at most {self._key_dim} channels, got {channels}")
        self._channels, self._tokens = channels, tokens

    def _attend_step(self, step: _Step) -> tuple[torch.Tensor, int]:
        sizes = step.queries.abs()
        probes = step.queries * _select_largest(sizes.sum(1, keepdim=True), self._channels)
        # Fewer channels give smaller logits, which a lower temperature makes up for.
        fraction = probes.abs().sum(-1, keepdim=True) / sizes.sum(-1, keepdim=True)
        probes = (probes / fraction.sqrt()).nan_to_num()
        estimates = step.compute_softmax(probes @ step.keys.mT, step.visible)

        local = step.ages <= self._tokens * _SPARQ_LOCAL_FRACTION
        ranks = estimates.sum(1, keepdim=True).where(~local, torch.inf).where(step.visible, -1)
        is_selected = (
            _select_largest(ranks, self._tokens + 1) & step.visible
        )  # With the query's own token.
        missed = (estimates * ~is_selected).sum(-1, keepdim=True)
        seen = step.visible.sum(-1, keepdim=True)
        mean = (step.visible / seen) @ step.values
        exact = step.compute_softmax(step.queries @ step.keys.mT, is_selected) @ step.values

        whole = seen.clamp(max=self._tokens + 1) * (self._key_dim + self._value_dim)
        scalars = seen * self._channels + whole + self._value_dim
        return (1 - missed) * exact + missed * mean, DENSE_BITS * int(scalars.sum())

    @property
    def nbytes(self) -> int:
        scalars = self.lengths[0] * (self._key_dim + self._value_dim) + self._value_dim
        return self._heads * scalars * DENSE_BITS // 8


def _select_largest(x: torch.Tensor, count: int) -> torch.Tensor:
    """A mask of the `count` largest elements along the last axis."""
    indices = x.topk(min(count, x.shape[-1]), sorted=False).indices
    return torch.zeros_like(x, dtype=torch.bool).scatter_(-1, indices, True)
