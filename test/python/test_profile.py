"""Fitting and constructing profiles."""

import pickle

import numpy as np
import pytest
import safetensors.numpy

import reference
from contract import ACTIVATIONS_PATH, assert_same_bits, generate_normal, generate_tokens
from foreign import ForeignArray, round_to_dtype, to_raw_array
from profiles import assert_same_profile, get_arrays
from readkv import Cache, Profile


def assert_mixing_rotation(u):
    dim = u.shape[-1]
    np.testing.assert_allclose(u @ u.swapaxes(1, 2) - np.eye(dim), 0, atol=1e-5)
    assert np.abs(u).max() <= 1.42 / np.sqrt(dim)


@pytest.mark.parametrize("dim", [64, 80, 96, 128, 192])
def test_default_is_a_mixing_rotation(dim):
    profile = Profile.rotation(2, dim, value_dim=32)
    assert_mixing_rotation(profile.key_basis)
    assert_mixing_rotation(profile.value_basis)
    assert (profile.key_basis[0] != profile.key_basis[1]).any()


def compute_released_rotation(heads, dim, generator):
    """As release 0.2.0 computed it, with NumPy's generator."""
    products = np.outer(np.arange(dim), np.arange(dim))
    angles = 2 * np.pi / dim * (products % dim)
    matrix = np.cos(angles) + np.sin(angles)
    if dim & (dim - 1) == 0:
        matrix = np.ones((1, 1))
        while len(matrix) < dim:
            matrix = np.kron([[1, 1], [1, -1]], matrix)
    signs = 1.0 - 2.0 * generator.integers(0, 2, (heads, dim, 1))
    return (signs * (matrix / np.sqrt(dim))).astype(np.float32)


@pytest.mark.parametrize(
    ("key_dim", "value_dim", "seed"),
    [(64, 64, 0), (80, 96, 0), (192, 128, 1), (3, 5, 2**32 + 7), (112, 256, 2**64 - 1)],
)
def test_rotation_is_bit_identical_to_the_released_one(key_dim, value_dim, seed):
    profile = Profile.rotation(3, key_dim, value_dim=value_dim, seed=seed)
    generator = np.random.default_rng(seed)
    expected = [compute_released_rotation(3, dim, generator) for dim in (key_dim, value_dim)]
    assert_same_bits([profile.key_basis, profile.value_basis], expected)


def test_papers_profile_is_hadamard_times_deviations(rng):
    k, v = (x * np.geomspace(0.1, 10, 64) + 3 for x in generate_tokens(rng, 200, batch=2))
    profile = Profile.fit(k, v, method="paper")
    assert not profile.token_scales
    for x, mean, basis in ((k, *get_arrays(profile)[:2]), (v, *get_arrays(profile)[2:])):
        np.testing.assert_allclose(mean, x.mean(axis=(0, 2)), rtol=1e-5)
        np.testing.assert_allclose(
            reference.to_basis(x, mean, basis).std(axis=(0, 2)), 1, rtol=1e-4
        )
        u = basis / np.linalg.norm(basis, axis=1, keepdims=True)
        assert_mixing_rotation(u)
        np.testing.assert_allclose(np.abs(u), 1 / 8, rtol=1e-5)


def test_auto_equalizes_the_rotated_channels(rng):
    k = (
        generate_normal(rng, 1, 2, 2000, 64)
        + generate_normal(rng, 1, 2, 2000, 1) * generate_normal(rng, 64) * 2
    )
    profile = Profile.fit(k, k)
    assert profile.token_scales
    deviations = reference.to_basis(k, profile.key_mean, profile.key_basis).std(axis=(0, 2))
    assert deviations.max() < 1.1 * deviations.min()


@pytest.mark.parametrize("size", [0, 1e-15, 1, 1e15])
@pytest.mark.parametrize(("count", "varying"), [(1, 64), (2, 64), (500, 2), (500, 0)])
def test_few_tokens_and_constant_channels(rng, count, varying, size):
    k = generate_normal(rng, 1, 2, count, 64) * size
    k[..., varying:] = 0.1 * size
    singular_values = np.linalg.svd(Profile.fit(k, k).key_basis, compute_uv=False)
    assert 0.24 < singular_values.min() <= singular_values.max() < 8
    if count < 32:
        with pytest.raises(ValueError, match=f'32 tokens for method="paper", .* got {count}'):
            Profile.fit(k, k, method="paper")
    else:
        assert np.linalg.cond(Profile.fit(k, k, method="paper").key_basis.astype(float)).max() < 1e4


