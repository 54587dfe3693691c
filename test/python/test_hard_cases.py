"""Bugs that similar libraries have had, one test for each kind that concerns numbers.

test/runtime has those about the driver, graphs, the kernel cache, fork and large offsets.
"""

import math

import numpy as np
import pytest

import contract
import readkv
import reference
from contract import (
    DIM,
    KV_HEADS,
    Q_HEADS,
    assert_close,
    assert_same_bits,
    attend_with_info,
    create_filled_cache,
    create_rope_tables,
    every_target,
    generate_queries,
    generate_tied_tokens,
    generate_tokens,
    repeat_for_query_heads,
)
from engine import Engine, allocate_aligned, create_page_table, get_page_size
from foreign import merge_on_device
from geometries import GEOMETRIES

ZERO_QUERY = np.zeros((1, Q_HEADS, 1, DIM), np.float32)


@pytest.mark.parametrize("masked", [False, True])
def test_empty_sequences(device, rng, masked):
    engine = Engine(device, [[0], [1]], fill=0xFF, mask=masked)
    k, v = generate_tokens(rng, 1, batch=2)
    engine.append(k, v, counts=np.int32([masked, 1]))
    size = engine.plan.workspace_size(2, 1, 1)
    workspace = allocate_aligned(size, 0xFF) if device == "cpu" else np.full(size, 0xFF, np.uint8)
    mask = np.array([False, True]).reshape(2, 1, 1, 1) if masked else None

    out, lse, _, _ = engine.attend(
        generate_queries(rng, 2, count=1), 8, workspace=workspace, mask=mask
    )

    empty, full = [out[:1].copy(), lse[:1].copy()], [out[1:].copy(), lse[1:].copy()]
    assert (empty[0] == 0).all()
    assert (empty[1] == -np.inf).all()
    assert_close(
        full[0], repeat_for_query_heads(create_filled_cache(device, k, v).dequantize()[1][1:])
    )
    assert_same_bits(merge_on_device(device, *empty, *empty), empty)
    assert_same_bits(merge_on_device(device, *empty, *full), full)
    assert_same_bits(merge_on_device(device, *full, *empty), full)


def test_stale_pages(device, rng):
    (k, v), q = generate_tokens(rng, get_page_size(device)[0] + 1), generate_queries(rng, count=1)
    engines = [Engine(device, [[2, 0, -1, -1]], fill=fill) for fill in (0, 0xFF)]
    for engine in engines:
        engine.append(k, v)
    assert_same_bits(*(engine.attend(q, 4) for engine in engines))

    engine, before = engines[1], engines[1].pages.read()
    by_slots = Engine(device, [[0]], slots=True).plan
    new = [engine.to_device(x) for x in generate_tokens(rng, 3)]
    by_slots.append(engine.cache, *new, slots=engine.to_device(np.full((1, 3), -1)))
    assert_same_bits([engine.pages.read()], [before])


@pytest.mark.parametrize("geometry", GEOMETRIES[:-1], ids=lambda geometry: geometry.group)
def test_odd_gqa_ratio(device, rng, geometry):
    batch = math.ceil(contract.MIN_QUERY_COUNT / geometry.q_heads)
    k, v = geometry.generate_tokens(rng, 3, batch)
    cache = geometry.create_cache(device, batch)
    cache.append(k, v)
    contract.check_attend(cache, k, v, geometry.generate_queries(rng, batch), geometry.stored_bits)
    with pytest.raises(ValueError, match="multiple of the 2 KV heads, got 7"):
        readkv.Plan(q_heads=7, kv_heads=2, head_dim=DIM, device=device)


@pytest.mark.parametrize("geometry", [g for g in GEOMETRIES if g.dim in (80, 96, 192)], ids=str)
def test_head_dim_not_a_power_of_two(device, rng, geometry):
    k, v = geometry.generate_tokens(rng, 2, batch=11)
    cache, q = geometry.create_cache(device, 11), geometry.generate_queries(rng, 11)
    basis = cache.profile.key_basis[0]
    one, other = k[0, 0] / np.linalg.norm(k[0, 0], axis=1, keepdims=True)
    assert (one @ basis) @ (other @ basis) == pytest.approx(one @ other, abs=1e-5)
    np.testing.assert_allclose(one @ basis @ basis.T, one, atol=1e-5)

    cache.append(k, v)
    contract.check_attend(cache, k, v, q, geometry.stored_bits)
    rate, scale = geometry.stored_bits, geometry.dim**-0.5
    assert_same_bits(
        attend_with_info(cache, q, rate), attend_with_info(cache, q, rate, scale=scale)
    )
    payload = np.dot(geometry.stored_bits, (geometry.dim, geometry.value_dim)) / 8 + 4
    assert 1 <= cache.nbytes / (11 * geometry.kv_heads * cache.page_tokens * payload) < 1.15


def test_qwen_key_outliers(device, rng):
    k, v = contract.generate_normal(rng, 2, 1, KV_HEADS, 64, DIM)
    q, offset = (
        contract.generate_normal(rng, 1, Q_HEADS, 16, DIM),
        contract.generate_normal(rng, DIM),
    )
    offset *= 900 / np.linalg.norm(offset)
    errors, lses = [], []
    for keys in (k, k + offset):
        cache = create_filled_cache(device, keys, v, profile=readkv.Profile.fit(keys, v))
        errors.append(contract.check_attend(cache, keys, v, q, (4, 4)).compute_error())
        lses.append(attend_with_info(cache, q, 4)[1])
    assert errors[1] < 2 * errors[0]
    np.testing.assert_allclose(lses[1] - lses[0], q @ offset / math.sqrt(DIM), atol=0.05)


