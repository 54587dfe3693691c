"""What vLLM's scheduler does to requests, on small random models."""

import types

import pytest

from readkv.vllm import _compressed_attention
from readkv.vllm._kernels import get_page_tokens
from served import (
    FULL_READ_ERROR,
    assert_similar,
    compute_rms_difference,
    generate_completions,
    get_attention_layers,
    get_counter,
    measure_error,
    measure_transformers_error,
)

PAGE_TOKENS = get_page_tokens("uniform")
RATE = {"read_bits": 4}


@pytest.fixture
def llama(small):
    return small("llama")


@pytest.mark.parametrize("settings", [RATE, {"tolerance": 0.2}], ids=["rate", "tolerance"])
def test_batching_chunks_and_cached_prefixes(llama, settings):
    prompts = llama.create_prompts(1, 700, 9, 1100, 510, 64, 3, 300, 20, 513)
    with llama.start_readkv(
        settings, enable_prefix_caching=False, max_num_batched_tokens=4096
    ) as llm:
        alone = [generate_completions(llm, [prompt], 8)[0] for prompt in prompts]
        assert_similar(generate_completions(llm, prompts, 8), alone)
    with llama.start_readkv(settings, max_num_seqs=4, max_num_batched_tokens=150) as llm:
        chunked, cached = (
            generate_completions(llm, prompts, 8),
            generate_completions(llm, prompts, 8),
        )
    assert cached[3].cached_tokens == 1024
    for completions in (alone, chunked, cached):
        expected = measure_transformers_error(llama, completions, **settings)
        assert measure_error(llama, completions) == pytest.approx(expected, rel=0.15)


def test_whole_prompt_is_attended_without_quantization(small):
    llama = small("llama", stored_bits=2)
    with llama.start_readkv({"stored_bits": 2}, max_num_batched_tokens=2048) as llm:
        completions = generate_completions(llm, llama.create_prompts(700, 9, 300), 2)
    first_steps = [llama.compute_exact_logprobs(a)[:1] for a in completions]
    assert compute_rms_difference([a.logprobs[:1] for a in completions], first_steps) < 1e-3


def test_full_reader_attends_prompts_without_a_dense_kernel(llama, monkeypatch):
    unsupported = types.SimpleNamespace(is_supported=False)
    monkeypatch.setattr(_compressed_attention, "_PromptAttention", lambda _: unsupported)
    with llama.start_readkv({"read_bits": 8}, max_num_batched_tokens=200) as llm:
        completions = generate_completions(llm, llama.create_prompts(3, 505, 40), 4)
    assert measure_error(llama, completions) < FULL_READ_ERROR


def test_lloyd_code_and_head_budgets(llama):
    options = {"code": "lloyd", "budget": "head"}
    with llama.start_readkv(options) as llm:
        assert llm.llm_engine.vllm_config.cache_config.block_size == get_page_tokens("lloyd")
        completions = generate_completions(llm, llama.create_prompts(1100, 9, 510), 8)
    expected = measure_transformers_error(llama, completions, **options)
    assert measure_error(llama, completions) == pytest.approx(expected, rel=0.15)


def test_null_read_bits_selects_the_full_reader(llama):
    with llama.start_readkv({"read_bits": None}) as llm:
        completions = generate_completions(llm, llama.create_prompts(300, 9), 8)
    assert measure_error(llama, completions) < FULL_READ_ERROR


def test_preempted_requests_resume(llama):
    size = PAGE_TOKENS
    prompts = llama.create_prompts(size - 4, size - 5, size - 6)
    with llama.start_readkv(
        {"read_bits": 8}, num_gpu_blocks_override=5, max_model_len=2 * size
    ) as llm:
        completions = generate_completions(llm, prompts)
        assert get_counter(llm, "num_preemptions") > 0
    assert measure_error(llama, completions) < FULL_READ_ERROR


