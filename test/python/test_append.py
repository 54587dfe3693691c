"""Append and dequantize against the reference encoder."""

import numpy as np
import pytest

import contract
import readkv
import reference
from contract import (
    DIM,
    KV_HEADS,
    assert_same_bits,
    check_stored_codes,
    create_filled_cache,
    every_code,
    every_target,
    generate_tokens,
)
from foreign import round_to_dtype, to_typed_array
from reference import LLOYD, UNIFORM


@every_target
@pytest.mark.parametrize(
    ("code", "method", "dim"),
    [
        ("uniform", None, 64),
        ("uniform", "auto", 128),
        ("lloyd", "auto", 64),
        ("lloyd", "paper", 64),
    ],
)
def test_codes_match_the_reference(device, rng, code, method, dim):
    k, v = (x + 1 for x in generate_tokens(rng, 70, batch=2, dim=dim))
    profile = method and readkv.Profile.fit(k, v, method=method)
    check_stored_codes(create_filled_cache(device, k, v, profile=profile, code=code), k, v)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_inputs(device, rng, dtype):
    k, v = (round_to_dtype(x, dtype) for x in generate_tokens(rng, 70))
    check_stored_codes(
        create_filled_cache(device, to_typed_array(k, dtype), to_typed_array(v, dtype)), k, v
    )


@every_target
def test_every_centroid_dequantizes_to_itself(device):
    z = np.tile(LLOYD.centroids[8].reshape(4, DIM).astype(np.float32), (1, KV_HEADS, 1, 1))
    cache = create_filled_cache(device, z, -z, profile=contract.create_identity_profile())
    codes = np.arange(256).reshape(4, DIM)
    for depth in range(9):
        k, v = cache.dequantize(depth)
        np.testing.assert_allclose(k[0, 1], LLOYD.dequantize(codes, depth), atol=1e-6)
        np.testing.assert_allclose(v[0, 1], LLOYD.dequantize(255 - codes, depth), atol=1e-6)


@every_target
def test_uniform_cells_include_their_lower_edge(device):
    codes = np.arange(256).reshape(4, DIM)
    z = (codes / 128 - 1).astype(np.float32)
    z[:, -1], codes[:, -1] = 1, 255  # Makes every token scale exactly 1.
    z = np.tile(z, (1, KV_HEADS, 1, 1))
    cache = create_filled_cache(
        device, z, 4 * z, profile=contract.create_identity_profile(token_scales=True)
    )
    for depth in range(9):
        k, v = cache.dequantize(depth)
        np.testing.assert_allclose(k[0, 1], UNIFORM.dequantize(codes, depth), atol=1e-6)
        np.testing.assert_allclose(v[0, 1], 4 * UNIFORM.dequantize(codes, depth), atol=1e-6)


def test_uniform_code_does_not_clip_an_outlier_channel(device):
    x = np.zeros((1, KV_HEADS, DIM, DIM), np.float32) + 1000.5 * np.eye(DIM, dtype=np.float32)
    profile = contract.create_identity_profile(token_scales=True)
    k, v = create_filled_cache(device, x, -x, profile=profile).dequantize()
    np.testing.assert_allclose([k, -v], [x, x], atol=1004 / 256 + 1e-3)


def test_without_token_scales_large_numbers_are_clipped(device):
    x = np.full((1, KV_HEADS, 1, DIM), 100, np.float32)
    k, v = create_filled_cache(
        device, x, -x, profile=contract.create_identity_profile()
    ).dequantize()
    np.testing.assert_allclose([k, -v], LLOYD.centroids[8][-1], atol=1e-6)


@every_target
@every_code
@pytest.mark.parametrize(
    "pieces", [[1] * 70, [250] + [1] * 12 + [245] + [1] * 12, [7, 0, 26, 31, 65, 383, 2, 600]]
)
def test_chunked_appends_equal_one_append(device, rng, code, pieces):
    k, v = generate_tokens(rng, sum(pieces), batch=2)
    cache = readkv.Cache(KV_HEADS, DIM, batch=2, device=device, code=code)
    for end, size in zip(np.cumsum(pieces), pieces, strict=True):
        cache.append(k[:, :, end - size : end], v[:, :, end - size : end])
    assert cache.lengths == [sum(pieces)] * 2
    assert_same_bits(cache.dequantize(), create_filled_cache(device, k, v, code=code).dequantize())


@every_code
def test_error_matches_the_distortion_of_the_code(device, rng, code):
    k, v = generate_tokens(rng, 600)
    cache = create_filled_cache(device, k, v, code=code)
    # Beyond 6 bits, the tails of a normalized vector are too thin for the Lloyd code's N(0, 1).
    for depth in range(7) if code == "lloyd" else range(0, 9, 2):
        for x, dequantized in zip((k, v), cache.dequantize(depth), strict=True):
            error = np.square(dequantized - x).sum() / np.square(x).sum()
            assert error == pytest.approx(reference.CODES[code].distortion[depth], rel=0.12)
