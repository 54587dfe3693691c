"""The longest sequence and the limits of a geometry. test_hard_cases.py has the largest batch."""

import numpy as np
import pytest

import contract
import readkv
import reference
from geometries import GEOMETRIES


@pytest.mark.parametrize(
    ("geometry", "budget"), [(GEOMETRIES[0], "head"), (GEOMETRIES[3], "split")], ids=str
)
def test_sequence_of_a_million_tokens(rng, geometry, budget):
    length, period = 2**20, 2**12
    k, v = geometry.generate_tokens(rng, period)
    cache = geometry.create_cache("cpu")
    cache.append(k, v)
    keys, values = contract.recover_codes(cache)
    for _ in range(length // period - 1):
        cache.append(k, v)
    with pytest.raises(ValueError, match="at most 0 more tokens, got 1"):
        cache.append(k[:, :, :1], v[:, :, :1])

    q = geometry.generate_queries(rng, count=1)
    out, info = cache.attend(q, (0.75, 0.5), budget=budget, return_info=True)
    split_tokens = contract.get_split_tokens(cache)
    splits = reference.assign_splits(np.arange(length), cache.page_tokens, split_tokens)
    # The tokens of each value budget. In a group of 1, a split's own softmax only scales weights.
    budgets = np.argsort(splits, kind="stable").reshape(-1, split_tokens)
    budgets = budgets[::50] if budget == "split" else [np.arange(length)]

    # The sequence repeats, so the reference needs to dequantize only one period.
    for head in range(geometry.kv_heads):
        every, query = slice(None), q[0, head].astype(np.float64)
        p, lse = reference.compute_softmax(
            query, keys.dequantize_tokens(0, head, every, info.key_depths[0, 0, head])
        )
        p, depths = p[0] * period / length, info.value_depths[0, 0, head]
        weights = reference.compute_value_weights(p[None], values.scales[0, head])
        for members in budgets:
            contract.check_depths(
                values.code, weights[members % period], depths[members], 0.5, 2, True
            )
        expected = sum(
            (p * (depths.reshape(-1, period) == depth).sum(axis=0))
            @ values.dequantize_tokens(0, head, every, depth)
            for depth in range(3)
        )
        assert np.linalg.norm(out[0, head, 0] - expected) < 0.05 * np.linalg.norm(expected)
        assert info.lse[0, head] == pytest.approx(lse + np.log(length / period), abs=0.03)


@pytest.mark.parametrize(
    ("name", "size"),
    [("head_dim", 72), ("head_dim", 16), ("head_dim", 528), ("value_dim", 40), ("kv_heads", 1025)],
)
def test_constructor_rejects_what_the_compiler_rejects(name, size):
    sizes = {"kv_heads": 2, "head_dim": 32, name: size}
    with pytest.raises(readkv.CompileError, match=f"{name}: expected .*, got {size}"):
        readkv.Cache(**sizes)
    assert str(size) in readkv.Plan.why_unsupported(q_heads=sizes["kv_heads"], **sizes)
