"""Pooled budgets, the restricted and full readers, masks, ALiBi and non-causal attention."""

import functools

import numpy as np
import pytest

import contract
import readkv
from contract import (
    KV_HEADS,
    Q_HEADS,
    assert_same_bits,
    attend_with_info,
    create_filled_cache,
    every_target,
    generate_queries,
    generate_tokens,
)
from foreign import ForeignArray

SLOPES = 2.0 ** -np.arange(1, Q_HEADS + 1, dtype=np.float32)
SINKS = np.linspace(-2, 9, Q_HEADS, dtype=np.float32)
READERS = {
    "adaptive": {"read_bits": (3, 1.5)},
    "head": {"read_bits": (3, 1.5), "budget": "head"},
    "pooled": {"read_bits": (3, 1.5), "budget": "pooled"},
    "restricted": {"read_bits": 2.5, "reader": "restricted"},
    "full": {"read_bits": None},
}


LENGTHS = [1031, 0, 2, 258]


@functools.cache  # The simulator takes longer to fill a cache than to read it.
def create_checker(device, *lengths, code="uniform"):
    """contract.check_attend for a cache with sequences of these lengths."""
    rng = np.random.default_rng(1)
    k, v = generate_tokens(rng, max(lengths), len(lengths))
    # Means make it matter whether an option sees the whole logit and the whole value.
    k, v = k + contract.generate_normal(rng, contract.DIM) / 2, v + 1
    profile = readkv.Profile.fit(k, v)
    cache = readkv.Cache(KV_HEADS, contract.DIM, len(lengths), 8, profile, device, code=code)
    cache.append(k, v, counts=lengths)
    k, v = (
        np.stack([np.roll(r, n, axis=1) for r, n in zip(x, lengths, strict=True)]) for x in (k, v)
    )
    return functools.partial(
        contract.check_attend, cache, k, v, coded=contract.recover_codes(cache)
    )


COMBINED_OPTIONS = {"causal": False, "window": 5, "alibi": SLOPES, "softcap": 4, "sinks": SINKS}
every_reader = pytest.mark.parametrize(
    ("reader", "count"), [*((name, 3) for name in READERS), ("full", 19)], ids=str
)


@pytest.mark.parametrize(
    "options",
    [{}, {"window": 300}, {"window": 2}, {"alibi": SLOPES}, {"causal": False}, COMBINED_OPTIONS],
    ids="+".join,
)
@every_reader
def test_every_reader_takes_every_option(device, rng, reader, count, options):
    create_checker(device, *LENGTHS)(
        generate_queries(rng, 4, count=count), **READERS[reader], **options
    )


@every_reader
def test_every_reader_on_the_lloyd_code(device, rng, reader, count):
    check, q = create_checker(device, *LENGTHS, code="lloyd"), generate_queries(rng, 4, count=count)
    check(q, **READERS[reader])
    check(q, **READERS[reader], **COMBINED_OPTIONS)


def test_pooled_budget_favors_the_head_with_larger_weights(device, rng):
    (k, v), q = generate_tokens(rng, 1100), generate_queries(rng)
    v[:, 0] *= 30
    q[:, contract.GROUP :] /= 8
    cache = create_filled_cache(device, k, v)
    coded = contract.recover_codes(cache)
    for rate in [(0, 0), (0.01, 0.001), (4, 4), (7.9, 7.9)]:
        contract.check_attend(cache, k, v, q, rate, coded=coded, budget="pooled")
    _, info = cache.attend(q, 4, budget="pooled", return_info=True)
    assert (info.bits_read[:, :, 0] > info.bits_read[:, :, 1]).all()


@pytest.mark.parametrize(
    ("code", "rate", "sharpness"),
    [
        ("lloyd", 1, 1),
        ("lloyd", 1.003, 1),
        ("lloyd", 2, 10),
        ("uniform", 2, 1),
        ("uniform", 2.005, 1),
        ("uniform", 3, 0),
        ("uniform", (7.5, 3), 1),
        ("uniform", 8, 10),
    ],
)
def test_restricted_reader_at_any_rate(device, rng, code, rate, sharpness):
    q = sharpness * generate_queries(rng, 4, count=4)
    create_checker(device, *LENGTHS, code=code)(q, rate, reader="restricted")


def test_restricted_reader_divides_one_rate_evenly(rng):
    cache = create_filled_cache("cpu", *generate_tokens(rng, 5))
    _, info = cache.attend(generate_queries(rng), 2, reader="restricted", return_info=True)
    assert info.read_bits == (2, 2)


@every_target
def test_full_reader_on_a_whole_prompt(device, rng):
    (k, v), q = generate_tokens(rng, 70), generate_queries(rng, count=70)
    assert (
        contract.check_attend(create_filled_cache(device, k, v), k, v, q, None).compute_error()
        < 0.03
    )


