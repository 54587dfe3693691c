"""The calls that the backend makes on a GPU, run by the PTX simulator."""

import gc
import os

import pytest
import torch
from vllm.v1.attention.backend import CommonAttentionMetadata
from vllm.v1.kv_cache_interface import AttentionSpec

import flash_attention
from contract import DIM, KV_HEADS, Q_HEADS
from ptxsim import Simulator
from readkv.vllm import _kernels
from readkv.vllm._metadata import Step
from readkv.vllm._rank import Rank
from served import (
    generate_completions,
    get_attention_layers,
    measure_error,
    measure_transformers_error,
)
from simulated import MirroredTensors

pytestmark = pytest.mark.simulator

DRAFTER = {"method": "ngram", "num_speculative_tokens": 2, "prompt_lookup_max": 2}
SMALL = {"num_gpu_blocks_override": 24, "max_num_batched_tokens": 200}


@pytest.fixture
def mirrors(monkeypatch):
    mirrors = MirroredTensors()
    mirrors.install(monkeypatch)
    flash_attention.install(monkeypatch)
    return mirrors


def create_builder(layer, config):
    page_pool = layer.kv_cache
    spec = AttentionSpec(
        page_pool.shape[2], num_kv_heads=KV_HEADS, head_size=DIM, dtype=page_pool.dtype
    )
    builder_class = layer.get_attn_backend().get_builder_cls()
    return builder_class(spec, [layer.layer_name], config, page_pool.device)


@pytest.mark.parametrize("settings", [{"read_bits": 4}, {"tolerance": 0.3}], ids=str)
def test_engine_runs_on_the_gpu_kernels(small, mirrors, settings):
    served, simulator = (
        small("mistral", sliding_window=100),
        Simulator(os.environ["READKV_CUDA_DRIVER"]),
    )
    with served.start_readkv(settings, **SMALL) as llm:
        simulator.reset()
        completions = generate_completions(llm, served.create_prompts(3, 252, 40), 8)
    assert simulator.get_stats()["launches"] > 2 * 2 * 8
    assert measure_error(served, completions) < 1.3 * measure_transformers_error(
        served, completions, **settings
    )


@pytest.mark.parametrize(("drafts", "settings"), [(0, {}), (2, {}), (2, {"read_bits": 4})], ids=str)
def test_captured_decode_serves_other_requests_after_a_reload(small, mirrors, drafts, settings):
    """vLLM captures on short dummy sequences, and replays with padding after the real ones."""
    batch, count = 4, 1 + drafts
    options = SMALL | {"speculative_config": DRAFTER if drafts else None, "dtype": "bfloat16"}
    with small("llama").start_readkv(settings, **options) as llm:
        layer, config = get_attention_layers(llm)[0], llm.llm_engine.vllm_config
        page_pool, builder = layer.kv_cache, create_builder(layer, config)
        size = page_pool.shape[2]
        torch.manual_seed(0)

        def generate_tensor(tokens, heads):
            return torch.randn(tokens, heads, DIM, dtype=torch.bfloat16)

        old = [generate_tensor(8 * size, KV_HEADS) for _ in "kv"]
        only_append = Step(slice(0, 8 * size), torch.arange(size, 9 * size)[None], None)
        layer.impl.forward(layer, None, *old, page_pool, only_append, None)

        q, out = generate_tensor(batch * count, Q_HEADS), generate_tensor(batch * count, Q_HEADS)
        k, v = generate_tensor(batch * count, KV_HEADS), generate_tensor(batch * count, KV_HEADS)
        starts = torch.arange(batch + 1, dtype=torch.int32) * count
        lengths = torch.full([batch], count, dtype=torch.int32)
        table = torch.zeros(batch, config.model_config.max_model_len // size, dtype=torch.int32)
        slots = torch.full([batch * count], -1)

        def create_metadata():
            sizes = batch, batch * count, count, int(lengths.max())
            return CommonAttentionMetadata(starts, starts.clone(), lengths, *sizes, table, slots)

        def run_step(metadata):
            layer.impl.forward(layer, q, k, v, page_pool, metadata, out)

        bits_read = Rank.latest.read_log._buffers[layer.layer_name]
        with mirrors.capture(
            q, k, v, out, starts, lengths, table, slots, page_pool, bits_read
        ) as replay:
            run_step(builder.build_for_cudagraph_capture(create_metadata()))
        llm.collective_rpc("reload_weights")
        gc.collect()

        for real_lengths in ([5 * size + 1, 17], [count, size + 1, 2 * size]):
            pages = iter((1 + torch.randperm(8)).tolist())
            lengths.zero_(), table.zero_(), slots.fill_(-1), q.normal_(), k.normal_()
            starts.copy_(torch.arange(batch + 1).clamp(max=len(real_lengths)) * count)
            for sequence, length in enumerate(real_lengths):
                lengths[sequence] = length
                for column in range(_kernels.compute_table_width(length, size)):
                    table[sequence, column] = next(pages)
                new = torch.arange(length - count, length)
                slots[sequence * count :][:count] = table[sequence, new // size] * size + new % size
            before = page_pool.clone()
            out.fill_(torch.nan)
            replay()
            replayed = out.clone(), page_pool.clone()
            assert out[: len(real_lengths) * count].abs().amax(2).min() > 0
            assert not torch.equal(page_pool, before)

            page_pool.copy_(before), out.fill_(torch.nan)
            run_step(builder.build(0, create_metadata()))
            assert torch.equal(out, replayed[0])
            assert torch.equal(page_pool, replayed[1])


def count_step(llm, query_counts, lengths, is_captured=False):
    """Runs one layer's step on sequences that share their pages, and returns the counters."""
    layer, config = get_attention_layers(llm)[0], llm.llm_engine.vllm_config
    builder, token_count = create_builder(layer, config), sum(query_counts)
    starts = torch.tensor([0, *query_counts]).cumsum(0).int()
    table = torch.ones(len(lengths), config.model_config.max_model_len // 128, dtype=torch.int32)
    sizes = len(lengths), token_count, max(query_counts), max(lengths)
    slots = torch.arange(token_count) + 256
    common = CommonAttentionMetadata(
        starts, starts, torch.tensor(lengths).int(), *sizes, table, slots
    )
    step = builder.build_for_cudagraph_capture(common) if is_captured else builder.build(0, common)
    q, k, v = (torch.randn(token_count, heads, DIM) for heads in (Q_HEADS, KV_HEADS, KV_HEADS))
    simulator = Simulator(os.environ["READKV_CUDA_DRIVER"])
    simulator.reset()
    layer.impl.forward(layer, q, k, v, layer.kv_cache, step, torch.empty_like(q))
    return simulator.get_stats()


def test_launches_and_blocks_with_default_server_settings(small, mirrors):
    served, counts = small("llama", max_position_embeddings=131_072), {}
    for length in (4096, 131_072):
        options = {"max_num_seqs": 256, "max_num_batched_tokens": 8192, "max_model_len": length}
        with served.start_readkv(**options, kv_cache_memory_bytes=2**27) as llm:
            decode = count_step(llm, [1] * 256, [130] * 256, is_captured=True)
            workspace = get_attention_layers(llm)[0].impl._compressed._kernels.workspace
            counts[length] = decode["launches"], decode["blocks"], workspace.shape
            prompt = count_step(llm, [1024], [1024])
            beside_decode = count_step(llm, [1, 1024], [length // 4, 1024])
    assert counts[4096] == counts[131_072]
    assert (decode["launches"], prompt["launches"], beside_decode["launches"]) == (3, 1, 3)
