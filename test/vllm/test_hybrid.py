"""Models in which only some layers are compressed."""

import pytest
from vllm.v1.core.kv_cache_utils import get_max_concurrency_for_kv_cache_config

from served import (
    FULL_READ_ERROR,
    QWEN3_NEXT,
    generate_completions,
    get_backends,
    get_cache_config,
    measure_error,
)

ALL_BITS = {"read_bits": 8}
RECURRENT_SETTINGS = {"qwen3_next": QWEN3_NEXT, "falcon_h1": {"mamba_d_state": 16}}


def get_concurrency(llm):
    """How many of the longest requests the cache holds."""
    config = llm.llm_engine.vllm_config
    return get_max_concurrency_for_kv_cache_config(config, get_cache_config(llm))


@pytest.mark.parametrize(
    ("family", "backends"),
    [
        ("gemma3_text", ["vllm", "readkv"]),
        ("gemma3n_text", ["vllm", "readkv"] * 2),
        ("gemma4_text", ["vllm", "readkv"] * 2),
    ],
)
def test_hybrid_sliding_layers_and_shared_keys(small, family, backends):
    served = small(family)
    prompts = served.create_prompts(3, 505, 1300)
    with served.start_readkv(ALL_BITS, max_num_batched_tokens=200) as llm:
        assert get_backends(llm) == backends
        completions, cached = generate_completions(llm, prompts), generate_completions(llm, prompts)
    assert cached[2].cached_tokens >= 1024
    assert measure_error(served, completions + cached) < FULL_READ_ERROR


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_hybrid_layers_reuse_blocks_that_held_another_format(small, dtype):
    served = small("gemma3_text")
    options = {"num_gpu_blocks_override": 24, "max_model_len": 1024, "max_num_batched_tokens": 100}
    with served.start_readkv(ALL_BITS, **options, dtype=dtype) as llm:
        completions = generate_completions(
            llm, served.create_prompts(900, 700, 5, 801, 33, 410, 77, 3)
        )
    assert measure_error(served, completions) < FULL_READ_ERROR * (1 if dtype == "float32" else 3)


def test_hybrid_sliding_layers_are_compressed_if_they_keep_every_token(small):
    served = small("gemma3n_text")
    options = {"disable_hybrid_kv_cache_manager": True, "max_num_batched_tokens": 200}
    with served.start_readkv(ALL_BITS, **options) as llm:
        assert get_backends(llm) == ["readkv"] * 4
        assert (
            measure_error(served, generate_completions(llm, served.create_prompts(3, 505)))
            < FULL_READ_ERROR
        )


@pytest.mark.parametrize("family", ["qwen3_next", "falcon_h1"])
def test_hybrid_recurrent_layers(small, family):
    """The CPU's recurrent kernels need bfloat16, whose error the stock backend shares."""
    served = small(family, **RECURRENT_SETTINGS[family])
    prompts = served.create_prompts(3, 505, 1300)
    # vLLM's own Mamba 2 kernels fail with prefix caching on a CPU.
    options = {"dtype": "bfloat16", "enable_prefix_caching": family != "falcon_h1"}
    with served.start_stock(**options, max_num_batched_tokens=300) as llm:
        stock_error = measure_error(served, generate_completions(llm, prompts))
    with served.start_readkv(**options, max_num_batched_tokens=300) as llm:
        assert set(get_backends(llm)) == {"readkv"}
        assert (
            measure_error(served, generate_completions(llm, prompts))
            < stock_error + FULL_READ_ERROR
        )


@pytest.mark.parametrize(("family", "settings"), [("gemma3_text", {}), ("qwen3_next", QWEN3_NEXT)])
def test_hybrid_capacity_grows_with_compression(small, family, settings):
    options = {"dtype": "bfloat16", "max_num_batched_tokens": 64, "enable_prefix_caching": False}
    with small(family, **settings).start_stock(**options) as llm:
        stock = get_concurrency(llm)
    # The other layers take a few blocks a request, beside the 16 of these short requests.
    for stored_bits, factor in [(8, 1.6), ("compact", 2.3)]:
        served = small(family, **settings, stored_bits=stored_bits)
        with served.start_readkv({"stored_bits": stored_bits}, **options) as llm:
            assert get_concurrency(llm) > factor * stock
