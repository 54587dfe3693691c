"""Joining partial results by their log-sum-exps."""

import numpy as np
import pytest

import readkv
from contract import DIM, KV_HEADS, Q_HEADS, assert_same_bits, generate_normal
from foreign import ForeignArray, merge_on_device, round_to_dtype, to_raw_array


@pytest.mark.parametrize(
    ("dtype", "dim", "tolerance"), [("float32", DIM, 2e-5), ("bfloat16", 80, 2**-8)]
)
def test_parts_are_weighted_by_their_lse(device, rng, dtype, dim, tolerance):
    outs = round_to_dtype(generate_normal(rng, 2, 2, 3, 5, dim), dtype)
    lses = generate_normal(rng, 2, 2, 3, 5) * np.float32([0, 1, 3, 10, 300])
    strided = to_raw_array(outs[1].swapaxes(1, 2).copy(), dtype).swapaxes(1, 2)
    out, lse = merge_on_device(
        device, to_raw_array(outs[0], dtype), lses[0].copy(), strided, lses[1].copy()
    )
    expected = np.logaddexp(*lses.astype(np.float64))
    np.testing.assert_allclose(lse, expected, rtol=1e-6, atol=1e-6)
    mixed = (np.exp(lses - expected)[..., None] * outs).sum(axis=0)
    np.testing.assert_allclose(out, mixed, rtol=tolerance, atol=1e-5)


@pytest.mark.parametrize("non_finite", [np.nan, np.inf])
@pytest.mark.parametrize("index_to_corrupt", range(4))
def test_non_finite_part_makes_the_result_nan(device, index_to_corrupt, non_finite):
    parts = [np.ones((1, 1, 1, DIM)[: 4 - index % 2], np.float32) for index in range(4)]
    parts[index_to_corrupt][...] = non_finite
    assert np.isnan(merge_on_device(device, *parts)[0]).all()


def test_plan_merges_packed_arrays_in_place(device, rng):
    plan = readkv.Plan(
        q_heads=Q_HEADS, kv_heads=KV_HEADS, head_dim=DIM, device=device, kernels=["merge"]
    )
    parts = [generate_normal(rng, *shape) for shape in [(3, Q_HEADS, DIM), (Q_HEADS, 3)] * 2]
    batched = [x.swapaxes(0, 1)[None] if x.ndim == 3 else x[None] for x in parts]
    expected = merge_on_device(device, *batched)
    arrays = [ForeignArray(x, device) for x in parts]
    plan.merge(*arrays, *arrays[:2])
    assert_same_bits([arrays[0].read().swapaxes(0, 1)[None], arrays[1].read()[None]], expected)


OUT, LSE = np.zeros((1, 2, 3, DIM), np.float32), np.zeros((1, 2, 3), np.float32)


@pytest.mark.parametrize(
    ("parts", "error", "message"),
    [
        ((OUT[0], LSE, OUT, LSE), ValueError, "out_a: expected shape"),
        ((OUT, LSE[:, :1], OUT, LSE), ValueError, r"lse_a: expected shape \[1, 2, 3\], got \[1, 1"),
        (
            (OUT, LSE, OUT.astype(np.float16), LSE),
            TypeError,
            "out_b: expected float32, got float16",
        ),
        ((OUT, LSE, OUT, LSE.astype(float)), TypeError, "lse_b: expected float32, got float64"),
    ],
)
def test_invalid_parts_are_rejected(parts, error, message):
    with pytest.raises(error, match=message):
        readkv.merge(*parts)


def test_parts_on_two_devices_are_rejected():
    with pytest.raises(ValueError, match="out_b: expected an array on cpu, got one on cuda"):
        readkv.merge(OUT, LSE, ForeignArray(OUT, "cuda"), LSE)
