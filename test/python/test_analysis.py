"""The error certificate and the accounting, on activations of SmolLM2."""

import math

import numpy as np
import pytest
import safetensors.numpy

import contract
import readkv
import reference
from contract import ACTIVATIONS_PATH
from readkv._analysis.prefixes import measure_distortions


@pytest.fixture(scope="module")
def activations():
    return {
        name: x.astype(np.float32)
        for name, x in safetensors.numpy.load_file(ACTIVATIONS_PATH).items()
    }


def fit_profile(activations, method, stored_bits=8):
    names = ("calibration_keys", "calibration_values", "calibration_queries")
    return readkv.Profile.fit(
        *(activations[name] for name in names), method=method, stored_bits=stored_bits
    )


def test_distortions_match_the_reference():
    np.testing.assert_allclose(measure_distortions("lloyd"), reference.LLOYD.distortion, rtol=1e-4)
    uniform = measure_distortions("uniform")[::2]
    np.testing.assert_allclose(uniform, reference.UNIFORM.distortion[::2], rtol=0.05)


@pytest.mark.parametrize("method", ["auto", "paper"])
def test_certificate_bounds_the_error_and_falls_with_more_bits(activations, method):
    q, k, v, profile = (
        activations["queries"][:, :, -4:],
        activations["keys"],
        activations["values"],
        fit_profile(activations, method),
    )
    actual = [readkv.certify(q, k, v, rates, profile=profile) for rates in [(3, 1), (5, 3), None]]
    for certificate in actual:
        assert certificate.error.shape == (1, 4)
        assert (certificate.error > 0).all()
        assert (certificate.error <= certificate.bound).all()
    assert (np.diff([certificate.bound for certificate in actual], axis=0) < 0).all()


@pytest.mark.parametrize(
    ("method", "code"), [("auto", "uniform"), ("auto", "lloyd"), ("paper", "lloyd")]
)
def test_certificate_matches_the_theorem(activations, method, code):
    """With explicit Gram matrices, and the reference's own dequantization."""
    q, k, v = (
        activations["queries"][:, :, -2:],
        activations["keys"][:, :, :200],
        activations["values"][:, :, :200],
    )
    profile = fit_profile(activations, method)
    cache = contract.create_filled_cache("cpu", k, v, profile=profile, code=code)
    _, info = cache.attend(q, (3, 2), scale=0.1, return_info=True)
    keys, values = contract.recover_codes(cache)
    distortions = measure_distortions(code)

    def compute_kappa(gram):
        return np.linalg.eigvalsh(gram / np.sqrt(np.outer(np.diag(gram), np.diag(gram))))[-1]

    terms, seen = [], slice(199)  # What the first of the two queries sees.
    for h, query in enumerate(q[0, :, 0].astype(np.float64)):
        g = h // 3
        key_depths, value_depths = info.key_depths[0, 0, g], info.value_depths[0, 0, g, seen]
        read_k = keys.dequantize_tokens(0, g, seen, key_depths)
        read_v = values.dequantize_tokens(0, g, seen, value_depths[:, None])
        exact, read = (
            reference.compute_softmax(query[None], x, 0.1)[0][0] for x in (k[0, g, seen], read_k)
        )
        e_k = (k[0, g, seen] - read_k) @ np.linalg.inv(keys.basis[g]).T
        e_v, weights = v[0, g, seen] - read_v, (0.1 * query @ keys.basis[g]) ** 2
        s_k = np.square(keys.scales[0, g, seen]).sum() * weights @ distortions[key_depths]
        s_v = (read * values.scales[0, g, seen]) ** 2 @ distortions[value_depths]
        spread = np.linalg.svd(v[0, g, seen] - v[0, g, seen].mean(0))[1][0] ** 2
        beta_k = spread / 2 * compute_kappa(e_k.T @ e_k) * (e_k**2 @ weights).sum() / s_k
        beta_v = 2 * compute_kappa(e_v @ e_v.T) * (read**2 @ e_v**2).sum() / s_v
        error = np.square(exact @ v[0, g, seen] - read @ read_v).sum()
        terms.append([error, s_k, s_v, beta_k, beta_v])
    expected = [*np.sum(terms, axis=0)[:3], *np.max(terms, axis=0)[3:]]
    actual = readkv.certify(q, k, v, (3, 2), profile=profile, scale=0.1, code=code)
    np.testing.assert_allclose(np.array(actual)[:, 0, 0], expected, rtol=1e-3)


