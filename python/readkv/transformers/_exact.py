"""Exact attention in PyTorch, with memory linear in the tokens. Tensors are as for a Store."""

import itertools
from collections.abc import Iterable, Iterator

import torch
from torch.nn.functional import scaled_dot_product_attention

from ._store import Logits, SequenceKV

# Bounds the logits or the mask that exist at once.
_QUERY_BLOCK = 256

#: An output, and the float32 [batch, heads, tokens, 1] log-sum-exp of its logits.
_Partial = tuple[torch.Tensor, torch.Tensor]
#: Queries, the keys and values that they may see, and a mask unless they see all.
_Block = tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor | None]


def dense_attention(
    queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, logits: Logits
) -> torch.Tensor:
    """Causal attention over [batch, heads, tokens, dim]. The queries are the last tokens'."""
    count, length = queries.shape[2], keys.shape[2]
    window = min(logits.window or length, length)
    is_plain = logits.softcap is None and logits.sinks is None
    # Unequal dims select PyTorch's math kernel, which holds all logits.
    if is_plain and count == length == window and keys.shape[3] == values.shape[3]:
        return _run_sdpa(queries, keys, values, None, logits.scale, is_causal=True)
    blocks = _split_causal_blocks(queries, keys, values, window)
    outputs = [_attend_masked(*block, logits) for block in blocks]
    return outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=2)


def _attend_masked(
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    visible: torch.Tensor | None,
    logits: Logits,
) -> torch.Tensor:
    """`visible`, a [queries, keys] mask, replaces causality and the window."""
    if logits.softcap is None and logits.sinks is None:
        return _run_sdpa(queries, keys, values, visible, logits.scale)
    partial = _attend_explicitly(queries, keys, values, visible, logits)
    return _apply_sinks(partial, logits.sinks).to(queries.dtype)


def attend_after_prefix(
    queries: torch.Tensor, new_tokens: SequenceKV, prefix: Iterable[SequenceKV], logits: Logits
) -> torch.Tensor:
    """Attends causally to `new_tokens`, and to all chunks of `prefix`. There is no window."""
    (keys, values), count = new_tokens, queries.shape[2]
    if count < keys.shape[2]:  # The fused kernels align a causal mask with the first key.
        prefix = itertools.chain(prefix, [(keys[:, :, :-count], values[:, :, :-count])])
    keys, values = keys[:, :, -count:], values[:, :, -count:]
    output, lse = _attend_with_lse(queries, keys, values, logits, is_causal=True)
    output = output.float()
    for chunk in prefix:
        chunk_output, chunk_lse = _attend_with_lse(queries, *chunk, logits, is_causal=False)
        output.lerp_(chunk_output.float(), (chunk_lse - lse).sigmoid())
        lse = torch.logaddexp(lse, chunk_lse)
    return _apply_sinks((output, lse), logits.sinks).to(queries.dtype)


def _split_causal_blocks(
    queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, window: int
) -> Iterator[_Block]:
    first = keys.shape[2] - queries.shape[2]
    for block in queries.split(_QUERY_BLOCK, dim=2):
        start, stop = max(first - window + 1, 0), first + block.shape[2]
        visible = None
        if block.shape[2] > 1:
            positions = torch.arange(start, stop, device=keys.device)
            distances = positions[first - start :, None] - positions
            visible = (distances >= 0) & (distances < window)
        yield block, keys[:, :, start:stop], values[:, :, start:stop], visible
        first = stop


def _equalize_heads(
    queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, is_masked: bool
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Gives each query head a KV head without copying keys. Outputs keep their element order.

    On CUDA, `enable_gqa` with float32 or a mask selects the math kernel, which holds all logits.
    """
    batch, kv_heads = keys.shape[:2]
    if not is_masked:
        return queries.reshape(batch, kv_heads, -1, queries.shape[3]), keys, values
    queries = queries.reshape(batch * kv_heads, -1, *queries.shape[2:])
    keys, values = (
        tensor.flatten(0, 1)[:, None].expand(-1, queries.shape[1], -1, -1)
        for tensor in (keys, values)
    )
    return queries, keys, values


def _run_sdpa(
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    visible: torch.Tensor | None,
    scale: float | None,
    is_causal: bool = False,
) -> torch.Tensor:
    inputs = _equalize_heads(queries, keys, values, is_causal or visible is not None)
    output = scaled_dot_product_attention(*inputs, visible, is_causal=is_causal, scale=scale)
    return output.reshape(*queries.shape[:3], -1)


def _attend_with_lse(
    queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, logits: Logits, is_causal: bool
) -> _Partial:
    """Calls the kernels behind scaled_dot_product_attention, which discards the log-sum-exp."""
    if logits.softcap is not None or keys.shape[3] != values.shape[3]:
        blocks: Iterable[_Block] = (
            _split_causal_blocks(queries, keys, values, keys.shape[2])
            if is_causal
            else ((block, keys, values, None) for block in queries.split(_QUERY_BLOCK, dim=2))
        )
        outputs, lses = zip(*(_attend_explicitly(*block, logits) for block in blocks), strict=True)
        return torch.cat(outputs, dim=2), torch.cat(lses, dim=2)
    inputs = _equalize_heads(queries, keys, values, is_causal)
    if queries.is_cpu:
        output, lse = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
            *inputs, is_causal=is_causal, scale=logits.scale
        )
    else:
        output, padded_lse, *_ = torch.ops.aten._scaled_dot_product_efficient_attention(
            *inputs, None, True, is_causal=is_causal, scale=logits.scale
        )
        lse = padded_lse[..., : output.shape[2]]
    return output.reshape(*queries.shape[:3], -1), lse.reshape(*queries.shape[:3], 1)


def _attend_explicitly(
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    visible: torch.Tensor | None,
    logits: Logits,
) -> _Partial:
    """Computes the logits as a tensor, for what the fused kernels lack. Sinks are left out."""
    scale = queries.shape[3] ** -0.5 if logits.scale is None else logits.scale
    grouped = queries.float().unflatten(1, (keys.shape[1], -1))
    scores = torch.einsum("bhgqd,bhtd->bhgqt", grouped * scale, keys.float())
    if logits.softcap is not None:
        scores = logits.softcap * torch.tanh(scores / logits.softcap)
    if visible is not None:
        scores.masked_fill_(~visible, -torch.inf)
    lse = scores.logsumexp(dim=-1, keepdim=True)
    output = torch.einsum("bhgqt,bhtd->bhgqd", (scores - lse).exp(), values.float())
    return output.flatten(1, 2), lse.flatten(1, 2)


def _apply_sinks(partial: _Partial, sinks: torch.Tensor | None) -> torch.Tensor:
    output, lse = partial
    return output if sinks is None else output * (lse - sinks.float()[:, None, None]).sigmoid()
