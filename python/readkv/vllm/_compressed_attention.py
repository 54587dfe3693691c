"""Runs each step of a compressed layer: the append, the decodes and the prompts."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from vllm.logger import init_logger
from vllm.platforms import current_platform

from ._metadata import Sequences, Step
from ._prompt_batches import LayerCache, LayerShape
from ._rank import Storage

# Each imports vLLM's kernels for its own device.
if TYPE_CHECKING or not current_platform.is_cpu():
    from ._gpu_prompts import GPUPromptAttention as _PromptAttention
else:
    from ._cpu_prompts import CPUPromptAttention as _PromptAttention

_log = init_logger("vllm.readkv")
_Attend = Callable[..., None]
_NO_DENSE_KERNEL = (
    "vLLM has no dense kernel on this device for dtype=%s, key_dim=%d and value_dim=%d, so "
    "ReadKV's full reader attends the prompts of those layers, which may be much slower."
)


class CompressedAttention:
    def __init__(self, storage: Storage, shape: LayerShape, sinks: torch.Tensor | None) -> None:
        self._profile, self._kernels = storage.profile, storage.kernels
        self._has_keys, self._sinks = shape.has_keys, sinks
        plan, bits_read, geometry = storage.kernels.plan, storage.bits_read, storage.geometry
        plan.bind(plan.allocate(1, plan.page_bytes), profile=storage.profile)  # Uploads it.
        options: dict[str, Any] = {
            "scale": shape.scale,
            "window": shape.window,
            "softcap": shape.softcap,
            "sinks": None if sinks is None else plan.view(sinks),
            "workspace": storage.kernels.workspace,
        }
        self._attend_decodes: _Attend = functools.partial(
            plan.attend, **options, **storage.read_options
        )
        self._attend_in_full: _Attend = functools.partial(
            storage.kernels.full_reader.attend, **options
        )
        self._get_bits_read = functools.cache(
            lambda count: None if bits_read is None else plan.view(bits_read[:count])
        )
        dense = _PromptAttention(shape)
        self._prompt_attention = dense if dense.is_supported else None
        if not dense.is_supported:
            _log.warning_once(_NO_DENSE_KERNEL, shape.dtype, geometry.key_dim, geometry.value_dim)

    def allocate_temporaries(self, query: torch.Tensor) -> None:
        """Shows the peak memory of a step to vLLM's memory profiler."""
        if self._prompt_attention:
            self._prompt_attention.allocate_temporaries(query)

    def run_step(
        self,
        step: Step,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        output: torch.Tensor,
    ) -> None:
        plan, prompt_attention = self._kernels.plan, self._prompt_attention
        # vLLM's shape is [blocks, heads, tokens, bytes], of which only a block's size applies here.
        pages = plan.view(kv_cache.view(-1, plan.page_bytes))
        decodes = step.decodes
        table, lengths = (decodes.page_table, decodes.lengths) if decodes else (None, None)
        cache = plan.bind(pages, table, lengths, self._profile)
        if self._has_keys:
            k, v = _select_tokens(key, step.tokens), _select_tokens(value, step.tokens)
            plan.append(cache, k, v, slots=step.slots, workspace=self._kernels.workspace)
        if decodes:
            self._attend_decodes(
                cache,
                _select_tokens(query, decodes.tokens),
                _select_tokens(output, decodes.tokens),
                query_starts=decodes.query_starts,
                bits_read=self._get_bits_read(decodes.tokens.stop),
            )
        if step.prompts and prompt_attention:
            stored = LayerCache(plan, pages, self._profile)
            prompt_attention.attend(step.prompts, stored, query, key, value, self._sinks, output)
        for prompt in step.short_prompts + (() if prompt_attention else step.get_each_prompt()):
            self._attend_prompt_from_cache(prompt, pages, query, output)

    def _attend_prompt_from_cache(
        self, prompt: Sequences, pages: object, query: torch.Tensor, output: torch.Tensor
    ) -> None:
        plan = self._kernels.full_reader
        cache = plan.bind(pages, prompt.page_table, prompt.lengths, self._profile)
        q, out = (tensor[None, prompt.tokens].transpose(1, 2) for tensor in (query, output))
        self._attend_in_full(cache, q, out)


def _select_tokens(tensor: torch.Tensor, tokens: slice) -> torch.Tensor:
    """`tokens` starts at 0. Slicing costs microseconds, and most steps use the whole tensor."""
    return tensor if tokens.stop == tensor.shape[0] else tensor[tokens]
