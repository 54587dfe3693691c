"""Classifies each step's requests as decodes or prompts."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import torch
from vllm.config import VllmConfig
from vllm.platforms import current_platform
from vllm.v1.attention.backend import (
    AttentionCGSupport,
    AttentionMetadataBuilder,
    CommonAttentionMetadata,
    max_decode_query_len,
)
from vllm.v1.kv_cache_interface import AttentionSpec

from ._kernels import compute_table_width
from ._prompt_batches import PromptSequences
from ._rank import Rank


class Sequences(NamedTuple):
    """The requests of one attend: all that decode, packed, or one prompt."""

    tokens: slice
    page_table: object
    lengths: object
    #: Only for those that decode.
    query_starts: object = None


class Step(NamedTuple):
    """The arrays are views of vLLM's own, so a graph's replay sees their new contents."""

    tokens: slice
    slots: object
    decodes: Sequences | None
    #: The sequences after the last that decodes.
    prompts: PromptSequences | None = None
    #: The same, one by one. Only layers without a dense kernel need these views.
    get_each_prompt: Callable[[], tuple[Sequences, ...]] = tuple
    #: Short prompts that vLLM orders among the decodes. The full reader overwrites their output.
    short_prompts: tuple[Sequences, ...] = ()


class StepBuilder(AttentionMetadataBuilder[Step]):
    _cudagraph_support = AttentionCGSupport.UNIFORM_BATCH

    def __init__(
        self,
        kv_cache_spec: AttentionSpec,
        layer_names: list[str],
        vllm_config: VllmConfig,
        device: torch.device,
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        self._init_reorder_batch_threshold(1, supports_spec_as_decode=True)
        self._max_decode_tokens = max_decode_query_len(vllm_config)
        rank = Rank.latest
        self._reads_prompts_in_full = rank.settings.prefill == "full"
        self._plan = rank.get_any_plan()
        has_page_sized_blocks = not current_platform.is_cpu()
        self._pages_per_block = (
            1 if has_page_sized_blocks else kv_cache_spec.block_size // self._plan.page_tokens
        )
        self._read_log = rank.read_log if rank.read_log.is_reported_by(layer_names) else None

    def build(
        self,
        common_prefix_len: int,
        common_attn_metadata: CommonAttentionMetadata,
        fast_build: bool = False,
    ) -> Step:
        """`fast_build` marks a drafter's step, whose host copies of lengths and flags are stale."""
        common = common_attn_metadata
        if (page_count := self._pages_per_block) > 1:
            pages = torch.arange(page_count, dtype=torch.int32)
            table = (common.block_table_tensor[..., None] * page_count + pages).flatten(1)
            common = common.replace(block_table_tensor=table)
        starts = common.query_start_loc_cpu[: common.num_reqs + 1].tolist()
        prompts, decode_count = self._classify_sequences(common, starts, fast_build)
        if self._read_log and not fast_build:
            self._read_log.observe_step(starts[: decode_count + 1], common.seq_lens)
        if not prompts:
            return self._create_decode_step(common, common.max_seq_len)

        host_lengths = None if fast_build else common.seq_lens_cpu_upper_bound
        lengths = (common.seq_lens if host_lengths is None else host_lengths).tolist()

        block_table, device_lengths = common.block_table_tensor, common.seq_lens

        def select_prompt(index: int) -> Sequences:
            table = self._trim_page_table(block_table, lengths[index])[index, None]
            arrays = map(self._plan.view, (table, device_lengths[index, None]))
            return Sequences(slice(*starts[index : index + 2]), *arrays)

        decodes = dense_prompts = None
        if decode_count:
            max_length = max(lengths[:decode_count])
            decodes = self._select_leading_sequences(
                common, max_length, decode_count, starts[decode_count]
            )
        if prompts[-1] >= decode_count:
            trailing, page_tokens = slice(decode_count, common.num_reqs), self._plan.page_tokens
            dense_prompts = PromptSequences(
                starts[decode_count:], lengths[trailing], block_table[trailing], page_tokens
            )
        return self._create_step(common, decodes)._replace(
            prompts=dense_prompts,
            get_each_prompt=functools.cache(
                lambda: tuple(select_prompt(i) for i in prompts if i >= decode_count)
            ),
            short_prompts=tuple(select_prompt(i) for i in prompts if i < decode_count),
        )

    def build_for_cudagraph_capture(self, common_attn_metadata: CommonAttentionMetadata) -> Step:
        """A graph fixes the page table's width, which must cover any replay's sequences."""
        max_length = self.vllm_config.model_config.max_model_len
        return self._create_decode_step(common_attn_metadata, max_length)

    def _classify_sequences(
        self, common: CommonAttentionMetadata, starts: list[int], is_draft: bool
    ) -> tuple[list[int], int]:
        """Returns the sequences that prefill, and the count of sequences up to the last decode."""
        if not self._reads_prompts_in_full:
            return [], common.num_reqs
        has_flags = common.is_prefilling is not None and not is_draft
        prefilling = common.is_prefilling.tolist() if has_flags else []
        prompts, decode_count = [], 0
        for index, (start, stop) in enumerate(itertools.pairwise(starts)):
            if start == stop:
                continue
            if stop - start > self._max_decode_tokens or any(prefilling[index : index + 1]):
                prompts.append(index)
            else:
                decode_count = index + 1
        return prompts, decode_count

    def _trim_page_table(self, table: torch.Tensor, max_length: int) -> torch.Tensor:
        """Only the columns in use, since with head budgets the grid size depends on their count."""
        max_length = min(max_length, self.vllm_config.model_config.max_model_len)
        return table[:, : compute_table_width(max_length, self._plan.page_tokens)]

    def _create_step(self, common: CommonAttentionMetadata, decodes: Sequences | None) -> Step:
        if common.causal is not True:
            raise ValueError("ReadKV does not support bidirectional attention")
        tokens = slice(0, common.num_actual_tokens)
        return Step(tokens, self._plan.view(common.slot_mapping[None, tokens]), decodes)

    def _create_decode_step(self, common: CommonAttentionMetadata, max_length: int) -> Step:
        sizes = common.num_reqs, common.num_actual_tokens
        return self._create_step(common, self._select_leading_sequences(common, max_length, *sizes))

    def _select_leading_sequences(
        self,
        common: CommonAttentionMetadata,
        max_length: int,
        sequence_count: int,
        token_count: int,
    ) -> Sequences:
        arrays = (
            self._trim_page_table(common.block_table_tensor, max_length)[:sequence_count],
            common.seq_lens[:sequence_count],
            common.query_start_loc[: sequence_count + 1],
        )
        return Sequences(slice(0, token_count), *map(self._plan.view, arrays))
