"""Arithmetic, budgets and allocation, across geometries, profiles and lengths."""

import numpy as np
import pytest

import contract
import readkv
import reference
from contract import (
    DTYPES,
    KV_HEADS,
    Q_HEADS,
    RATES,
    create_filled_cache,
    every_target,
    generate_queries,
    generate_tokens,
)
from foreign import round_to_dtype, to_typed_array


def check_all_rates(cache, k, v, q, **options):
    coded = contract.recover_codes(cache)
    return [
        contract.check_attend(cache, k, v, q, rate, coded=coded, **options).compute_error()
        for rate in RATES
    ]


@pytest.mark.parametrize(("group", "dim"), [(4, 64), (7, 128), (8, 128), (40, 64)])
def test_groups(device, rng, group, dim):
    k, v = generate_tokens(rng, 600, batch=2, dim=dim)
    q = generate_queries(rng, 2, KV_HEADS * group, dim=dim)
    at_4_4, at_3_1, _, at_8_8 = check_all_rates(create_filled_cache(device, k, v), k, v, q)
    assert at_8_8 < 0.03 < at_4_4 < at_3_1


@contract.every_code
@contract.every_budget
def test_every_code_and_budget_over_several_splits(device, rng, code, budget):
    k, v = generate_tokens(rng, 2300)
    # The values' norms grow along the sequence, so other partitions would choose other depths.
    v *= np.geomspace(0.3, 3, 2300, dtype=np.float32)[:, None]
    cache = create_filled_cache(device, k, v, code=code)
    coded, q = contract.recover_codes(cache), generate_queries(rng)
    errors = [
        contract.check_attend(cache, k, v, q, rate, coded=coded, budget=budget).compute_error()
        for rate in [(3, 1), (5.5, 2.5), (8, 8)]
    ]
    assert errors[2] < 0.03 < errors[1] < errors[0]


def test_default_budget_is_per_split(device, rng):
    k, v = generate_tokens(rng, 2048)
    cache = create_filled_cache(device, k, v)
    q = generate_queries(rng, count=1)
    default = contract.attend_with_info(cache, q, (4, 1))
    splits = reference.assign_splits(np.arange(2048), 128, contract.get_split_tokens(cache))
    assert splits.max() > 0
    for split in range(splits.max() + 1):
        np.testing.assert_allclose(default[3][..., splits == split].mean(axis=-1), 1, atol=0.005)
    contract.assert_same_bits(default, contract.attend_with_info(cache, q, (4, 1), budget="split"))
    assert (default[3] != contract.attend_with_info(cache, q, (4, 1), budget="head")[3]).any()


@every_target
@pytest.mark.parametrize("dtype", DTYPES)
def test_dtypes(device, rng, dtype):
    k, v = (round_to_dtype(x, dtype) for x in generate_tokens(rng, 300, batch=3))
    cache = create_filled_cache(device, to_typed_array(k, dtype), to_typed_array(v, dtype))
    errors = check_all_rates(cache, k, v, generate_queries(rng, 3), dtype=dtype)
    assert errors[-1] < 0.03


@every_target
@pytest.mark.parametrize(
    ("method", "budget", "dim"),
    [("auto", "split", 64), ("auto", "split", 128), ("paper", "head", 64)],
)
def test_fitted_profiles(device, rng, method, budget, dim):
    spread, offset = np.exp(contract.generate_normal(rng, 2, KV_HEADS, 1, dim) / 2)
    k, v = (x * spread / 2 + offset for x in generate_tokens(rng, 1000, dim=dim))
    profile = readkv.Profile.fit(k[:, :, 500:], v[:, :, 500:], method=method)
    k, v = k[:, :, :500], v[:, :, :500]
    cache = create_filled_cache(device, k, v, profile=profile)
    errors = check_all_rates(cache, k, v, generate_queries(rng, dim=dim), budget=budget)
    assert errors[-1] < errors[0] < errors[1]


