"""attend(recent=n), which reads the latest keys whole within the same budget."""

import numpy as np
import pytest

import contract
import readkv
from contract import (
    assert_same_bits,
    attend_with_info,
    create_filled_cache,
    generate_queries,
    generate_tokens,
)


@contract.every_target
@contract.default_and_paper_options
@pytest.mark.parametrize("length", [30, 1030])
def test_contract_holds_across_pages_and_splits(device, rng, code, budget, length):
    k, v = generate_tokens(rng, length)
    cache, q = create_filled_cache(device, k, v, code=code), generate_queries(rng)
    for rates, recent in [((4.5, 3), 16), ((2.5, 1), 5), ((8, 4), 64), ((0.1, 2), 64)]:
        contract.check_attend(cache, k, v, q, rates, recent=recent, budget=budget)
        _, info = cache.attend(q, rates, recent=recent, budget=budget, return_info=True)
        assert info.bits_read[..., 0].max() <= rates[0] + 1e-5


def test_recent_keys_with_a_window_and_with_pooled_budgets(device, rng):
    k, v = generate_tokens(rng, 600)
    cache, q = create_filled_cache(device, k, v), generate_queries(rng)
    contract.check_attend(cache, k, v, q, (3, 2), recent=16, window=100)
    contract.check_attend(cache, k, v, q, (3, 2), recent=16, budget="pooled")


def test_masked_recent_keys_count_toward_the_budget(device, rng):
    k, v = generate_tokens(rng, 600)
    cache, q = create_filled_cache(device, k, v), generate_queries(rng)
    contract.check_attend(cache, k, v, q, (3, 3), recent=16, mask=np.arange(600) < 200)


def test_recent_keys_lower_the_error_of_local_attention(device, rng):
    k, v = generate_tokens(rng, 600)
    cache, q = create_filled_cache(device, k, v), generate_queries(rng)
    slopes = np.full(q.shape[1], 0.5, np.float32)
    plain, deep = (
        contract.check_attend(cache, k, v, q, (2, 4), alibi=slopes, recent=n) for n in (0, 16)
    )
    assert deep.compute_error() < plain.compute_error() / 10


def test_recent_is_off_by_default(rng):
    cache, q = create_filled_cache("cpu", *generate_tokens(rng, 600)), generate_queries(rng)
    assert_same_bits(attend_with_info(cache, q, 4), attend_with_info(cache, q, 4, recent=0))
    assert_same_bits(attend_with_info(cache, q, None), attend_with_info(cache, q, None, recent=16))


@pytest.mark.parametrize(
    "options", [{"recent": -1}, {"recent": 65}, {"recent": 1, "reader": "restricted"}]
)
def test_invalid_counts_are_rejected(rng, options):
    cache = readkv.Cache(contract.KV_HEADS, contract.DIM)
    with pytest.raises(ValueError, match="recent: expected"):
        cache.attend(generate_queries(rng), 4, **options)