@pytest.mark.parametrize("family", ["mistral", "gemma2", "gpt_oss"])
def test_sliding_windows_soft_caps_and_sinks(small, family):
    served = small(family)
    with served.start_readkv({"read_bits": 8}, max_num_batched_tokens=200) as llm:
        completions = generate_completions(llm, served.create_prompts(3, 505, 1300))
    assert measure_error(served, completions) < FULL_READ_ERROR


@pytest.mark.parametrize("settings", [RATE, {}], ids=["rate", "default"])
def test_sliding_layers_free_their_pages(small, settings):
    served, pages = small("mistral"), 4
    prompt_tokens = 2000
    assert prompt_tokens > (pages - 1) * PAGE_TOKENS  # vLLM keeps one for itself.
    with served.start_readkv(
        settings, num_gpu_blocks_override=pages, max_num_batched_tokens=100
    ) as llm:
        completions = generate_completions(llm, served.create_prompts(prompt_tokens))
    # A prompt's chunks read the cache, which matters beside a tolerance's small error.
    prefill = {} if settings else {"prefill": "compressed"}
    assert measure_error(served, completions) < 1.3 * measure_transformers_error(
        served, completions, **settings, **prefill
    )


def test_speculative_decoding_changes_nothing(llama):
    # Every token occurs in these, so there is always a draft, and it is mostly wrong.
    prompts = llama.create_prompts(1000, 505)
    with llama.start_readkv(RATE) as llm:
        expected = generate_completions(llm, prompts, 24)
        # With its own answer in the prompt, this one's drafts may also be right.
        prompts.append(prompts[1][-40:] + expected[1].tokens + prompts[1][-40:])
        prompts.append([7] * 30)
        expected += generate_completions(llm, prompts[2:], 24)
    drafter = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1}
    with llama.start_readkv(RATE, speculative_config=drafter | {"prompt_lookup_max": 2}) as llm:
        actual = generate_completions(llm, prompts, 24)
        accepted = get_counter(llm, "spec_decode_num_accepted_tokens")
        assert 0 < accepted < get_counter(llm, "spec_decode_num_draft_tokens")
    assert_similar(actual, expected)


def test_compressed_prefill_sends_prompts_through_the_reader(llama):
    errors = {}
    for prefill in ("full", "compressed"):
        with llama.start_readkv({"prefill": prefill, "read_bits": [3, 1]}) as llm:
            completions = generate_completions(llm, llama.create_prompts(600, 40, 90), 2)
        errors[prefill] = compute_rms_difference(
            [a.logprobs[:1] for a in completions],
            [llama.compute_exact_logprobs(a)[:1] for a in completions],
        )
    assert errors["full"] < FULL_READ_ERROR < errors["compressed"] / 5


def test_same_memory_holds_nearly_twice_the_tokens(llama, small):
    def measure_capacity(engine):
        with engine as llm:
            cache = llm.llm_engine.vllm_config.cache_config
            assert sum(layer.kv_cache.nbytes for layer in get_attention_layers(llm)) <= 2**25
            assert measure_error(llama, generate_completions(llm, llama.create_prompts(600), 4)) < 1
            return cache.num_gpu_blocks * cache.block_size

    stock = measure_capacity(llama.start_stock(dtype="bfloat16"))
    # A token's keys and values take 2 * 64 scalars, and ReadKV adds two scales of 2 bytes.
    assert measure_capacity(llama.start_readkv(dtype="bfloat16")) / stock == pytest.approx(
        256 / 132, rel=0.02
    )
    for stored_bits, token_bytes in [((6, 4), 84), ("compact", 78)]:
        served = small("llama", stored_bits=stored_bits)
        engine = served.start_readkv({"stored_bits": stored_bits}, dtype="bfloat16")
        assert measure_capacity(engine) / stock == pytest.approx(256 / token_bytes, rel=0.02)


def test_block_may_hold_several_pages(llama):
    with llama.start_readkv({"read_bits": 8}, block_size=2 * PAGE_TOKENS) as llm:
        completions = generate_completions(llm, llama.create_prompts(1020, 1500, 5))
    assert measure_error(llama, completions) < FULL_READ_ERROR