@contract.every_code
def test_general_basis_spreads_key_depths_from_0_to_8(device, rng, code):
    mean = contract.generate_normal(rng, KV_HEADS, 64)
    basis = np.eye(64) + contract.generate_normal(rng, KV_HEADS, 64, 64) / 24
    basis = basis * np.geomspace(4, 1e-3, 64)
    z, _ = generate_tokens(rng, 400)
    k = (z @ basis.swapaxes(1, 2) + mean[:, None]).astype(np.float32)
    v = k[:, :, ::-1]
    cache = create_filled_cache(
        device, k, v, profile=readkv.Profile(mean, basis, mean, basis), code=code
    )
    q = generate_queries(rng)
    check_all_rates(cache, k, v, q)
    depths = cache.attend(q, (4, 4), return_info=True)[1].key_depths
    assert set(depths.flat) == set(range(0, 9, reference.CODES[code].digit_bits))


def list_boundary_lengths(plan):
    """Lengths at and beside the ends of vectors, append blocks, pages and splits."""
    split = plan.describe()["kernels"]["attend"]["split_tokens"]
    ends = {2, 8, 16, 32, 64, 128, 256, 512, plan.page_tokens, 2 * plan.page_tokens, split}
    return sorted({end + step for end in ends for step in (-1, 0, 1)} | {2 * split + 1})


@every_target
@pytest.mark.parametrize(
    ("code", "budget", "dim"),
    [("uniform", "split", 64), ("uniform", "split", 128), ("lloyd", "head", 64)],
)
def test_lengths_around_every_boundary(device, rng, code, budget, dim):
    geometry = {"q_heads": Q_HEADS, "kv_heads": KV_HEADS, "head_dim": dim}
    lengths = list_boundary_lengths(
        readkv.Plan(**geometry, code=code, budget=budget, device=device)
    )
    k, v = generate_tokens(rng, lengths[-1], dim=dim)
    cache = create_filled_cache(device, k, v, code=code)
    # Eight sequences give enough queries that all see exactly the current length.
    sequences = [0] * 8
    coded = [side.select_sequences(sequences) for side in contract.recover_codes(cache)]
    k, v = k[sequences], v[sequences]
    cache.select(sequences)
    for length in reversed(lengths):
        cache.crop(length)
        q = generate_queries(rng, len(sequences), dim=dim)
        # One head of each group attends strongly to the last token, where a bug is most likely.
        q[:, :: contract.GROUP, 0] += k[:, :, length - 1] * 4 / np.sqrt(dim)
        for rate in [(3, 1), (8, 5.5)]:
            contract.check_attend(cache, k, v, q, rate, coded=coded, budget=budget)
    assert cache.lengths == [1] * 8


@contract.default_and_paper_options
def test_ragged_sequences_with_more_queries_than_tokens(device, rng, code, budget):
    k, v = generate_tokens(rng, 700, batch=5)
    cache = create_filled_cache(device, k, v, code=code)
    cache.crop([700, 0, 2, 257, 513])
    check_all_rates(cache, k, v, generate_queries(rng, 5, count=4), budget=budget)
    assert cache.lengths == [700, 0, 2, 257, 513]


@contract.default_and_paper_options
@pytest.mark.parametrize("rate", [(0, 0), (0, 8), (8, 0), (1 / 32, 0.007), (7.99, 7.99), (1, 6)])
def test_extreme_rates(device, rng, code, budget, rate):
    k, v = generate_tokens(rng, 300)
    cache = create_filled_cache(device, k, v, code=code)
    outputs = contract.check_attend(cache, k, v, generate_queries(rng), rate, budget=budget)
    assert (outputs.kernel == 0).all() == (rate[1] == 0)


@pytest.mark.parametrize("sharpness", [0, 0.05, 4, 20])
def test_flat_and_peaked_attention(device, rng, sharpness):
    k, v = generate_tokens(rng, 1100)
    errors = check_all_rates(
        create_filled_cache(device, k, v), k, v, sharpness * generate_queries(rng, count=32)
    )
    assert errors[-1] < errors[1]
