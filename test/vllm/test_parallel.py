"""Several ranks, each a process of its own. Each costs a start of vLLM, so the cases are few."""

import numpy as np
import pytest

import readkv
from readkv.vllm._profiles import select_rank_heads
from served import compute_rms_difference, generate_completions, measure_error


def test_tensor_parallel_ranks_agree_with_one(distilgpt2):
    settings, prompts = {"read_bits": 4}, distilgpt2.create_prompts(20, 150, 520)
    with distilgpt2.start_readkv(settings) as llm:
        one = generate_completions(llm, prompts)
    with distilgpt2.start_readkv(settings, tensor_parallel_size=2) as llm:
        two = generate_completions(llm, prompts)
    assert [a.tokens for a in two] == [a.tokens for a in one]
    difference = compute_rms_difference([a.logprobs for a in two], [a.logprobs for a in one])
    error = measure_error(distilgpt2, one)
    print(f"Two ranks differ from one by {difference:.4f}, and one from exact {error:.4f}")
    # The ranks' matrix products round differently, which flips some codes and digits. Attention
    # itself is bit-identical, as test/python/test_repeatable.py checks.
    assert difference < error / 3


def test_tensor_parallel_ranks_may_outnumber_kv_heads(small):
    served = small("llama", num_key_value_heads=1)
    with served.start_readkv({"read_bits": 8}, tensor_parallel_size=2) as llm:
        assert (
            measure_error(served, generate_completions(llm, served.create_prompts(20, 520))) < 0.02
        )


def test_pipeline_parallel_ranks_take_their_own_layers(small):
    served = small("llama", num_hidden_layers=4)
    # Only the second rank has a dense layer, so their pages differ in size.
    settings, prompts = {"dense_layers": [2]}, served.create_prompts(20, 520)
    with served.start_readkv(settings) as llm:
        one = generate_completions(llm, prompts)
    # On the CPU, vLLM makes the stages' buffers only while it traces the model.
    traced = {"enforce_eager": False, "compilation_config": {"mode": 2, "backend": "eager"}}
    with served.start_readkv(settings, pipeline_parallel_size=2, **traced) as llm:
        two = generate_completions(llm, prompts)
    assert [a.tokens for a in two] == [a.tokens for a in one]
    assert compute_rms_difference([a.logprobs for a in two], [a.logprobs for a in one]) < 0.01


@pytest.mark.parametrize(
    ("ranks", "heads"),
    [(2, [[0, 1], [2, 3]]), (4, [[0], [1], [2], [3]]), (8, [[n // 2] for n in range(8)])],
)
def test_each_rank_takes_the_heads_that_vllm_gives_it(ranks, heads):
    k, v = np.random.default_rng(0).standard_normal((2, 1, 4, 100, 32), np.float32)
    whole = readkv.Profile.fit(k, v)
    for rank, head_indices in enumerate(heads):
        part = select_rank_heads(whole, len(head_indices), rank, ranks)
        for name in ("key_mean", "key_basis", "value_mean", "value_basis"):
            assert np.array_equal(getattr(part, name), getattr(whole, name)[head_indices])
    with pytest.raises(ValueError, match=f"each of {ranks} ranks 3 KV heads, got one with 4"):
        select_rank_heads(whole, 3, 0, ranks)
