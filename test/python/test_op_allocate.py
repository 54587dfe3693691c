"""readkv.allocate in a kernel of its own, against NumPy."""

import itertools

import numpy as np
import pytest

import reference
from op_kernels import (
    SPANS,
    UNTOUCHED,
    assert_only_span_written,
    compile_row_kernel,
    every_code,
)
from reference import LLOYD


def create_allocator(device, code, items="?", flags="", bits=8):
    """A function from weights and a list of budgets to the depths for each budget."""
    arguments = {"x": "memref<?x?xf32>", "budgets": "memref<?xi32>", "out": "memref<?x?xi8>"}
    run = compile_row_kernel(
        device,
        arguments,
        f"""
        %index = arith.index_cast %row : i32 to index
        %budget = memref.load %budgets[%index] : memref<?xi32>
        %weights = readkv.load %x[%row, %zero] along [-1, 1]
            : memref<?x?xf32> -> tensor<1x{items}xf32>
        %depths = readkv.allocate {flags} %weights, %budget, <bits = {bits}, kind = {code}>
            : (tensor<1x{items}xf32>) -> tensor<1x{items}xi8>
        readkv.store %depths, %out[%row, %zero] along [-1, 1]
            : tensor<1x{items}xi8>, memref<?x?xi8>""",
    )

    def allocate(weights, budgets, begin=0):
        end = begin + len(weights)
        # What lies outside the span would take the whole budget if it were seen.
        x = np.full((len(budgets), end + 40), 3e38, np.float32)
        x[:, begin:end] = weights
        depths = np.full(x.shape, UNTOUCHED, np.int8)
        run(x, np.array(budgets, np.int32), depths, begin, end)
        assert_only_span_written(depths, begin, end)
        return depths[:, begin:end]

    return allocate


#: The method's table has two digits, and near ties need more. From 4 bits, D(t) is the squared
#: crest factor times the variance within a cell.
UNROUNDED_UNIFORM_GAINS = -np.diff([1, 0.137, *(7.12 / 3 / 4**depth for depth in (4, 6, 8))])


def test_unrounded_uniform_gains_match_the_method():
    np.testing.assert_allclose(UNROUNDED_UNIFORM_GAINS, reference.UNIFORM.gains, rtol=0.005)


def allocate_greedily(code, weights, budget, roots=False):
    """The op's own definition. Its gains are float32 products, which decides what ties."""
    gains = UNROUNDED_UNIFORM_GAINS if code is reference.UNIFORM else code.gains
    gains, bits = np.sqrt(gains) if roots else gains, code.digit_bits
    products = np.outer(weights, gains.astype(np.float32)).ravel()
    taken = np.argsort(-products, kind="stable")[: max(budget, 0) // bits]
    return bits * np.bincount(taken[products[taken] > 0] // len(gains), minlength=len(weights))


WEIGHTS = {
    "spread": lambda rng, n: np.exp(3 * rng.standard_normal(n)),
    "rising": lambda rng, n: np.sort(np.exp(3 * rng.standard_normal(n))),
    "falling": lambda rng, n: np.geomspace(1, 1e-6, n),
    "equal": lambda rng, n: np.ones(n),
    "nearly equal": lambda rng, n: 1 + 0.03 * rng.random(n),
    "nearly equal and rising": lambda rng, n: np.linspace(1, 1.03, n),
    "three values": lambda rng, n: rng.choice([0.25, 1, 4], n),
    "half zeros": lambda rng, n: rng.random(n) * rng.integers(0, 2, n),
    "all zeros": lambda rng, n: np.zeros(n),
    "one outlier": lambda rng, n: np.where(np.arange(n) == n // 2, 1e6, rng.random(n)),
    "huge range": lambda rng, n: 10 ** rng.uniform(-30, 30, n),
}
every_kind_of_weights = pytest.mark.parametrize("kind", WEIGHTS)


def list_budgets(items):
    return [-1, 0, 1, items, 5 * items // 2, 4 * items + 1, 8 * items - 1, 8 * items, 2**31 - 1]


@pytest.mark.parametrize(("code", "bits"), [(LLOYD, 3), (reference.UNIFORM, 8)], ids=str)
def test_allocation_matches_exhaustive_search(device, rng, code, bits):
    allocate = create_allocator(device, code, items=4, bits=bits)
    choices = np.array(list(itertools.product(range(0, bits + 1, code.digit_bits), repeat=4)))
    budgets = range(4 * bits + 2)
    for generate_weights in WEIGHTS.values():
        weights = generate_weights(rng, 4).astype(np.float32)
        costs = code.distortion[choices] @ weights
        for budget, depths in zip(budgets, allocate(weights, budgets), strict=True):
            assert depths.sum() <= budget
            assert 0 <= depths.min() <= depths.max() <= bits
            best = costs[choices.sum(axis=1) <= budget].min()
            assert code.compute_objective(weights, depths) == pytest.approx(best, rel=1e-6, abs=0)


@every_kind_of_weights
@every_code
@pytest.mark.parametrize("flags", ["", "roots"])
def test_allocation_over_channels_is_greedy(device, rng, code, flags, kind):
    weights, budgets = WEIGHTS[kind](rng, 100).astype(np.float32), list_budgets(100)
    expected = [allocate_greedily(code, weights, budget, bool(flags)) for budget in budgets]
    np.testing.assert_array_equal(
        create_allocator(device, code, 100, flags)(weights, budgets), expected
    )


@every_kind_of_weights
@every_code
def test_allocation_over_tokens_is_greedy_across_splits(device, rng, code, kind):
    allocate = create_allocator(device, code)
    for begin, end in SPANS:
        weights = WEIGHTS[kind](rng, end - begin).astype(np.float32)
        budgets = list_budgets(end - begin)
        expected = [allocate_greedily(code, weights, budget) for budget in budgets]
        np.testing.assert_array_equal(allocate(weights, budgets, begin), expected)


@every_kind_of_weights
@pytest.mark.parametrize(("code", "roots"), [(LLOYD, False), (reference.UNIFORM, True)], ids=str)
def test_binned_allocation_is_within_one_percent_of_optimal(device, rng, code, roots, kind):
    allocate = create_allocator(device, code, flags="binned roots" if roots else "binned")
    for begin, end in SPANS[1:]:
        inputs = WEIGHTS[kind](rng, end - begin).astype(np.float32)
        weights, budgets = inputs.astype(np.float64) ** (1 + roots), list_budgets(end - begin)
        # Items from 48 octaves below the largest go unread, give or take a step.
        surely, possibly = ((weights > weights.max() * 2**-n).sum() for n in (47.9, 48.1))
        for budget, depths in zip(budgets, allocate(inputs, budgets, begin), strict=True):
            budget = max(budget, 0) // code.digit_bits * code.digit_bits
            assert 0 <= depths.min() <= depths.max() <= 8
            assert min(budget, 8 * surely) <= depths.sum() <= min(budget, 8 * possibly)
            assert not depths[weights == 0].any()
            best = code.compute_objective(weights, code.choose_depths(weights, budget))
            assert code.compute_objective(weights, depths) <= 1.01 * best


@every_code
def test_binned_allocation_gives_ties_to_the_first_tokens(device, code):
    weights, budgets = np.ones(2600, np.float32), [1, 323, 324, 325, 2600 + 1500]
    depths = create_allocator(device, code, flags="binned")(weights, budgets, begin=700)
    np.testing.assert_array_equal(
        depths, [allocate_greedily(code, weights, budget) for budget in budgets]
    )
