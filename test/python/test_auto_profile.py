"""A Cache that is given no profile."""

import numpy as np
import pytest

import readkv
from contract import (
    DIM,
    GROUP,
    KV_HEADS,
    assert_same_bits,
    create_filled_cache,
    generate_normal,
    generate_queries,
    generate_tokens,
)
from foreign import ForeignArray, as_numpy

# As Cache documents them.
WARMUP_TOKENS, INSPECTION_INTERVAL = 128, 64

ROTATION = readkv.Profile.rotation(KV_HEADS, DIM)
APPEND_SIZES = {
    "at once": [1024],
    "token by token": [1] * 1024,
    "short, then long": [3, 1021],
    "chunks": [256] * 4,
}


def append_in_parts(k, v, sizes, **options):
    cache = readkv.Cache(KV_HEADS, DIM, len(k), **options)
    for stop, size in zip(np.cumsum(sizes), sizes, strict=True):
        cache.append(k[:, :, stop - size : stop], v[:, :, stop - size : stop])
    return cache


def compute_exact_attention(q, k, v):
    k, v = (np.repeat(x, GROUP, axis=1).astype(np.float64) for x in (k, v))
    logits = q @ k.swapaxes(2, 3) / np.sqrt(DIM)
    weights = np.exp(logits - logits.max(axis=3, keepdims=True))
    return weights / weights.sum(axis=3, keepdims=True) @ v


def compute_error(cache, q, k, v, **options):
    return np.sqrt(
        np.square(
            cache.attend(q, causal=False, **options) - compute_exact_attention(q, k, v)
        ).mean()
    )


@pytest.mark.parametrize("sizes", APPEND_SIZES.values(), ids=APPEND_SIZES)
@pytest.mark.parametrize("kind", ["offset", "small offset", "large channels"])
def test_difficult_keys_are_within_3_times_the_error_of_a_fitted_profile(rng, kind, sizes):
    (k, v), q = generate_tokens(rng, 1024), generate_queries(rng, count=16)
    if kind == "large channels":
        k[..., :2] *= 100
        q[..., :2] /= 100
    else:
        k += (100 if kind == "offset" else 5) * generate_normal(rng, KV_HEADS, 1, DIM)
    fitted = create_filled_cache("cpu", k, v, profile=readkv.Profile.fit(k, v, q))
    limit = 3 * compute_error(fitted, q, k, v, read_bits=4)
    assert compute_error(append_in_parts(k, v, sizes), q, k, v, read_bits=4) < limit
    assert (
        compute_error(create_filled_cache("cpu", k, v, profile=ROTATION), q, k, v, read_bits=4)
        > limit
    )


@pytest.mark.parametrize("sizes", [[8192], [1] * 200 + [7992]], ids=["at once", "token by token"])
@pytest.mark.parametrize("offset", [0.15, 1, 30])
def test_values_with_an_offset_meet_the_tolerance(rng, sizes, offset):
    k, v = generate_normal(rng, 2, 1, KV_HEADS, 8192, DIM)
    v += offset
    cache, q = append_in_parts(k, v, sizes), generate_queries(rng) / 20
    for tolerance in (0.03, 0.1):
        error = compute_error(cache, q, k, v, tolerance=tolerance)
        assert error < 2 * tolerance * np.sqrt(np.square(v).mean())


@pytest.mark.parametrize("batch", [1, 3])
def test_isotropic_tokens_of_any_norm_keep_the_rotation(rng, batch):
    k, v = (x.repeat(batch, axis=0) for x in generate_tokens(rng, 600))
    for side in (k, v):
        side[:, :, 300:] *= 10.0 ** rng.uniform(-15, 15, (300, 1))
        side[:, :, 450:] = 1e9
    k[0, 0, 1], v[0, 1, 5] = np.nan, np.inf
    for sizes in ([600], [1] * 600, [150] * 4):
        expected = create_filled_cache("cpu", k, v, profile=ROTATION).dequantize()
        np.testing.assert_array_equal(append_in_parts(k, v, sizes).dequantize(), expected)


