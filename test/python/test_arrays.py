"""Kinds, types, strides and devices of arrays."""

import numpy as np
import pytest

import readkv
from contract import (
    DIM,
    DTYPES,
    KV_HEADS,
    Q_HEADS,
    assert_same_bits,
    create_filled_cache,
    generate_queries,
    generate_tokens,
)
from foreign import ForeignArray, as_numpy, to_raw_array, to_typed_array


def to_token_major(x):
    return np.ascontiguousarray(x.swapaxes(1, 2)).swapaxes(1, 2)


def reverse_axes(x):
    return np.flip(np.flip(x).copy())


def add_gaps(x):
    return np.repeat(x, 3, axis=3)[..., 1::3]


def misalign(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


def to_big_endian(x):
    return x.astype(x.dtype.newbyteorder(">"))


STRIDES = [to_token_major, reverse_axes, add_gaps, np.asfortranarray]


@pytest.mark.parametrize("layout", [*STRIDES, misalign, to_big_endian])
def test_any_numpy_layout(device, rng, layout):
    (k, v), q = generate_tokens(rng, 70, batch=2), generate_queries(rng, 2)
    out = create_filled_cache(device, layout(k), layout(v)).attend(layout(q), 4)
    assert_same_bits([out], [create_filled_cache(device, k, v).attend(q, 4)])


def test_read_only_broadcast_arrays(device, rng):
    k, v = (
        np.broadcast_to(x, (3, KV_HEADS, 70, DIM)) for x in generate_tokens(rng, 70, kv_heads=1)
    )
    q = np.broadcast_to(generate_queries(rng, count=2), (3, Q_HEADS, 2, DIM))
    expected = create_filled_cache(device, k.copy(), v.copy()).attend(q.copy(), 4)
    assert_same_bits([create_filled_cache(device, k, v).attend(q, 4)], [expected])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", STRIDES)
def test_device_arrays_with_any_strides(device, rng, layout, dtype):
    arrays = *generate_tokens(rng, 70, batch=2), generate_queries(rng, 2)
    k, v, q = (ForeignArray(layout(to_raw_array(x, dtype)), device) for x in arrays)
    cache = create_filled_cache(device, k, v)
    out, info = cache.attend(q, 4, return_info=True)

    results = [out, info.lse, info.key_depths, info.value_depths, *cache.dequantize()]
    assert {(type(result), result.device) for result in results} == {(ForeignArray, q.device)}
    assert [r.dtype for r in results] == [dtype, "float32", "int8", "int8", "float32", "float32"]
    k, v, q = (to_typed_array(x, dtype) for x in arrays)
    assert_same_bits([as_numpy(out)], [as_numpy(create_filled_cache(device, k, v).attend(q, 4))])


@pytest.mark.simulator
def test_device_arrays_are_used_in_place(simulator, rng):
    cache, q = (
        create_filled_cache("cuda", *generate_tokens(rng, 20)),
        ForeignArray(generate_queries(rng, count=1), "cuda"),
    )
    simulator.watch(q.address, Q_HEADS * DIM * 4)
    simulator.reset()
    cache.attend(q, 4)
    assert simulator.get_stats()["watched_unique_sectors"] == Q_HEADS * DIM * 4 // 32
    assert q.streams == [1], "the producer must be told to order its work before the default stream"


def test_query_type_may_differ_from_what_was_appended(device, rng):
    cache, q = (
        create_filled_cache(device, *generate_tokens(rng, 20)),
        generate_queries(rng).astype(np.float16),
    )
    out = cache.attend(q, 8)
    assert (type(out), out.dtype) == (np.ndarray, np.float16)
    np.testing.assert_allclose(out, cache.attend(q.astype(np.float32), 8), atol=4e-3)


def test_numpy_bfloat16(device, rng):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    arrays = *generate_tokens(rng, 20), generate_queries(rng)
    k, v, q = (x.astype(bfloat16) for x in arrays)
    out = create_filled_cache(device, k, v).attend(q, 4)
    assert out.dtype == bfloat16
    k, v, q = (to_typed_array(x, "bfloat16") for x in arrays)
    assert_same_bits(
        [out.astype(np.float32)], [as_numpy(create_filled_cache(device, k, v).attend(q, 4))]
    )


def test_array_of_no_known_library_gives_numpy(device, rng):
    class Bare:
        def __dlpack__(self, **options):
            return q.__dlpack__(**options)

        def __dlpack_device__(self):
            return q.__dlpack_device__()

    cache, q = create_filled_cache(device, *generate_tokens(rng, 20)), generate_queries(rng)
    assert_same_bits([cache.attend(Bare(), 4)], [cache.attend(q, 4)])


def test_sinks_of_any_kind(device, rng):
    cache, q = create_filled_cache(device, *generate_tokens(rng, 20)), generate_queries(rng)
    sinks = np.arange(Q_HEADS, dtype=np.float32)
    expected = cache.attend(q, 4, sinks=sinks)
    kinds = [
        sinks.tolist(),
        sinks.astype(float),
        ForeignArray(to_raw_array(sinks, "bfloat16"), device),
    ]
    assert_same_bits([cache.attend(q, 4, sinks=kind) for kind in kinds], [expected] * 3)


def test_arrays_on_the_wrong_device_are_rejected(rng):
    k, v = generate_tokens(rng, 3)
    with pytest.raises(ValueError, match="k: expected an array on cpu, got one on cuda:0"):
        readkv.Cache(KV_HEADS, DIM).append(ForeignArray(k, "cuda"), ForeignArray(v, "cuda"))
    with pytest.raises(ValueError, match="v: expected an array on cuda:0, got one on cpu"):
        readkv.Cache(KV_HEADS, DIM, device="cuda").append(ForeignArray(k, "cuda"), v)
