"""Prompts on dense attention, beside a float64 reference and without an engine."""

import itertools
import random

import pytest
import torch

import flash_attention
import readkv
from contract import DIM, KV_HEADS, Q_HEADS
from readkv._options.geometry import Geometry
from readkv.vllm import _prompt_batches
from readkv.vllm._cpu_prompts import CPUPromptAttention
from readkv.vllm._gpu_prompts import GPUPromptAttention, _create_calls
from readkv.vllm._prompt_batches import LayerCache, LayerShape, PromptSequences

pytestmark = pytest.mark.simulator  # Its tensors are on the CPU.

SCALE = DIM**-0.5
CHUNK_PAGES = 3
GEOMETRY = Geometry.from_options(KV_HEADS, DIM, DIM, 8)


@pytest.fixture(scope="module")
def plan():
    kernels = "append", "dequantize", "merge"
    return readkv.Plan(q_heads=Q_HEADS, kv_heads=KV_HEADS, head_dim=DIM, kernels=kernels)


@pytest.mark.parametrize("seed", range(24))
def test_prompts_match_attention_over_the_dequantized_cache(plan, seed, monkeypatch):
    flash_attention.install(monkeypatch)
    page_bytes = 2 * plan.page_tokens * KV_HEADS * DIM * 4
    monkeypatch.setattr(_prompt_batches, "CHUNK_BYTES", CHUNK_PAGES * page_bytes)
    choose = random.Random(seed).choice
    torch.manual_seed(seed)
    window, has_keys = choose([None, None, 1, 100, 300]), choose([True, True, False])
    softcap, sinks = choose([None, 2.0]), choose([None, torch.randn(Q_HEADS)])
    counts = [choose([1, 5, 128, 600]), *(choose([0, 1, 5, 130]) for _ in range(choose(range(5))))]
    lengths = [count + choose([0, 0, 1, 128, 200, 1000]) for count in counts]

    sequence_count, width = len(counts), 13
    table = torch.randperm(sequence_count * width, dtype=torch.int32).view(sequence_count, width)
    pages = plan.allocate(table.numel(), plan.page_bytes)
    cache = plan.bind(pages, table, length_tensor := torch.tensor(lengths, dtype=torch.int32))
    k, v = torch.randn(2, sequence_count, KV_HEADS, max(lengths), DIM)
    plan.append(cache, k, v, counts=length_tensor)
    plan.dequantize(cache, k, v)  # The step's raw keys then equal the cached ones.
    sequences = [
        [x[sequence, :, :n].transpose(0, 1) for x in (k, v)] for sequence, n in enumerate(lengths)
    ]

    starts = list(itertools.accumulate(counts, initial=2))  # Two decoded tokens come first.
    q = torch.randn(starts[-1], Q_HEADS, DIM)
    raw = torch.zeros(2, starts[-1], KV_HEADS, DIM)
    expected = torch.full_like(q, 7)
    for sequence, (keys, values) in enumerate(sequences):
        tokens = slice(*starts[sequence : sequence + 2])
        if count := tokens.stop - tokens.start:
            raw[0, tokens], raw[1, tokens] = keys[-count:], values[-count:]
            arguments = q[tokens], keys, values, SCALE, True, window, softcap
            out, lse = flash_attention.attend_exactly(*arguments)
            total = lse.T if sinks is None else torch.logaddexp(lse.T, sinks)
            expected[tokens] = out * (lse.T - total).exp()[..., None]

    shape = LayerShape(Q_HEADS, GEOMETRY, q.dtype, SCALE, window, softcap, has_keys)
    for attention_class in (CPUPromptAttention, GPUPromptAttention):
        prompts, out = (
            PromptSequences(starts, lengths, table, plan.page_tokens),
            torch.full_like(q, 7),
        )
        actual = raw if has_keys else (None, None)
        attention_class(shape).attend(
            prompts, LayerCache(plan, pages, None), q, *actual, sinks, out
        )
        torch.testing.assert_close(out, expected, atol=2e-4, rtol=0)
    for _, batch, arguments in _create_calls(prompts, shape):
        assert arguments["causal"] or len(batch.source_pages) <= CHUNK_PAGES


def test_prompts_without_a_prefix_take_one_call(plan):
    table = torch.zeros(3, 1024, dtype=torch.int32)
    prompts = PromptSequences([0, 512, 520, 8192], [512, 8, 7672], table, plan.page_tokens)
    shape = LayerShape(Q_HEADS, GEOMETRY, torch.bfloat16, SCALE, None, None, True)
    ((tokens, batch, _),) = _create_calls(prompts, shape)
    assert (tokens, batch) == (slice(0, 8192), None)