def test_constant_values_meet_the_tolerance(rng):
    k, v = (
        generate_normal(rng, 1, KV_HEADS, 4096, DIM),
        np.ones((1, KV_HEADS, 4096, DIM), np.float32),
    )
    assert (
        compute_error(
            create_filled_cache("cpu", k, v), generate_queries(rng) / 20, k, v, tolerance=0.1
        )
        < 0.1
    )


def test_an_offset_of_most_tokens_does_not_harm_the_others(rng):
    k, v = generate_tokens(rng, 200)
    k[:, :, :150] += 1e4
    v[:, :, :150] += 1e4
    for dequantized, original in zip(
        create_filled_cache("cpu", k, v).dequantize(), (k, v), strict=True
    ):
        assert np.abs(dequantized - original)[:, :, 150:].max() < 0.2


@pytest.mark.parametrize("name", ["k", "v"])
def test_tokens_far_outside_a_final_profile_are_rejected(rng, name):
    cache = create_filled_cache("cpu", *generate_tokens(rng, 200))
    before = cache.dequantize()
    shifted = dict(zip("kv", generate_tokens(rng, 200), strict=True))
    shifted[name] += 100
    with pytest.raises(ValueError, match=rf"{name}: .* readkv\.Profile\.fit"):
        cache.append(**shifted)
    assert_same_bits(cache.dequantize(), before)

    def append_one_at_a_time():
        for index in range(INSPECTION_INTERVAL + 8):
            cache.append(*(x[:, :, [index]] for x in shifted.values()))

    with pytest.raises(ValueError, match=r"Profile\.fit"):
        append_one_at_a_time()
    cache.crop(0)  # An empty cache chooses again.
    cache.append(**shifted)
    assert np.abs(cache.dequantize()["kv".index(name)] - shifted[name]).max() < 0.2


@pytest.mark.parametrize("interleaved", [False, True])
def test_new_profile_encodes_the_original_tokens(device, rng, interleaved):
    """After padding, RoPE, edits and reuse of the caller's arrays, with no second quantization."""
    k, v = generate_tokens(rng, 20, 2)
    angles = generate_normal(rng, 20, 16) / 100
    options = {"rope": (np.cos(angles), np.sin(angles)), "interleaved": interleaved}
    later_k, later_v = generate_tokens(rng, 130, 3)

    def fill(profile):
        cache, keys = (
            readkv.Cache(KV_HEADS, DIM, 2, 4, profile, device),
            ForeignArray(k + 100, device),
        )
        cache.append(keys, ForeignArray(v, device), counts=[20, 11], **options)
        keys.write(0)
        cache.select([1, 0, 1])
        cache.drop([0, 2, 1])
        cache.crop([5, 20, 20])
        cache.append(later_k + 100, later_v)
        return cache

    cache = fill(None)
    assert cache.lengths == [135, 148, 140]
    for actual, expected in zip(cache.dequantize(), fill(cache.profile).dequantize(), strict=True):
        # RoPE on the host rounds differently, which changes a few codes.
        assert np.isclose(as_numpy(actual), as_numpy(expected), atol=1e-4).mean() > 0.99


def test_decode_steps_are_rarely_inspected(rng):
    cache = create_filled_cache("cpu", *generate_tokens(rng, WARMUP_TOKENS))
    k, v = generate_normal(rng, 2, 1, KV_HEADS, 1, DIM)
    next_inspections = set()
    for _ in range(4 * INSPECTION_INTERVAL):
        tensors = cache._export_state().tensors
        assert "auto.keys" not in tensors
        next_inspections.add(int(tensors["auto.counters"][1]))
        cache.append(k, v)
    assert next_inspections == {WARMUP_TOKENS + i * INSPECTION_INTERVAL for i in range(1, 5)}
