"""Prompts and long later turns, which PyTorch's fused attention computes."""

import pytest

from contract import DIM, KV_HEADS, Q_HEADS
from language_models import (
    compute_relative_error,
    generate_prompt,
    get_model_pair,
    run_chunks,
    torch,
)
from readkv import Cache
from readkv.transformers import Logits, ReadKVCache, _compressed, _exact, dense_attention

pytestmark = pytest.mark.torch


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt_oss"])
def test_long_turn_attends_to_its_exact_tokens_and_the_dequantized_prefix(family, monkeypatch):
    (model, stock), ids = get_model_pair(family), generate_prompt(580, batch=2)
    mask, sizes, dequantize_range = torch.ones_like(ids), [], Cache._dequantize_range
    mask[0, :300] = mask[1, 400:410] = 0

    def record_size(cache, sequence, start, stop, library):
        sizes.append(stop - start)
        return dequantize_range(cache, sequence, start, stop, library)

    monkeypatch.setattr(_compressed, "PREFIX_CHUNK_TOKENS", 100)
    monkeypatch.setattr(Cache, "_dequantize_range", record_size)
    monkeypatch.setattr(Cache, "attend", lambda *_, **__: pytest.fail("the reader ran"))
    actual = run_chunks(model, ReadKVCache(model, 1), ids, [150, 170, 260], mask)
    assert max(sizes) == 100
    for sequence, is_token in enumerate(mask.bool()):
        assert (
            0
            < compute_relative_error(
                actual[sequence, is_token], stock(ids[sequence, is_token][None]).logits[0]
            )
            < 0.02
        )


@pytest.mark.parametrize("value_dim", [DIM, DIM // 2])
@pytest.mark.parametrize(
    "options", [Logits(), Logits(0.3, softcap=2.0), Logits(sinks=torch.linspace(0, 9, Q_HEADS))]
)
def test_merged_chunks_equal_one_softmax(options, value_dim):
    torch.manual_seed(0)
    queries = torch.randn(1, Q_HEADS, 260, DIM)
    keys, values = torch.randn(1, KV_HEADS, 400, DIM), torch.randn(1, KV_HEADS, 400, value_dim)
    *prefix, new_tokens = zip(*(x.split([99, 1, 300], dim=2) for x in (keys, values)), strict=True)
    actual = _exact.attend_after_prefix(queries, new_tokens, prefix, options)
    assert compute_relative_error(actual, dense_attention(queries, keys, values, options)) < 1e-5


def test_gqa_attention_gives_pytorch_equal_head_counts_and_no_copies(monkeypatch):
    """With unequal counts, CUDA has only the math kernel for float32, which holds all logits."""
    queries, keys = torch.randn(1, Q_HEADS, 300, DIM), torch.randn(1, KV_HEADS, 300, DIM)
    sdpa = torch.nn.functional.scaled_dot_product_attention
    expected = sdpa(queries, keys, keys, is_causal=True, enable_gqa=True)

    def check_inputs(q, k, v, *args, **options):
        assert q.shape[:2] == k.shape[:2]
        assert (k.data_ptr(), options.get("enable_gqa")) == (keys.data_ptr(), None)
        return sdpa(q, k, v, *args, **options)

    monkeypatch.setattr(_exact, "scaled_dot_product_attention", check_inputs)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
        for count in (300, 290, 1):
            actual = dense_attention(queries[:, :, -count:], keys, keys, Logits())
            assert compute_relative_error(actual, expected[:, :, -count:]) < 1e-5


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_gpu_prompts_take_memory_linear_in_the_tokens(dtype):
    queries = torch.randn(1, 8, 8190, DIM, device="cuda", dtype=dtype)
    keys = torch.randn(1, 2, 16380, DIM, device="cuda", dtype=dtype)
    prefix, new_tokens = ((part, part) for part in keys.chunk(2, dim=2))
    torch.cuda.reset_peak_memory_stats()
    baseline = torch.cuda.memory_allocated()
    dense_attention(queries, *new_tokens, Logits())
    actual = _exact.attend_after_prefix(queries, new_tokens, [prefix], Logits())
    assert torch.cuda.max_memory_allocated() - baseline < 16 * queries.float().nbytes
    assert (
        compute_relative_error(
            actual.float(), dense_attention(queries, keys, keys, Logits()).float()
        )
        < 0.02
    )
