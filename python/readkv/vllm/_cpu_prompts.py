"""Prompts on vLLM's CPU kernel, over a scratch cache of raw keys and the dequantized prefix.

That kernel gives no log-sum-exp to merge by, so the scratch cache holds whole sequences of one
layer.
"""

from typing import NamedTuple

import torch
from vllm import envs

# vLLM's releases define `ops` in different modules.
from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackend, _get_attn_isa, ops

from .. import _core
from ._prompt_batches import Batch, LayerCache, LayerShape, PromptSequences


class _Call(NamedTuple):
    batch: Batch
    #: Where the step's raw tokens go in the scratch cache.
    slots: torch.Tensor
    schedule: torch.Tensor
    isa: str


class CPUPromptAttention:
    def __init__(self, shape: LayerShape) -> None:
        self._shape, dim = shape, shape.geometry.key_dim
        has_equal_dims = dim == shape.geometry.value_dim
        self.is_supported = has_equal_dims and CPUAttentionBackend.supports_head_size(dim)

    def allocate_temporaries(self, query: torch.Tensor) -> None:
        """vLLM's CPU worker does not size its cache by the peak memory."""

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
        shape, page_tokens = self._shape, prompts.page_tokens
        chunk_pages = shape.count_chunk_pages(page_tokens)
        for batch, slots, schedule, isa in prompts.get_calls(shape, _create_calls):
            page_shape = shape.geometry.kv_heads, page_tokens, shape.geometry.key_dim
            scratch = query.new_zeros(2, len(batch.source_pages), *page_shape).unbind()
            for pages in batch.source_lengths.nonzero().flatten().split(chunk_pages):
                if len(pages):
                    sources = batch.source_pages[pages], batch.source_lengths[pages]
                    k, v = cache.dequantize(shape, *sources).flatten(1, 2)
                    page_slots = pages[:, None] * page_tokens + torch.arange(page_tokens)
                    ops.cpu_attn_reshape_and_cache(k, v, *scratch, page_slots.flatten(), isa)
            if shape.has_keys:
                k, v = key[batch.tokens], value[batch.tokens]
                ops.cpu_attn_reshape_and_cache(k, v, *scratch, slots, isa)
            ops.cpu_attention_with_kv_cache(
                query=query[batch.tokens],
                key_cache=scratch[0],
                value_cache=scratch[1],
                output=output[batch.tokens],
                query_start_loc=batch.query_starts,
                seq_lens=batch.key_counts,
                scale=shape.scale,
                causal=True,
                alibi_slopes=None,
                sliding_window=shape.window or -1,
                block_table=batch.scratch_table,
                softcap=shape.softcap or 0,
                scheduler_metadata=schedule,
                s_aux=sinks,
            )


def _create_calls(prompts: PromptSequences, shape: LayerShape) -> list[_Call]:
    page_tokens, geometry = prompts.page_tokens, shape.geometry
    isa = _get_attn_isa(shape.dtype, page_tokens, geometry.key_dim)
    ranges = prompts.find_recent_keys(shape.window or _core.MAX_TOKENS)
    max_pages, calls = shape.count_chunk_pages(page_tokens), []
    for batch in prompts.create_batches(
        ranges, max_pages, may_subdivide=False, skips_step=shape.has_keys
    ):
        # A sequence's queries are its last keys.
        starts = batch.query_starts
        offsets = batch.scratch_table[:, 0].long() * page_tokens + batch.key_counts - starts[1:]
        slots = torch.arange(int(starts[-1])) + offsets.repeat_interleave(starts.diff())
        schedule = ops.cpu_attn_get_scheduler_metadata(
            num_reqs=len(batch.key_counts),
            num_heads=shape.q_heads,
            num_kv_heads=geometry.kv_heads,
            head_dim=geometry.key_dim,
            seq_lens=batch.key_counts,
            dtype=shape.dtype,
            query_start_loc=starts,
            causal=True,
            sliding_window_size=shape.window or -1,
            isa=isa,
            enable_kv_split=envs.VLLM_CPU_ATTN_SPLIT_KV,
        )
        calls.append(_Call(batch, slots, schedule, isa))
    return calls
