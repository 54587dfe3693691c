"""The kernels as PyTorch custom ops, `readkv::append` and `readkv::attend`, for torch.compile."""

from collections.abc import Sequence
from typing import Any

import torch

from ._cache.cache import Cache
from ._options.reader import ReadBits
from ._support import torch_ops

__all__ = ["TraceableCache"]


def _append(
    handle: torch.Tensor, k: torch.Tensor, v: torch.Tensor, counts: torch.Tensor | None
) -> None:
    torch_ops.resolve_handle(handle).append(k, v, counts=counts)


def _attend(
    handle: torch.Tensor,
    q: torch.Tensor,
    value_dim: int,
    read_bits: Sequence[float],
    scale: float | None,
    window: int | None,
    softcap: float | None,
    sinks: torch.Tensor | None,
    alibi: torch.Tensor | None,
    mask: torch.Tensor | None,
    causal: bool,
    reader: str,
    budget: str,
    recent: int,
    tolerance: float | None,
) -> torch.Tensor:
    return torch_ops.resolve_handle(handle).attend(
        q,
        read_bits[0] if len(read_bits) == 1 else tuple(read_bits) or None,
        scale=scale,
        window=window,
        softcap=softcap,
        sinks=sinks,
        alibi=alibi,
        mask=mask,
        causal=causal,
        reader=reader,
        budget=budget,
        recent=recent,
        tolerance=tolerance,
    )


def _fake_attend(handle: torch.Tensor, q: torch.Tensor, value_dim: int, *_: Any) -> torch.Tensor:
    return q.new_empty((*q.shape[:3], value_dim))


_append_op = torch_ops.define_op("append", _append, lambda *_: None)
_attend_op = torch_ops.define_op("attend", _attend, _fake_attend)


class TraceableCache:
    """A Cache's append and attend, in a form that torch.compile keeps inside its graph.

    Create it outside the compiled function. Crop, drop and select through `cache`, also outside.
    A graph keeps the order of the calls, and serves every cache of the same geometry. Arrays must
    be tensors. A backward pass raises an error, and CUDA graphs exclude the ops: capture a Plan
    instead.
    """

    def __init__(self, cache: Cache) -> None:
        if not isinstance(cache, Cache):
            raise TypeError(f"cache: expected a readkv.Cache, got {type(cache).__name__}")
        self.cache = cache
        self._handle = torch_ops.create_handle(cache)
        self._value_dim = cache.value_dim

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.cache,)  # A copy needs a handle of its own.

    def append(
        self, k: torch.Tensor, v: torch.Tensor, *, counts: torch.Tensor | None = None
    ) -> None:
        """As Cache.append."""
        _append_op(self._handle, k.detach(), v.detach(), counts)

    def attend(
        self,
        q: torch.Tensor,
        read_bits: ReadBits = None,
        *,
        tolerance: float | None = None,
        scale: float | None = None,
        window: int | None = None,
        softcap: float | None = None,
        sinks: torch.Tensor | None = None,
        alibi: torch.Tensor | None = None,
        mask: torch.Tensor | None = None,
        causal: bool = True,
        reader: str = "adaptive",
        budget: str = "split",
        recent: int = 0,
    ) -> torch.Tensor:
        """As Cache.attend, without `depth_rule`, `bits_read` and `return_info`."""
        if isinstance(read_bits, (tuple, list)):
            rates: Sequence[float] = read_bits
        else:
            rates = () if read_bits is None else (read_bits,)
        options = scale, window, softcap, sinks, alibi, mask, causal, reader, budget, recent
        with torch.no_grad():
            output = _attend_op(self._handle, q, self._value_dim, rates, *options, tolerance)
        return torch_ops.forbid_gradient(output, q)
