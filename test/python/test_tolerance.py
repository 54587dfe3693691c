"""The reader that takes an error tolerance in place of a rate."""

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

import contract
import readkv
import reference
from contract import DIM, GROUP, KV_HEADS, Q_HEADS, every_target


def generate_peaked_inputs(rng, length, count=8, dim=DIM, group=GROUP):
    """Keys, values and queries with a sink, and with a needle in the middle for the last query."""
    k, v = contract.generate_tokens(rng, length, dim=dim)
    q = contract.generate_queries(rng, q_heads=KV_HEADS * group, count=count, dim=dim) / 2
    q[..., 0], k[..., 0], k[:, :, 0] = 4, 0, 0
    k[:, :, 0, 0] = 3.5 * dim**0.5
    k[0, :, length // 2] = q[0, ::group, -1] * 11 / dim**0.5
    return k, v, q


def measure_error(cache, k, v, q, tolerance, **options):
    """The RMS error relative to the values' RMS, and the mean bits read."""
    out, info = cache.attend(q, tolerance=tolerance, causal=False, return_info=True, **options)
    exact = np.zeros(out.shape)
    for head in range(q.shape[1]):
        kv_head = head * k.shape[1] // q.shape[1]
        probabilities, _ = reference.compute_softmax(q[0, head].astype(np.float64), k[0, kv_head])
        exact[0, head] = probabilities @ v[0, kv_head]
    return np.sqrt(np.square(out - exact).mean() / np.square(v).mean()), info.bits_read.mean()


@every_target
def test_contract(device, rng):
    k, v, q = generate_peaked_inputs(rng, 2200)
    cache = contract.create_filled_cache(device, k, v)
    for tolerance in (0.001, 0.03):
        contract.check_attend(cache, k, v, q, None, tolerance=tolerance)


@pytest.mark.parametrize("length", [8, 17, 129, 1025])
def test_contract_around_page_edges(device, rng, length):
    k, v, q = generate_peaked_inputs(rng, length)
    contract.check_attend(contract.create_filled_cache(device, k, v), k, v, q, None, tolerance=0.02)


@pytest.mark.parametrize(("group", "dim", "value_dim"), [(1, 80, 32), (12, 160, 128)])
def test_contract_in_other_geometries(device, rng, group, dim, value_dim):
    k, v, q = generate_peaked_inputs(rng, 700, 32 // group + 1, dim, group)
    v = v[..., :value_dim]
    contract.check_attend(contract.create_filled_cache(device, k, v), k, v, q, None, tolerance=0.02)


def test_contract_with_every_option(device, rng):
    k, v, q = generate_peaked_inputs(rng, 1500)
    cache = contract.create_filled_cache(device, k, v)
    cache.drop(70)
    k, v = k[:, :, 70:], v[:, :, 70:]
    sinks, alibi = contract.generate_normal(rng, Q_HEADS) + 8, np.float32(2.0 ** -np.arange(3, 11))
    mask = rng.random((1, Q_HEADS, 8, 1430)) < 0.7
    mask[:, :GROUP, 0, -40:] = mask[:, 0, 1] = False
    for options in (
        {"window": 1200, "sinks": sinks, "softcap": 9.0},
        {"alibi": alibi, "causal": False},
        {"mask": mask, "scale": -0.2},
    ):
        outputs = contract.check_attend(cache, k, v, q, None, tolerance=0.02, **options)
        assert np.sqrt(np.square(outputs.kernel - outputs.exact).mean()) < 0.04


@pytest.mark.parametrize("deviation", [0.3, 1, 3])
def test_error_follows_the_tolerance(rng, deviation):
    k, v = contract.generate_tokens(rng, 4096)
    q = contract.generate_queries(rng) * deviation / 2
    cache = contract.create_filled_cache("cpu", k, v)
    tolerances = np.array([0.01, 0.03, 0.1])
    errors, bits = np.transpose([measure_error(cache, k, v, q, each) for each in tolerances])
    assert (errors < 2 * tolerances).all()
    assert (np.diff(bits) < 0).all()


def test_drift_of_the_value_mean_does_not_grow_with_the_length(rng):
    k, v = contract.generate_tokens(rng, 100_000, kv_heads=1)
    profile = readkv.Profile.fit(k[:, :, :1000], v[:, :, :1000])
    v += 0.1
    q = contract.generate_queries(rng, q_heads=GROUP, count=4) / 8
    assert (
        measure_error(contract.create_filled_cache("cpu", k, v, profile=profile), k, v, q, 0.02)[0]
        < 0.04
    )


def test_only_high_weight_tokens_are_read_deeply(device, rng):
    k, v, q = generate_peaked_inputs(rng, 4096, count=256)
    cache = contract.create_filled_cache(device, k, v, profile=readkv.Profile.fit(k, v, q))
    _, info = cache.attend(q[:, :, -1:], tolerance=0.01, return_info=True)
    page_rates = info.page_key_depths[0, 0].mean(axis=-1)
    assert (page_rates[:, 16] > np.median(page_rates) + 1).all()
    assert np.median(page_rates) < 3
    assert (info.value_depths[0, 0, :, 2048] == 8).all()
    assert info.bits_read[..., 1].max() < 0.5
    assert info.read_bits is None


@hypothesis.settings(max_examples=25)
@hypothesis.given(
    seed=st.integers(0, 2**32),
    length=st.integers(1, 3000),
    deviation=st.floats(0.1, 3),
    outlier_factor=st.sampled_from([1, 5]),
    recent_factor=st.sampled_from([0, 0.01, 1]),
    tolerance=st.floats(0.02, 0.1),
)
def test_error_stays_within_twice_the_tolerance(
    seed, length, deviation, outlier_factor, recent_factor, tolerance
):
    rng = np.random.default_rng(seed)
    k, v = contract.generate_tokens(rng, length)
    k[:, :, rng.integers(0, length, 3)] *= outlier_factor
    k[:, :, -16:] *= recent_factor
    q = contract.generate_queries(rng) * deviation / 2
    cache = contract.create_filled_cache("cpu", k, v)
    floor = measure_error(cache, k, v, q, 1e-6)[0]
    assert measure_error(cache, k, v, q, tolerance)[0] < 2 * tolerance + floor


@pytest.mark.parametrize("norm", [1e-15, 1e15])
def test_depths_do_not_depend_on_the_norms(device, rng, norm):
    k, v, q = generate_peaked_inputs(rng, 1100)
    factor = np.float32(2.0 ** np.round(np.log2(norm)))
    results = [
        contract.create_filled_cache(device, k * each, v * each).attend(
            q / each, tolerance=0.02, return_info=True
        )
        for each in (np.float32(1), factor)
    ]
    (out, info), (scaled_out, scaled_info) = results
    np.testing.assert_allclose(scaled_info.bits_read, info.bits_read, atol=0.01)
    contract.assert_close(scaled_out / factor, out)


def test_zero_vectors_and_nan(device, rng):
    k, v, q = generate_peaked_inputs(rng, 600)
    assert (contract.create_filled_cache(device, 0 * k, 0 * v).attend(q, tolerance=0.01) == 0).all()
    mask = np.arange(600) % 197 != 3
    expected = contract.create_filled_cache(device, k, v).attend(q, tolerance=0.01, mask=mask)
    k[:, 0, 200], v[:, 1, 397], k[:, :, 594] = np.nan, np.inf, np.nan
    cache = contract.create_filled_cache(device, k, v)
    assert np.isnan(cache.attend(q, tolerance=0.01)).all()
    np.testing.assert_array_equal(cache.attend(q, tolerance=0.01, mask=mask), expected)


def test_result_does_not_depend_on_the_batch_or_the_other_queries(device, rng):
    k, v = contract.generate_tokens(rng, 1300, batch=2)
    q = contract.generate_queries(rng, batch=2, count=3)
    together = contract.create_filled_cache(device, k, v).attend(q, tolerance=0.03)
    alone = contract.create_filled_cache(device, k[1:, :, :-1], v[1:, :, :-1])
    np.testing.assert_array_equal(alone.attend(q[1:, :, 1:2], tolerance=0.03), together[1:, :, 1:2])


def test_reports_bits_without_the_rest_of_the_info(device, rng):
    k, v, q = generate_peaked_inputs(rng, 300, count=2)
    cache, bits = (
        contract.create_filled_cache(device, k, v),
        np.zeros((1, 2, KV_HEADS, 2), np.float32),
    )
    cache.attend(q, tolerance=0.01, bits_read=bits)
    np.testing.assert_array_equal(
        bits, cache.attend(q, tolerance=0.01, return_info=True)[1].bits_read
    )


def test_plan_matches_cache(rng):
    k, v, q = generate_peaked_inputs(rng, 300)
    geometry = {"q_heads": Q_HEADS, "kv_heads": KV_HEADS, "head_dim": DIM}
    plan = readkv.Plan(**geometry, reader="tolerance", kernels=["append", "attend"])
    paged = plan.bind(plan.allocate(3, plan.page_bytes), np.int32([[2, 0, 1]]), np.int32([300]))
    plan.append(paged, k, v)
    out, depths = np.empty_like(q), np.zeros((1, 8, KV_HEADS, 3, DIM), np.int8)
    plan.attend(paged, q, out, page_key_depths=depths)
    expected, info = contract.create_filled_cache("cpu", k, v).attend(
        q, tolerance=0.01, return_info=True
    )
    contract.assert_same_bits([out, depths], [expected, info.page_key_depths])
    with pytest.raises(ValueError, match="page_key_depths must be at least 3, but is 2"):
        plan.attend(paged, q, out, page_key_depths=depths[:, :, :, :2])
    with pytest.raises(ValueError, match='tolerance: expected a plan with reader="tolerance"'):
        readkv.Plan(**geometry, kernels=["attend"]).attend(paged, q, out, tolerance=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"read_bits": 4}, "read_bits: expected None with a tolerance"),
        ({"budget": "head"}, "budget: expected 'split' with a tolerance"),
        ({"reader": "full"}, "reader: expected 'adaptive' with a tolerance"),
        ({"recent": 4}, "recent: expected 0 with a tolerance"),
        ({"tolerance": 0}, "tolerance: expected a number"),
        ({"tolerance": np.nan}, "tolerance: expected a number"),
        ({"code": "lloyd"}, "tolerance: expected a cache with the uniform code"),
    ],
)
def test_rejects_conflicting_options(rng, options, message):
    options = {"tolerance": 0.01} | options
    cache = readkv.Cache(KV_HEADS, DIM, code=options.pop("code", None))
    with pytest.raises(ValueError, match=message):
        cache.attend(contract.generate_queries(rng), **options)
