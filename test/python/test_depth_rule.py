"""Depth rules in MLIR, inlined into the standard kernel."""

import functools

import numpy as np
import pytest

import contract
import readkv
import reference
from contract import DIM, GROUP, KV_HEADS, Q_HEADS
from depth_rules import EXAMPLE_PATH, IDENTITY_RULE, INDEX_RULE, KEY_ARGUMENTS, NON_FINITE_RULE
from readkv._tools.cli import main

LENGTH, QUERY_COUNT = 1100, 8  # Two splits.
both_targets = pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)


@functools.cache
def create_inputs(device, length, **options):
    rng = np.random.default_rng(0)
    k, v = contract.generate_tokens(rng, length)
    return (
        contract.create_filled_cache(device, k, v, **options),
        k,
        v,
        contract.generate_queries(rng),
    )


def create_mask(length):
    """It hides some tokens from all heads, and others from some."""
    rng = np.random.default_rng(1)
    return (rng.random((1, Q_HEADS, QUERY_COUNT, length)) < 0.8) & (rng.random(length) < 0.7)


def find_visible_tokens(length, window=None, mask=None):
    """[query tokens, KV heads, tokens], and each token's distance from each query."""
    distances = (np.arange(length - QUERY_COUNT, length)[:, None] - np.arange(length))[:, None]
    is_visible = (distances >= 0) & (distances < (window or length)) & np.ones((KV_HEADS, 1), bool)
    if mask is not None:
        is_visible &= mask.reshape(KV_HEADS, GROUP, QUERY_COUNT, -1).any(axis=1).swapaxes(0, 1)
    return is_visible, distances


def compute_probabilities(cache, q, info, mask=True):
    """[query tokens, KV heads, group, tokens], from the keys at the reported depths."""
    keys, length = contract.recover_codes(cache)[0], cache.lengths[0]
    mask = np.broadcast_to(mask, (1, Q_HEADS, QUERY_COUNT, length))
    probabilities = np.zeros((QUERY_COUNT, KV_HEADS, GROUP, length))
    for query, head in np.ndindex(QUERY_COUNT, KV_HEADS):
        span = reference.get_visible_span(length, QUERY_COUNT, query)
        index = 0, slice(head * GROUP, (head + 1) * GROUP), query
        dequantized = keys.dequantize_tokens(0, head, span, info.key_depths[0, query, head])
        bias = np.where(mask[index][:, span], 0, -np.inf)
        probabilities[query, head, :, span] = reference.compute_softmax(
            q[index], dequantized, bias=bias
        )[0]
    return probabilities


