"""The reference against published figures and brute force, since all else is measured by it."""

import itertools

import numpy as np
import pytest

import reference
from contract import every_code
from reference import LLOYD, UNIFORM


def test_distortions():
    expected = [1, 0.3633802, 0.1174818, 0.0348381, 0.0097958, 0.0026631, 0.0007079, 0.0001853]
    np.testing.assert_allclose(LLOYD.distortion[:8], expected, atol=6e-8)
    assert LLOYD.distortion[8] == pytest.approx(0.00004795, abs=6e-9)
    assert (np.diff(LLOYD.gains) < 0).all()


def test_largest_centroids():
    expected = [0, 0.797885, 1.510418, 2.105307, 2.618309, 3.073049, 3.484353, 3.861941, 4.212508]
    np.testing.assert_allclose([c[-1] for c in LLOYD.centroids], expected, atol=6e-7)


def test_worst_error_on_the_unit_interval():
    edges = LLOYD.edges[8][np.abs(LLOYD.edges[8]) < 1]
    z = np.concatenate([edges - 1e-12, edges + 1e-12, [-1, 1]])
    worst = np.abs(LLOYD.dequantize(LLOYD.encode(z), 8) - z).max()
    assert worst == pytest.approx(0.009654, abs=6e-7)


def test_uniform_code_is_linear_in_its_digits(rng):
    z = np.append(rng.uniform(-1, 1, 1000), [-1, 0, 1])
    codes = UNIFORM.encode(z)
    np.testing.assert_array_equal(codes, np.minimum(np.floor(128 * (z + 1)), 255))
    terms = [((codes >> (6 - 2 * index) & 3) - 1.5) / (2 * 4**index) for index in range(4)]
    expected = np.cumsum(terms, axis=0) * np.array([0.875, 1, 1, 1])[:, None]
    np.testing.assert_allclose(
        [UNIFORM.dequantize(codes, depth) for depth in (2, 4, 6, 8)], expected
    )


def test_uniform_distortions_hold_on_gaussian_vectors(rng):
    x = rng.standard_normal((4096, 64))
    scales = np.abs(x).max(axis=1, keepdims=True)
    codes = UNIFORM.encode(x / scales)
    errors = [np.square(scales * UNIFORM.dequantize(codes, t) - x).mean() for t in range(0, 9, 2)]
    np.testing.assert_allclose(errors, UNIFORM.distortion[::2], rtol=0.05)
    assert (np.diff(UNIFORM.gains) < 0).all()


def test_splits_interleave_the_pages_of_a_span():
    splits = reference.assign_splits(np.arange(7, 21), page_tokens=4, split_tokens=8)
    assert splits.tolist() == [0] + [1] * 4 + [2] * 4 + [0] * 4 + [1]
    assert not reference.assign_splits(np.arange(4, 12), 4, 8).any()


@every_code
@pytest.mark.parametrize("budget", [0, 1, 5, 11, 16, 20])
def test_greedy_depths_match_exhaustive_search(rng, code, budget):
    code, weights = reference.CODES[code], np.exp(3 * rng.standard_normal(4))
    choices = itertools.product(range(0, 5, code.digit_bits), repeat=4)
    allowed = [depths for depths in choices if sum(depths) <= budget]
    best = min(allowed, key=lambda depths: code.compute_objective(weights, list(depths)))
    assert tuple(code.choose_depths(weights, budget, 4)) == best


def test_ties_go_to_the_lower_index_and_zero_weights_get_nothing():
    assert LLOYD.choose_depths([1, 0, 1, 1], 4).tolist() == [2, 0, 1, 1]
    assert LLOYD.choose_depths([1, 0], 16).tolist() == [8, 0]
