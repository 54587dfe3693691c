"""Prompts on FlashAttention: the step's raw keys, merged with chunks of the dequantized prefix."""

from typing import Any, NamedTuple

import torch
from vllm.v1.attention.backends import fa_utils

from ._prompt_batches import CHUNK_BYTES, Batch, LayerCache, LayerShape, PromptSequences

_MAX_DIM_BEFORE_VERSION_4 = 256
# With a bound of 1, FlashAttention 2 transposes the heads and assumes a query in every sequence.
_MIN_QUERY_BOUND = 2


class _Call(NamedTuple):
    tokens: slice
    #: None selects the step's raw keys and values.
    batch: Batch | None
    arguments: dict[str, Any]


class GPUPromptAttention:
    def __init__(self, shape: LayerShape) -> None:
        dim = shape.geometry.key_dim
        self._shape, self._version = shape, fa_utils.get_flash_attn_version(head_size=dim)
        self.is_supported = (
            self._version is not None
            and shape.dtype != torch.float32
            and dim == shape.geometry.value_dim
            and (self._version == 4 or dim <= _MAX_DIM_BEFORE_VERSION_4)
        )

    def allocate_temporaries(self, query: torch.Tensor) -> None:
        """Shows the peak memory of `attend` to vLLM's memory profiler, which passes no cache."""
        torch.empty(CHUNK_BYTES * 3 // 2 + query.nbytes, dtype=torch.uint8, device=query.device)

    def attend(
        self,
        prompts: PromptSequences,
        cache: LayerCache,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        sinks: torch.Tensor | None,
        output: torch.Tensor,
    ) -> None:
        """The tensors hold all tokens of the step, and only those of `prompts` are attended."""
        shape = self._shape
        lse = query.new_empty((shape.q_heads, len(query)), dtype=torch.float32)
        for tokens, batch, arguments in prompts.get_calls(shape, _create_calls):
            if batch is None:
                k, v = key[tokens], value[tokens]
            else:
                k, v = cache.dequantize(shape, batch.source_pages, batch.source_lengths)
            merged = output[tokens], lse[:, tokens]
            partial = merged[0] if arguments["causal"] else torch.empty_like(merged[0])
            _, partial_lse = fa_utils.flash_attn_varlen_func(
                q=query[tokens],
                k=k,
                v=v,
                out=partial,
                softmax_scale=shape.scale,
                window_size=None if shape.window is None else [shape.window - 1, 0],
                softcap=shape.softcap or 0.0,
                return_softmax_lse=True,
                fa_version=self._version,
                **arguments,
            )
            del k, v  # The next chunk reuses the memory.
            if arguments["causal"]:
                merged[1].copy_(partial_lse)
            else:
                # FlashAttention 2 marks a sequence with no keys by +inf.
                partial_lse.masked_fill_(partial_lse == torch.inf, -torch.inf)
                cache.plan.merge(*merged, partial, partial_lse, *merged)
        if sinks is not None:
            output[prompts.tokens].mul_((lse[:, prompts.tokens].T - sinks).sigmoid_()[..., None])


def _create_calls(prompts: PromptSequences, shape: LayerShape) -> list[_Call]:
    """Each query is in one causal call, and those come first. The others are merged into them."""
    max_pages = shape.count_chunk_pages(prompts.page_tokens)
    # A window cannot span two calls, since each aligns it with its own last key.
    if shape.has_keys and not (shape.window and any(x.start for x in prompts.positions)):
        starts = prompts.upload([start - prompts.tokens.start for start in prompts.query_starts])
        max_length = max(_MIN_QUERY_BOUND, *map(len, prompts.positions))
        sizes = {"max_seqlen_q": max_length, "max_seqlen_k": max_length}
        arguments = {"cu_seqlens_q": starts, "cu_seqlens_k": starts, "causal": True} | sizes
        calls, causal_keys = [_Call(prompts.tokens, None, arguments)], prompts.positions
    else:
        causal_keys = prompts.find_recent_keys(shape.window or 1)
        batches = prompts.create_batches(causal_keys, max_pages, may_subdivide=False)
        calls = [_create_cached_call(batch, is_causal=True) for batch in batches]
    prefixes = [] if shape.window else [range(keys.start) for keys in causal_keys]
    batches = prompts.create_batches(prefixes, max_pages, may_subdivide=True)
    return calls + [_create_cached_call(batch, is_causal=False) for batch in batches]


def _create_cached_call(batch: Batch, is_causal: bool) -> _Call:
    arguments = {
        "cu_seqlens_q": batch.query_starts,
        "seqused_k": batch.key_counts,
        "block_table": batch.scratch_table,
        "max_seqlen_q": max(_MIN_QUERY_BOUND, batch.max_query_count),
        "max_seqlen_k": batch.max_key_count,
        "causal": is_causal,
    }
    return _Call(batch.tokens, batch, arguments)