@pytest.mark.parametrize(
    ("fitted_for", "accepted", "rejected"),
    [
        (8, [8, (8, 4)], [6, 4, "compact"]),
        (4, [4, 8], [3, "compact"]),
        ("compact", ["compact"], [4]),
    ],
)
def test_profile_requires_the_stored_bits_that_it_was_fitted_for(
    rng, fitted_for, accepted, rejected
):
    k, v = generate_tokens(rng, 50)
    profile = pickle.loads(pickle.dumps(Profile.fit(k, v, k, stored_bits=fitted_for)))
    for stored_bits in accepted:
        assert Cache(2, 64, stored_bits=stored_bits, profile=profile).profile is profile
    for stored_bits in rejected:
        with pytest.raises(ValueError, match="profile: expected one fitted for stored_bits="):
            Cache(2, 64, stored_bits=stored_bits, profile=profile)
    assert Profile.fit(k, v).stored_bits is None  # Without queries, they make no difference.


def measure_attention_error(profile, k, v, q, read_bits, code=None):
    """Relative to float64 attention, with every query seeing every token."""
    cache = Cache(k.shape[1], k.shape[3], profile=profile, code=code)
    cache.append(k, v)
    out = cache.attend(q.astype(np.float32), read_bits, causal=False).reshape(k.shape[1], -1)
    groups = q.astype(float).reshape(k.shape[1], -1, k.shape[3])
    exact = [reference.compute_softmax(x, k[0, h])[0] @ v[0, h] for h, x in enumerate(groups)]
    return np.linalg.norm(out.ravel() - np.ravel(exact)) / np.linalg.norm(exact)


@pytest.mark.parametrize(("key_bits", "value_bits"), [(5, 3), (3, 1)])
def test_fit_to_queries_outperforms_the_paper_on_a_real_model(key_bits, value_bits):
    data = safetensors.numpy.load_file(ACTIVATIONS_PATH)
    names = "keys", "values", "queries"
    other_text, text = [data[f"calibration_{n}"] for n in names], [data[n] for n in names]
    paper = measure_attention_error(
        Profile.fit(*other_text, method="paper"), *text, (key_bits, value_bits)
    )
    # Two token scales cost half a bit of each pair of 64 scalars.
    auto, rates = Profile.fit(*other_text), (key_bits - 0.5, value_bits)
    assert measure_attention_error(auto, *text, rates, "lloyd") < 0.75 * paper
    assert measure_attention_error(auto, *text, rates, "uniform") < 0.9 * paper


def test_mean_is_the_first_key_only_if_queries_favor_it(rng):
    k, q = generate_normal(rng, 4, 2, 200, 64), generate_normal(rng, 4, 4, 50, 64)
    k[:, :, 0] = sink = generate_normal(rng, 64)
    q[:, :2] += sink
    mean = Profile.fit(k, k, q).key_mean
    np.testing.assert_array_equal(mean[0], sink)
    np.testing.assert_allclose(mean[1], k[:, 1].mean(axis=(0, 1)), atol=1e-6)


@pytest.mark.parametrize("dim", [1, 64, 80])
def test_keys_are_whitened_and_ordered_by_weight(rng, dim):
    k, q = (
        generate_normal(rng, 1, 1, 4000, dim) * rng.uniform(1, 3, dim) @ rotation
        for rotation in np.linalg.qr(generate_normal(rng, 2, dim, dim))[0]
    )
    profile = Profile.fit(k, k, q)
    z = reference.to_basis(k, profile.key_mean, profile.key_basis)[0, 0]
    assert np.linalg.cond(z) < 1.3
    weights = reference.compute_key_weights(q[0, 0], profile.key_basis[0])
    assert (np.diff(weights) < 0.3 * weights[1:]).all()


def test_high_weight_direction_is_shared_and_not_clipped(rng):
    """As in GPT-2's first layers, where position decides the logits."""
    k, q = generate_normal(rng, 2, 1, 1, 2000, 64)
    k[..., 0] *= 30
    q[..., 0] *= 30
    profile = Profile.fit(k, k, q)
    weights = reference.compute_key_weights(q[0, 0], profile.key_basis[0])
    assert weights.max() < 0.2 * weights.sum()
    z = reference.to_basis(k, profile.key_mean, profile.key_basis)
    scaled = z / np.sqrt(np.square(z).mean(axis=-1, keepdims=True))
    assert np.abs(scaled[..., weights > weights.mean()]).max() < 4.2