@pytest.mark.parametrize(
    ("device", "storage", "budget"),
    [
        ("cpu", {}, "split"),
        ("cuda", {}, "split"),
        ("cpu", {"stored_bits": "compact"}, "pooled"),
        ("cuda", {"stored_bits": 5}, "head"),
    ],
    indirect=["device"],
    ids=str,
)
def test_depths_are_clamped_and_read_with_a_mask_and_a_window(device, storage, budget):
    length = LENGTH if budget == "split" else 300
    cache, k, v, q = create_inputs(device, length, **storage)
    mask = create_mask(length)
    if budget == "pooled":
        mask = np.broadcast_to(mask[:, :1], mask.shape)
    digit_bits, heads = reference.CODES[cache.code].digit_bits, np.arange(KV_HEADS)[:, None]
    for window in (None, 200):
        options = {"depth_rule": INDEX_RULE, "budget": budget, "mask": mask, "window": window}
        contract.check_attend(cache, k, v, q, (2, 1), **options)
        _, info = cache.attend(q, (2, 1), return_info=True, **options)

        is_visible, distances = find_visible_tokens(length, window, mask)
        keys = ((np.arange(DIM) + heads) % 13 - 2).clip(0, contract.get_stored_key_depths(cache))
        values = np.where(distances < 13, 300, (np.arange(length) + heads) % 13 - 1)
        values = values.clip(0, cache.stored_bits[1]) * is_visible
        assert (info.key_depths == keys // digit_bits * digit_bits).all()
        np.testing.assert_array_equal(info.value_depths[0], values // digit_bits * digit_bits)


def test_index_counts_from_the_oldest_token_after_a_drop():
    _, k, v, q = create_inputs("cpu", LENGTH)
    cache = contract.create_filled_cache("cpu", k, v)
    cache.drop(150)
    mask = np.ones(LENGTH - 150, bool)
    _, info = cache.attend(q, (2, 1), depth_rule=INDEX_RULE, mask=mask, return_info=True)
    assert info.value_depths[0, 0, 0, :13].tolist() == [0, 0, 0, 2, 2, 4, 4, 6, 6, 8, 8, 8, 8]


@both_targets
def test_conversions_saturate_and_weights_have_a_mean_of_one(device):
    cache, k, v, q = create_inputs(device, 300)
    contract.check_attend(cache, k, v, q, 4, depth_rule=NON_FINITE_RULE)
    _, info = cache.attend(q, depth_rule=NON_FINITE_RULE, return_info=True)
    assert (info.key_depths == [0, 0] + [8] * (DIM - 2)).all()

    scales = contract.recover_codes(cache)[1].scales[0]
    weights = np.square(compute_probabilities(cache, q, info)).sum(axis=2) * np.square(scales)
    weights *= (find_visible_tokens(300)[0].sum(axis=2) / weights.sum(axis=2))[..., None]
    expected = np.log2(weights.clip(2**-8, 1)).astype(np.float32) + 8
    assert (info.value_depths[0] == expected // 2 * 2).mean() > 0.99


@both_targets
def test_example_changes_the_key_weights_and_prunes_by_attention(device):
    cache, k, v, q = create_inputs(device, 300)
    mask = create_mask(300)
    options = {"depth_rule": EXAMPLE_PATH.read_text(), "mask": mask}
    contract.check_attend(cache, k, v, q, (3, 8), **options)
    _, info = cache.attend(q, (3, 8), return_info=True, **options)

    for query, head in np.ndindex(QUERY_COUNT, KV_HEADS):
        group = q[0, head * GROUP : (head + 1) * GROUP, query]
        weights = np.sqrt(reference.compute_key_weights(group, cache.profile.key_basis[head]))
        depths = info.key_depths[0, query, head]
        contract.check_depths(reference.UNIFORM, weights, depths, 3, 8, near_optimal=True)
    is_visible, distances = find_visible_tokens(300, mask=mask)
    attention = compute_probabilities(cache, q, info, mask).mean(axis=2)
    attention *= is_visible.sum(axis=2, keepdims=True)
    expected = 8 * (is_visible & ((distances < 16) | (attention >= 0.05)))
    assert (expected != 8 * is_visible).mean() > 0.01
    is_decided = np.abs(attention - 0.05) > 0.005
    np.testing.assert_array_equal(info.value_depths[0][is_decided], expected[is_decided])


@pytest.mark.parametrize("budget", ["split", "pooled"])
def test_identity_rule_keeps_the_standard_allocation(budget):
    rng = np.random.default_rng(2)
    k, v = contract.generate_tokens(rng, LENGTH)
    v[:, 0] *= 1e10  # Pooled heads then have very different weights.
    cache, q = contract.create_filled_cache("cpu", k, v), contract.generate_queries(rng)
    options = {"budget": budget, "depth_rule": IDENTITY_RULE}
    contract.check_attend(cache, k, v, q, (3, 2), has_standard_allocation=True, **options)
    q[0, 0, 0, 0] = np.nan
    output = cache.attend(q, (3, 2), **options)
    assert np.isnan(output[0, 0, 0]).all()
    assert np.isfinite(output[0, :, 1:]).all()


def test_plan_loads_only_kernels_compiled_with_its_rule(tmp_path):
    shape = {"q_heads": Q_HEADS, "kv_heads": KV_HEADS, "head_dim": DIM}
    flags = [f"--{name.replace('_', '-')}={size}" for name, size in shape.items()]
    flags += ["--target=host", "--kernels=attend", f"--depth-rule={EXAMPLE_PATH}"]
    main(["compile", *flags, "-o", str(tmp_path)])
    assert "@value_depth" in (tmp_path / "attend.mlir").read_text()
    create_plan = functools.partial(readkv.Plan, **shape, kernels="attend", kernel_dir=tmp_path)
    plan = create_plan(depth_rule=EXAMPLE_PATH.read_text())
    assert plan.describe()["kernels"]["attend"]["origin"] == "folder"
    for other in (None, IDENTITY_RULE):
        with pytest.raises(readkv.UnavailableError, match="depth_rule differs"):
            create_plan(depth_rule=other)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"depth_rule": EXAMPLE_PATH}, TypeError, "read_text"),
        ({"depth_rule": "rule.mlir"}, ValueError, "expected MLIR text"),
        ({"tolerance": 0.01}, ValueError, "tolerance: expected None with a depth_rule"),
        ({"reader": "full"}, ValueError, "expected 'adaptive' with a depth_rule"),
        ({"depth_rule": "// func.func"}, readkv.CompileError, "at least one func.func"),
        (
            {"depth_rule": "\nfunc.func @key_depth(%x: i32) -> i32 { return %x : i32 }"},
            readkv.CompileError,
            rf"line 2, .* write func.func @key_depth\(%depth: i32, {KEY_ARGUMENTS}\) -> i32",
        ),
        (
            {"depth_rule": "func.func @attend() { return }"},
            readkv.CompileError,
            r"(?s)cannot contain @attend; write one or more of.*@value_weight\(%weight: f32",
        ),
        (
            {"depth_rule": NON_FINITE_RULE.replace("math.log2", "math.log")},
            readkv.CompileError,
            "line 13, .* cannot be used in a depth rule; use math.log2",
        ),
    ],
)
def test_errors_show_the_expected_syntax(options, error, message):
    cache, _, _, q = create_inputs("cpu", 300)
    with pytest.raises(error, match=message):
        cache.attend(q, **{"depth_rule": IDENTITY_RULE} | options)
