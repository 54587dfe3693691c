"""Zero, tiny, huge and non-finite inputs, and sequences that see nothing."""

import numpy as np
import pytest

import contract
import readkv
from contract import (
    DIM,
    GROUP,
    KV_HEADS,
    assert_same_bits,
    attend_with_info,
    create_filled_cache,
    default_and_paper_options,
    every_target,
    generate_queries,
    generate_tokens,
)


def scale_to_norm(x, norm):
    return (x / np.linalg.norm(x, axis=-1, keepdims=True) * norm).astype(np.float32)


@every_target
@default_and_paper_options
@pytest.mark.parametrize("key_norm", [1e-15, 1e15])
@pytest.mark.parametrize("value_norm", [1e-15, 1e15])
def test_extreme_norms(device, rng, code, budget, key_norm, value_norm):
    k, v = generate_tokens(rng, 200)
    k, v = scale_to_norm(k, key_norm), scale_to_norm(v, value_norm)
    q = scale_to_norm(generate_queries(rng), 1 / key_norm)
    cache = create_filled_cache(device, k, v, code=code)
    contract.check_attend(cache, k, v, q, (3, 1), scale=16, budget=budget)
    assert (
        contract.check_attend(cache, k, v, q, (8, 8), scale=16, budget=budget).compute_error()
        < 0.03
    )


@pytest.mark.parametrize(
    "options", [{"budget": "pooled"}, {"reader": "restricted"}, {"reader": "full"}], ids=str
)
def test_other_readers_with_heads_at_both_ends_of_the_range(device, rng, options):
    k, v = generate_tokens(rng, 200)
    v = scale_to_norm(v, np.array([1e15, 1e-15])[:, None, None])
    rate = 8 if options.get("reader") == "full" else 3
    contract.check_attend(
        create_filled_cache(device, k, v), k, v, generate_queries(rng), rate, **options
    )


@every_target
@default_and_paper_options
def test_norms_of_every_size_in_one_sequence(device, rng, code, budget):
    k, v = generate_tokens(rng, 600)
    k = scale_to_norm(k, 10 ** rng.uniform(-15, 1, (1, KV_HEADS, 600, 1)))
    v = scale_to_norm(v, 10 ** rng.uniform(-15, 15, (1, KV_HEADS, 600, 1)))
    cache = create_filled_cache(device, k, v, code=code)
    contract.check_attend(cache, k, v, generate_queries(rng), (3, 1), budget=budget)
    assert (
        contract.check_attend(
            cache, k, v, generate_queries(rng), (8, 8), budget=budget
        ).compute_error()
        < 0.03
    )


def test_huge_logits_select_the_correct_token(device, rng):
    k, v = generate_tokens(rng, 200)
    k = scale_to_norm(k, 1e15)
    q = np.repeat(k[:, :, 40:48], GROUP, axis=1)
    assert (
        contract.check_attend(create_filled_cache(device, k, v), k, v, q, (8, 8)).compute_error()
        < 0.02
    )


@every_target
@default_and_paper_options
def test_zero_vectors(device, rng, code, budget):
    k, v = generate_tokens(rng, 200)
    k[:, :, ::3], v[:, :, ::2] = 0, 0
    k[:, 1], v[:, 1] = 0, 0
    cache = create_filled_cache(device, k, v, code=code)
    for rate in contract.RATES:
        outputs = contract.check_attend(cache, k, v, generate_queries(rng), rate, budget=budget)
        assert (outputs.kernel[:, GROUP:] == 0).all()
    assert (cache.dequantize()[1][:, :, ::2] == 0).all()


@every_target
def test_float16_outputs_saturate(device, rng):
    k, v = generate_tokens(rng, 1)
    v = np.copysign(np.float32(1e6), v)
    out = create_filled_cache(device, k, v).attend(
        generate_queries(rng, count=1).astype(np.float16), 8
    )
    np.testing.assert_array_equal(out, np.repeat(np.copysign(65504, v), GROUP, axis=1))


def test_empty_cache_gives_zero(device, rng):
    cache = readkv.Cache(KV_HEADS, DIM, batch=2, device=device)
    out, lse, _, value_depths = attend_with_info(cache, generate_queries(rng, 2, count=1), 4)
    assert (out == 0).all()
    assert (lse == -np.inf).all()
    assert value_depths.shape == (2, 1, KV_HEADS, 0)
    assert [x.shape for x in cache.dequantize()] == [(2, KV_HEADS, 0, DIM)] * 2


@every_target
@pytest.mark.parametrize(("method", "budget"), [(None, "split"), ("paper", "head")])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("side", [0, 1], ids=["key", "value"])
def test_non_finite_token_gives_nan_to_the_queries_that_see_it(
    device, rng, side, bad, method, budget
):
    pair, q = generate_tokens(rng, 40), generate_queries(rng, count=12)
    profile = method and readkv.Profile.fit(*pair, method=method)
    clean = create_filled_cache(device, *pair, profile=profile)
    pair[side][0, 0, 31, 5] = bad
    cache = create_filled_cache(device, *pair, profile=profile)
    sees = np.zeros(q.shape[:3], bool)
    sees[0, :GROUP, 3:8] = True  # The queries of tokens 31 to 35

    for rate in [(8, 8), (3, 0.25)]:  # Even if the token would be left unread
        out = cache.attend(q, rate, window=5, budget=budget)
        assert np.isnan(out[sees]).all()
        assert_same_bits([out[~sees]], [clean.attend(q, rate, window=5, budget=budget)[~sees]])
    assert np.isnan(cache.dequantize()[side][0, 0, 31]).all()


@pytest.mark.parametrize("side", [0, 1], ids=["key", "value"])
def test_nan_token_propagates_through_the_merge_of_splits(device, rng, side):
    pair, q = generate_tokens(rng, 1100), generate_queries(rng, count=1)
    pair[side][0, 0, 200, 5] = np.nan
    out = create_filled_cache(device, *pair).attend(q, (3, 0.25))
    assert np.isnan(out[0, :GROUP]).all()
    assert np.isfinite(out[0, GROUP:]).all()


@every_target
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_non_finite_query_gives_nan(device, rng, bad):
    cache, q = (
        create_filled_cache(device, *generate_tokens(rng, 40)),
        generate_queries(rng, count=1),
    )
    clean = cache.attend(q, 4)
    q[0, 1, 0, 7] = bad
    out = cache.attend(q, 4)
    assert np.isnan(out[0, 1]).all()
    assert_same_bits([out[0, GROUP:]], [clean[0, GROUP:]])
    # The heads of its group share its depths, so they are NaN too, or else still read enough.
    for head in (0, 2, 3):
        change = np.linalg.norm(out[0, head] - clean[0, head])
        assert np.isnan(out[0, head]).all() or change < 0.5 * np.linalg.norm(clean[0, head])


@pytest.mark.parametrize("norm", [1e17, 1e20, 1e30, 3e38])
@pytest.mark.parametrize("large", ["keys", "values", "queries"])
def test_out_of_range_inputs_give_a_correct_result_or_nan(device, rng, large, norm):
    (k, v), q = generate_tokens(rng, 150), generate_queries(rng)
    scale = None
    if large == "values":
        v = scale_to_norm(v, norm)
    elif large == "keys":
        k, scale = scale_to_norm(k, norm), 1 / norm
    else:
        q, scale = scale_to_norm(q, norm), 2 / norm
    cache = create_filled_cache(device, k, v)
    out = cache.attend(q, 8, scale=scale)
    assert (
        np.isnan(out).all()
        or contract.check_attend(cache, k, v, q, (8, 8), scale=scale).compute_error() < 0.03
    )