@pytest.mark.parametrize(("count", "block"), [(7, 1), (8, 16)])
def test_no_rate_means_the_full_reader(device, rng, count, block):
    cache, q = (
        create_filled_cache(device, *generate_tokens(rng, 100)),
        generate_queries(rng, count=count),
    )
    expected = attend_with_info(cache, q, 8, reader="full")
    for budget in ("head", "pooled"):
        assert_same_bits(attend_with_info(cache, q, None, budget=budget), expected)
    assert [plan["options"]["query_block"] for plan in cache._describe_plans()] == [1, block]


def test_block_whose_span_is_the_last_few_tokens_of_a_split(device, rng):
    (k, v), q = generate_tokens(rng, 256), generate_queries(rng, count=16)
    cache = create_filled_cache(device, k, v)
    cache.drop(250)
    contract.check_attend(cache, k[:, :, 250:], v[:, :, 250:], q, (8, 8), reader="full")


@pytest.mark.parametrize("side", [0, 1], ids=["key", "value"])
def test_nan_token_affects_only_the_queries_of_a_block_that_see_it(device, rng, side):
    both, q = generate_tokens(rng, 40), generate_queries(rng, count=16)
    both[side][:, :, 30] = np.nan
    out = create_filled_cache(device, *both).attend(q, window=4)
    sees_it = (np.arange(24, 40) >= 30) & (np.arange(24, 40) < 34)
    assert np.isnan(out[:, :, sees_it]).all()
    assert np.isfinite(out[:, :, ~sees_it]).all()


@pytest.mark.parametrize(
    ("code", "reader", "count", "axes"),
    [
        ("uniform", "adaptive", 3, "bhqt"),
        ("uniform", "adaptive", 3, "t"),
        ("uniform", "adaptive", 3, "bhq1"),
        ("uniform", "pooled", 3, "b1qt"),
        ("uniform", "full", 19, "bhqt"),
        ("lloyd", "head", 3, "bhqt"),
    ],
)
@pytest.mark.parametrize("fraction", [0.7, 0.004])
def test_masks(device, rng, code, reader, count, axes, fraction):
    check = create_checker(device, *LENGTHS, code=code)
    sizes = {"b": 4, "h": Q_HEADS, "q": count, "t": 1031, "1": 1}
    mask = rng.random([sizes[axis] for axis in axes]) < fraction
    q = generate_queries(rng, 4, count=count)
    check(q, **READERS[reader], mask=mask)
    check(q, **READERS[reader], mask=mask, causal=False, sinks=SINKS)


def test_mask_that_hides_a_whole_split(device, rng):
    page_is_even = np.arange(LENGTHS[0]) // 128 % 2 == 0
    create_checker(device, *LENGTHS)(generate_queries(rng, 4, count=3), (3, 1.5), mask=page_is_even)


@pytest.mark.parametrize(("reader", "count"), [("adaptive", 8), ("full", 8)])
def test_masked_tokens_change_nothing(device, rng, reader, count):
    (k, v), q = generate_tokens(rng, 300), generate_queries(rng, count=count)
    mask = rng.random(300) < 0.5
    before = attend_with_info(create_filled_cache(device, k, v), q, **READERS[reader], mask=mask)
    k[:, :, ~mask], v[:, :, ~mask] = np.nan, np.inf
    assert_same_bits(
        attend_with_info(create_filled_cache(device, k, v), q, **READERS[reader], mask=mask), before
    )


def test_mask_may_be_strided_broadcast_or_on_the_device(device, rng):
    cache, q = create_filled_cache(device, *generate_tokens(rng, 50)), generate_queries(rng)
    mask = (rng.random(100) < 0.5)[::-2]
    expected = attend_with_info(cache, q, 4, budget="pooled", mask=mask.copy())
    for variant in (mask, np.broadcast_to(mask, (*q.shape[:3], 50)), ForeignArray(mask, device)):
        assert_same_bits(attend_with_info(cache, q, 4, budget="pooled", mask=variant), expected)


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("code", "reader"), [*(("uniform", r) for r in READERS if r != "head"), ("lloyd", "head")]
)
def test_order_of_warps_and_blocks_does_not_matter(simulator, rng, code, reader):
    k, v = contract.generate_tied_tokens(rng, 1100)
    q = generate_queries(rng, 2, count=8 if reader == "full" else 1)
    mask = rng.random(1100) < 0.8 if reader in ("pooled", "full") else None
    results = []
    for seed in (1, 100, 10000):
        simulator.set_seed(seed)
        cache = create_filled_cache("cuda", k, v, code=code)
        cache.select([0, 0])
        cache.crop([1100, 77])
        results.append(attend_with_info(cache, q, **READERS[reader], mask=mask))
    assert_same_bits(results[0], results[1])
    assert_same_bits(results[0], results[2])