def test_qwen_key_outliers_before_rope(device, rng):
    """The bias of a real model lies in the channels that turn slowest, as it does here."""
    k, v = contract.generate_normal(rng, 2, 1, KV_HEADS, 64, DIM)
    q, rope = (
        contract.generate_normal(rng, 1, Q_HEADS, 16, DIM),
        create_rope_tables(np.arange(64)[None], DIM, base=1e6),
    )
    offset = np.zeros(DIM, np.float32)
    offset[[30, 31, 62, 63]] = 450
    errors = []
    for keys in (k, k + offset):
        rotated = reference.apply_rope(keys, *rope)
        cache = readkv.Cache(KV_HEADS, DIM, profile=readkv.Profile.fit(rotated, v), device=device)
        cache.append(keys, v, rope=rope)
        errors.append(contract.check_attend(cache, rotated, v, q, (4, 4)).compute_error())
    assert errors[1] < 2 * errors[0]


def test_window_and_sinks_dropped(device, rng):
    k, v = generate_tokens(rng, 5)
    cache, q = create_filled_cache(device, k, v), generate_queries(rng, count=1)
    last_two = repeat_for_query_heads(cache.dequantize()[1][:, :, 3:].sum(axis=2, keepdims=True))
    assert_close(cache.attend(ZERO_QUERY, 8, window=2), last_two / 2)
    assert_close(cache.attend(ZERO_QUERY, 8, window=2, sinks=[0] * Q_HEADS), last_two / 3)

    k[:, :, :3], v[:, :, :3] = 1e4, -1e4
    assert_same_bits(
        *(attend_with_info(c, q, 2, window=2) for c in (cache, create_filled_cache(device, k, v)))
    )


@every_target
def test_speculative_decode(device, rng):
    cache, q = (
        create_filled_cache(device, *generate_tied_tokens(rng, 514)),
        generate_queries(rng, count=4),
    )
    out, lse, key_depths, value_depths = attend_with_info(cache, q, 4)
    for index in reversed(range(4)):
        step, length = slice(index, index + 1), 511 + index
        cache.crop(length)
        assert_same_bits(
            attend_with_info(cache, q[:, :, step], 4),
            [
                out[:, :, step],
                lse[..., step],
                key_depths[:, step],
                value_depths[:, step, :, :length],
            ],
        )


@every_target
def test_batch_non_invariance(device, rng):
    (k, v), q = generate_tied_tokens(rng, 8192), generate_queries(rng, 33, count=1)
    alone = attend_with_info(
        create_filled_cache(device, k[:, :, :1025], v[:, :, :1025]), q[32:], (3, 1)
    )

    engine = Engine(device, [rng.permutation(64)] * 33)
    engine.append_to_first_sequence(k, v)
    engine.lengths.write([*range(31), 8192, 1025])
    *others, value_depths = (part[32:] for part in engine.attend(q, (3, 1)))

    assert_same_bits([*others, value_depths[..., :1025]], alone)


def test_left_padding(device, rng):
    (k, v), q = generate_tokens(rng, 7, batch=2), generate_queries(rng, 2, count=7)
    k[0, :, :4] = v[0, :, :4] = 1e4
    cache = readkv.Cache(KV_HEADS, DIM, batch=2, device=device)
    cache.append(k, v, counts=[3, 7])
    assert cache.lengths == [3, 7]
    *others, value_depths = attend_with_info(cache, q, 2)
    for sequence, length in enumerate(cache.lengths):
        index = slice(sequence, sequence + 1)
        alone = attend_with_info(
            create_filled_cache(device, k[index, :, -length:], v[index, :, -length:]), q[index], 2
        )
        assert_same_bits([*(x[index] for x in others), value_depths[index, ..., :length]], alone)


def test_lse_base(device, rng):
    (k, v), q = generate_tokens(rng, 4), generate_queries(rng, count=1)
    _, lse, _, _ = attend_with_info(create_filled_cache(device, k, v), ZERO_QUERY, 4)
    np.testing.assert_allclose(lse, 1.386294, atol=1e-5)

    whole, first, rest = (
        attend_with_info(create_filled_cache(device, k[:, :, part], v[:, :, part]), q, 8)[:2]
        for part in (slice(4), slice(1), slice(1, 4))
    )
    out, lse = merge_on_device(device, *first, *rest)
    np.testing.assert_allclose(lse, whole[1], atol=1e-3)
    assert_close(out, whole[0])


@pytest.mark.parametrize(
    ("device", "batch", "q_heads"),
    [
        ("cpu", 65536, 1),
        ("cpu", 2048, 32),
        ("cuda", 65536, 1),
        pytest.param("cuda", 2048, 32, marks=pytest.mark.gpu),
    ],
)
def test_grid_limit(device, rng, batch, q_heads):
    k, v = generate_tokens(rng, 1, kv_heads=1, dim=32)
    cache = create_filled_cache(device, k, v, stored_bits=2)
    page, q = cache.nbytes, generate_queries(rng, 1, q_heads, 1, 32)
    alone = cache.attend(q)
    cache.select([0] * batch)
    assert cache.nbytes == page
    assert_same_bits([cache.attend(q.repeat(batch, axis=0))], [alone.repeat(batch, axis=0)])


@pytest.mark.simulator
def test_silent_slow_path(simulator, rng):
    engine = Engine("cuda", create_page_table(rng, 1, 200))
    engine.append(*generate_tokens(rng, 200))
    assert engine.plan.describe()["kernels"]["attend"]["target"].startswith("sm_")
    simulator.reset()
    _, _, key_depths, value_depths = engine.attend(generate_queries(rng, count=1), (3, 1))
    assert simulator.get_stats()["launches"] > 0
    assert (key_depths.mean(), value_depths.mean()) == (3, 1)