@pytest.mark.parametrize("stored_bits", [8, "compact"])
def test_certificate_of_a_tolerance_uses_each_pages_depths(activations, stored_bits):
    q, k, v = activations["queries"][:, :, -4:], activations["keys"], activations["values"]
    options = {"stored_bits": stored_bits, "profile": fit_profile(activations, "auto", stored_bits)}
    certificate = readkv.certify(q, k, v, tolerance=0.1, **options)
    assert (certificate.error <= certificate.bound).all()
    output = contract.create_filled_cache("cpu", k, v, **options).attend(q, tolerance=0.1)
    q = q.astype(np.float64)
    exact = [
        reference.compute_softmax(q[0, head, -1:], k[0, head // 3], 0.125)[0] @ v[0, head // 3]
        for head in range(q.shape[1])
    ]
    squared_error = np.square(output[0, :, -1:] - exact).sum()
    assert certificate.error[0, -1] == pytest.approx(squared_error, rel=0.1)


def test_footprint_of_a_compact_cache_read_to_a_tolerance(activations):
    profile, tokens = fit_profile(activations, "auto", "compact"), activations["keys"].shape[2]
    options = {"stored_bits": "compact", "profile": profile}
    cache = contract.create_filled_cache(
        "cpu", activations["keys"], activations["values"], **options
    )
    _, info = cache.attend(activations["queries"][:, :, -1:], tolerance=0.1, return_info=True)
    codes = (info.page_key_depths.sum() * cache.page_tokens + info.value_depths.sum() * 64) / 8
    counted = readkv.footprint(profile, tokens, info.bits_read.mean((0, 1, 2)).tolist(), "compact")
    assert counted[:2] == pytest.approx((cache.nbytes, codes + 3 * tokens * 2 * 2))


def test_zero_vectors_have_no_error_and_a_finite_bound(activations):
    zeros = np.zeros((1, 3, 8, 64), np.float32)
    certificate = readkv.certify(activations["queries"][:, :, :1], zeros, zeros, 2)
    assert certificate.error == certificate.bound == 0


def test_footprint_is_what_a_cache_stores_and_reads(activations):
    profile, tokens = fit_profile(activations, "auto"), activations["keys"].shape[2]
    cache = contract.create_filled_cache(
        "cpu", activations["keys"], activations["values"], profile=profile
    )
    _, info = cache.attend(activations["queries"][:, :, -1:], (3, 1), return_info=True)
    codes = (info.key_depths.sum() * tokens + info.value_depths.sum() * 64) / 8
    scales = 3 * tokens * 2 * 2
    counted = readkv.footprint(profile, tokens, (3, 1))
    assert counted == (cache.nbytes, codes + scales, 4 * 2 * 3 * (64 + 64 * 64))
    papers = readkv.footprint(fit_profile(activations, "paper"), tokens, 2, stored_bits=4)
    assert papers[:2] == (activations["keys"].size, codes)


def test_traffic_is_that_of_decoding(activations):
    profile, k, v = fit_profile(activations, "paper"), activations["keys"], activations["values"]
    prompt, steps, bits = 128, 5, 0
    for length in range(prompt, prompt + steps):
        cache = contract.create_filled_cache(
            "cpu", k[:, :, :length], v[:, :, :length], profile=profile
        )
        _, info = cache.attend(activations["queries"][:, :, :1], (3, 1), return_info=True)
        bits += info.key_depths.sum() * length + info.value_depths.sum() * 64
    written = 8 * (prompt + steps)
    assert readkv.traffic(8, 2, steps, prompt) == written + bits / (3 * 2 * 64)


def test_traffic_gives_the_papers_example():
    extra = readkv.traffic(8, 4, 128, 8192) - readkv.traffic(4, 4, 128, 8192)
    reads = readkv.traffic(4, 4, 128, 8192) - 4 * (8192 + 128)
    assert extra / reads == pytest.approx(0.0078735, rel=1e-4)


@pytest.mark.parametrize("prompt", [0, 3, 1000])
@pytest.mark.parametrize("bits", [(8, 2, 4), (8, 3.75, 4), (4, 2, 4), (8, 4, 16), (8, 4, 4)])
def test_traffic_is_lower_exactly_beyond_the_break_even(bits, prompt):
    stored, read, fixed = bits
    for steps in range(1, 60):
        lower = readkv.traffic(stored, read, steps, prompt) < readkv.traffic(
            fixed, fixed, steps, prompt
        )
        assert lower == (steps > readkv.break_even(*bits, prompt))
    assert readkv.break_even(8, 2, 4) == 1 + 2 * (8 - 4) / (4 - 2)
    assert readkv.break_even(8, 4, 4) == math.inf


def test_invalid_arguments_are_named(activations):
    with pytest.raises(ValueError, match="read_bits: expected a number from 0 to 4"):
        readkv.traffic(4, 8, 10)
    with pytest.raises(TypeError, match="profile: expected"):
        readkv.footprint(None, 10)
    with pytest.raises(ValueError, match="with token scales"):
        readkv.footprint(fit_profile(activations, "paper"), 10, code="uniform")
    with pytest.raises(ValueError, match="the tokens of q"):
        readkv.certify(
            activations["queries"],
            activations["keys"][:, :, :8],
            activations["values"][:, :, :8],
            4,
        )