def test_channel_with_rare_large_values_is_not_clipped(rng):
    k, q = generate_normal(rng, 2, 1, 1, 2000, 64)
    k[:, :, 100::200, 0] = 12
    q[..., 0] *= 5
    profile = Profile.fit(k, k, q)
    z = reference.to_basis(k, profile.key_mean, profile.key_basis)
    assert np.abs(z[..., 0] / np.sqrt(np.square(z).mean(axis=-1))).max() < 4.2


@pytest.mark.parametrize("size", [1e-15, 1, 1e15])
@pytest.mark.parametrize("query_size", [0, 1])
@pytest.mark.parametrize(("count", "varying"), [(1, 64), (2, 64), (70, 64), (500, 2), (500, 0)])
def test_fit_to_degenerate_samples_generalizes(rng, count, varying, query_size, size):
    k, v, q = generate_normal(rng, 3, 1, 2, 500, 64)
    poor_k, poor_q = generate_normal(rng, 2, 1, 2, count, 64)
    poor_k[..., varying:] = poor_q[..., varying:] = 0.1
    profile = Profile.fit(poor_k * size, v[:, :, :count], poor_q * query_size / size)
    assert measure_attention_error(profile, k * size, v, q[:, :, :8] / size, (8, 8)) < 0.1


@pytest.mark.parametrize("offset", [0, 1e5])
def test_fit_to_queries_takes_zeros_and_huge_offsets(rng, offset):
    k, v, q = generate_normal(rng, 3, 1, 2, 500, 64)
    for sample in (k, k * 0):
        profile = Profile.fit(sample + offset, v, q)
        assert measure_attention_error(profile, k + offset, v, q[:, :, :8], (8, 8)) < 0.02


def test_seed_decides_the_rotation(rng):
    k, v = generate_tokens(rng, 50)
    assert_same_profile(Profile.fit(k, v, k, seed=3), Profile.fit(k, v, k, seed=3))
    assert_same_profile(Profile.fit(k, v, method="paper"), Profile.fit(k, v, k, method="paper"))
    assert (Profile.fit(k, v, seed=3).key_basis != Profile.fit(k, v, seed=4).key_basis).any()


def test_fit_takes_strided_device_arrays(device, rng):
    k, v = generate_tokens(rng, 50)
    inputs = (ForeignArray(to_raw_array(x, "bfloat16")[:, :, ::-2], device) for x in (k, v))
    expected = Profile.fit(*(round_to_dtype(x, "bfloat16")[:, :, ::-2] for x in (k, v)))
    assert_same_profile(Profile.fit(*inputs), expected)


def test_profile_is_immutable():
    mean, basis = np.zeros((1, 4), np.float32), np.eye(4, dtype=np.float32)[None]
    profile = Profile(mean, basis, mean, basis)
    mean += 1
    assert not profile.key_mean.any()
    with pytest.raises(ValueError, match="read-only"):
        profile.key_basis[0] = 0
    assert_same_profile(pickle.loads(pickle.dumps(profile)), profile)


K, MEAN, BASIS = np.ones((1, 2, 3, 4), np.float32), np.zeros((1, 4)), np.eye(4)[None]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Profile.fit(K, K, method="pca"), ValueError, "'auto' or 'paper', got 'pca'"),
        (lambda: Profile.fit(K, K, seed=-1), ValueError, "seed"),
        (lambda: Profile.fit(K[0], K), ValueError, "k: expected shape"),
        (lambda: Profile.fit(K, K[:, :1]), ValueError, r"v: expected shape \[1, 2, 3, dim\]"),
        (lambda: Profile.fit(K[:, :, :0], K[:, :, :0]), ValueError, "k: expected some numbers"),
        (lambda: Profile.fit(K, K * np.nan), ValueError, "v: expected finite"),
        (lambda: Profile.fit(K, K, queries=K[:, :1]), ValueError, "multiple of the 2 KV heads"),
        (lambda: Profile.fit(K * 1j, K), TypeError, "k: expected real numbers"),
        (
            lambda: Profile(MEAN, BASIS + 1e50, MEAN, BASIS),
            ValueError,
            "key_basis: expected finite",
        ),
        (lambda: Profile(MEAN, BASIS, MEAN, BASIS * 0 + 1), ValueError, "value_basis.*invertible"),
        (lambda: Profile(MEAN, BASIS[0], MEAN, BASIS), ValueError, r"shape \[1, 4, 4\], got \[4,"),
        (lambda: Profile(MEAN, BASIS, MEAN, BASIS, "no"), TypeError, "token_scales"),
    ],
)
def test_invalid_arguments_are_rejected(call, error, message):
    with pytest.raises(error, match=message):
        call()
