"""Growth, crop, select, threads, and invalid arguments to a Cache."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import readkv
from contract import (
    DIM,
    KV_HEADS,
    Q_HEADS,
    assert_same_bits,
    create_filled_cache,
    create_identity_profile,
    generate_queries,
    generate_tokens,
)
from engine import get_page_size


def create_zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


def test_new_cache_is_empty():
    cache = readkv.Cache(kv_heads=8, head_dim=128)
    assert (cache.lengths, cache.nbytes, cache.device) == ([0], 0, "cpu")
    assert (cache.stored_bits, cache.code) == ((8, 8), "uniform")
    assert cache.profile.token_scales
    assert not cache.profile.key_mean.any()
    cache.select([0, 0])
    cache.crop(5)
    assert cache.lengths == [0, 0]


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({}, "uniform"),
        ({"stored_bits": (6, 2)}, "uniform"),
        ({"stored_bits": (8, 3)}, "lloyd"),
        ({"profile": create_identity_profile(token_scales=False)}, "lloyd"),
        ({"code": "lloyd"}, "lloyd"),
    ],
)
def test_default_code_depends_on_profile_and_stored_bits(options, code):
    cache = readkv.Cache(KV_HEADS, DIM, **options)
    assert cache.code == copy.deepcopy(cache).code == code
    assert f"{code} code" in repr(cache)


def test_page_tokens_is_known_before_the_first_append(device, rng):
    cache = readkv.Cache(KV_HEADS, DIM, device=device)
    assert (cache.page_tokens, cache.nbytes) == (128, 0)
    cache.append(*generate_tokens(rng, 129))
    assert cache.nbytes == 2 * get_page_size(device)[1]


def test_reserved_bytes_are_proportional_to_used_pages(rng):
    page_tokens, page_bytes = get_page_size("cpu")
    k, v = generate_tokens(rng, page_tokens)
    cache = readkv.Cache(KV_HEADS, DIM)
    sizes = set()
    for pages in range(1, 201):
        cache.append(k, v)
        assert cache.nbytes == pages * page_bytes
        assert cache.nbytes <= cache.reserved_bytes <= cache.nbytes * 9 / 8
        sizes.add(cache.reserved_bytes)
    # Each change of size may copy the pool, so the sizes must add up to a multiple of the last.
    assert sum(sizes) <= 10 * cache.reserved_bytes
    cache.crop(page_tokens + 1)
    assert cache.nbytes == cache.reserved_bytes == 2 * page_bytes
    assert_same_bits(
        [x[:, :, :-1] for x in cache.dequantize()], create_filled_cache("cpu", k, v).dequantize()
    )


def test_selected_sequences_share_pages_until_they_append(device, rng):
    page_tokens, page_bytes = get_page_size(device)
    old, new = generate_tokens(rng, 2 * page_tokens + 5, batch=2), generate_tokens(rng, 3, batch=3)
    cache = create_filled_cache(device, *old)
    cache.select(np.array([1, 1, 1]))
    assert cache.nbytes == 3 * page_bytes
    cache.append(*new)
    assert cache.nbytes == (2 + 3) * page_bytes
    concatenated = [
        np.concatenate([a[[1, 1, 1]], b], axis=2) for a, b in zip(old, new, strict=True)
    ]
    assert_same_bits(cache.dequantize(), create_filled_cache(device, *concatenated).dequantize())


def test_append_after_crop_preserves_the_shared_page(device, rng):
    k, v = generate_tokens(rng, 600)
    cache = create_filled_cache(device, k, v)
    expected = cache.dequantize()
    cache.select([0, 0])
    cache.crop([10, 10**12])
    cache.append(*generate_tokens(rng, 4, batch=2))
    assert cache.lengths == [14, 604]
    dequantized = cache.dequantize()
    assert_same_bits([x[1:, :, :600] for x in dequantized], expected)
    assert not dequantized[0][0, :, 14:].any()


def test_queries_are_checked_again_after_select(rng):
    cache, q = create_filled_cache("cpu", *generate_tokens(rng, 5)), generate_queries(rng)
    expected = cache.attend(q, 4)
    cache.select([0, 0])
    with pytest.raises(ValueError, match=r"q: expected shape \[2,"):
        cache.attend(q, 4)
    assert_same_bits([cache.attend(q[[0, 0]], 4)], [expected[[0, 0]]])


def test_no_tokens_and_no_queries(device, rng):
    cache = create_filled_cache(device, *generate_tokens(rng, 0))
    assert (cache.lengths, cache.nbytes) == ([0], 0)
    assert cache.attend(generate_queries(rng, count=0), 4).shape == (1, Q_HEADS, 0, DIM)


def test_concurrent_calls_are_serialized(device, rng):
    (k, v), q = generate_tokens(rng, 100), generate_queries(rng, count=1)
    sequential = readkv.Cache(KV_HEADS, DIM, device=device)
    valid_outputs = set()
    for _ in range(12):
        sequential.append(k, v)
        valid_outputs.add(sequential.attend(q, 4).tobytes())
    shared = readkv.Cache(KV_HEADS, DIM, device=device)

    def run_step(_):
        shared.append(k, v)
        shared.select([0])
        return shared.attend(q, 4).tobytes()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(run_step, range(12))) <= valid_outputs
    assert_same_bits(shared.dequantize(), sequential.dequantize())


def test_separate_caches_run_concurrently(device, rng):
    caches = [
        create_filled_cache(device, *generate_tokens(rng, length)) for length in (50, 700, 1500)
    ]
    q = generate_queries(rng, count=1)
    expected = [cache.attend(q, 4) for cache in caches]
    with ThreadPoolExecutor(3) as pool:
        assert_same_bits(pool.map(lambda cache: cache.attend(q, 4), caches * 5), expected * 5)


K, Q = create_zeros(1, KV_HEADS, 3, DIM), create_zeros(1, Q_HEADS, 1, DIM)
MASK = np.ones((Q_HEADS, 1, 20), bool)
TOO_LONG = np.broadcast_to(K[:, :, :1], (1, KV_HEADS, 2**20, DIM))
INVALID_CALLS = [
    (lambda c: c.append(K[0], K), ValueError, r"k: expected shape \[1, 2, tokens, 64\], got \[2,"),
    (lambda c: c.append(K, K[:, :, :2]), ValueError, r"v: expected shape \[1, 2, 3, 64\]"),
    (lambda c: c.append(K[:, :1], K[:, :1]), ValueError, r"got \[1, 1, 3, 64\]"),
    (lambda c: c.append(K.astype(float), K), TypeError, "k: expected float32.*got float64"),
    (lambda c: c.append(K, K.astype(np.float16)), TypeError, "v: expected float32.*got float16"),
    (lambda c: c.append(K.tolist(), K), TypeError, "k: expected a NumPy.*got list"),
    (lambda c: c.append(K.astype(object), K), TypeError, "k: expected an array of native numbers"),
    (
        lambda c: c.append(TOO_LONG, TOO_LONG),
        ValueError,
        "at most 1048556 more tokens, got 1048576",
    ),
    (lambda c: c.attend(Q[..., :32]), ValueError, r"q: expected shape \[1, q_heads, tokens, 64\]"),
    (lambda c: c.attend(Q[:, :7]), ValueError, "multiple of the 2 KV heads, got 7"),
    (lambda c: c.attend(Q[:, :0]), ValueError, "q_heads: expected.*got 0"),
    (lambda c: c.attend(Q.astype(np.int32)), TypeError, "got int32"),
    (lambda c: c.attend(Q, 8.5), ValueError, "read_bits: expected a number from 0 to 8, got 8.5"),
    (lambda c: c.attend(Q, (4, -1)), ValueError, "read_bits for values.*got -1"),
    (lambda c: c.attend(Q, float("nan")), ValueError, "got nan"),
    (lambda c: c.attend(Q, (4, 4, 4)), ValueError, r"pair, got \(4, 4, 4\)"),
    (lambda c: c.attend(Q, "4"), TypeError, "expected a number, got '4'"),
    (lambda c: c.attend(Q, True), TypeError, "got True"),
    (lambda c: c.attend(Q, window=0), ValueError, "window: expected.*at least 1, got 0"),
    (lambda c: c.attend(Q, window=2.5), TypeError, "window: expected an integer, got 2.5"),
    (lambda c: c.attend(Q, softcap=-1), ValueError, "softcap: expected.*got -1"),
    (lambda c: c.attend(Q, scale=float("inf")), ValueError, "scale: expected.*got inf"),
    (
        lambda c: c.attend(Q, sinks=create_zeros(3)),
        ValueError,
        r"sinks: expected shape \[8\], got \[3\]",
    ),
    (lambda c: c.attend(Q, sinks=["a"]), TypeError, "sinks: expected real numbers"),
    (
        lambda c: c.attend(Q, alibi=create_zeros(2)),
        ValueError,
        r"alibi: expected shape \[8\], got \[2\]",
    ),
    (lambda c: c.attend(Q, causal=0), TypeError, "causal: expected True or False, got 0"),
    (lambda c: c.attend(Q, reader="fast"), ValueError, "got 'fast'"),
    (lambda c: c.attend(Q, 4, reader="full"), ValueError, r"expected None or \(8, 8\).*got 4"),
    (lambda c: c.attend(Q, 0.5, reader="restricted"), ValueError, "from 1 to 8, got 0.5"),
    (lambda c: c.attend(Q, (4, 1.5), reader="restricted"), ValueError, 'least 2.*code="lloyd"'),
    (
        lambda c: c.attend(Q, 4, mask=create_zeros(20)),
        TypeError,
        "mask: expected bool, got float32",
    ),
    (
        lambda c: c.attend(Q, 4, mask=MASK[..., 1:]),
        ValueError,
        r"to \[1, 8, 1, 20\], got \[8, 1, 19",
    ),
    (lambda c: c.attend(Q, 4, mask=MASK, budget="pooled"), ValueError, "one for all heads"),
    (lambda c: c.attend(Q, 4, mask=MASK, reader="restricted"), ValueError, "under a mask"),
    (lambda c: c.append(K, K, counts=[4]), ValueError, "counts: expected.*from 0 to 3, got 4"),
    (lambda c: c.append(K, K, counts=[1, 1]), ValueError, r"counts: expected shape \[1\], got \[2"),
    (lambda c: c.append(K, K, rope=K), TypeError, r"rope: expected a \(cos, sin\) pair"),
    (lambda c: c.append(K, K, rope=(K[0], K[0])), ValueError, r"cos: .*\[1, 3, 64\], got \[2, 3"),
    (
        lambda c: c.append(K, K, rope=[create_zeros(2, 8)] * 2),
        ValueError,
        r"cos: expected shape .*, 3,",
    ),
    (lambda c: c.append(K, K, rope=[create_zeros(3, 7)] * 2), ValueError, "even number.*has 7"),
    (lambda c: c.drop(-1), ValueError, "count: expected.*got -1"),
    (lambda c: c.attend(Q, budget="layer"), ValueError, "got 'layer'"),
    (lambda c: c.dequantize(9), ValueError, "bits: expected an integer from 0 to 8, got 9"),
    (lambda c: c.crop(-1), ValueError, "length: expected.*got -1"),
    (lambda c: c.crop(1.5), TypeError, "got 1.5"),
    (lambda c: c.crop([1, 2]), ValueError, r"expected shape \[1\], got \[2\]"),
    (lambda c: c.select([0, 1]), ValueError, "rows: expected an integer from 0 to 0, got 1"),
    (lambda c: c.select([]), ValueError, r"len\(rows\).*got 0"),
    (lambda c: c.select(0), TypeError, "expected a sequence"),
]


@pytest.mark.parametrize(
    ("call", "error", "message"), INVALID_CALLS, ids=[case[2] for case in INVALID_CALLS]
)
def test_rejected_call_changes_nothing(device, rng, call, error, message):
    cache = create_filled_cache(device, *generate_tokens(rng, 20))
    before, size = cache.dequantize(), cache.nbytes
    with pytest.raises(error, match=message):
        call(cache)
    assert (cache.lengths, cache.nbytes) == ([20], size)
    assert_same_bits(cache.dequantize(), before)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"kv_heads": 0}, ValueError, "kv_heads: expected.*got 0"),
        ({"head_dim": 64.0}, TypeError, "head_dim: expected an integer, got 64.0"),
        ({"head_dim": 10**6}, ValueError, "head_dim"),
        ({"batch": 65537}, ValueError, "from 1 to 65536, got 65537"),
        ({"stored_bits": 9}, ValueError, "from 1 to 8, got 9"),
        ({"stored_bits": (8, 0)}, ValueError, "from 1 to 8, got 0"),
        ({"profile": "a.safetensors"}, TypeError, "expected a readkv.Profile, got str"),
        ({"profile": readkv.Profile.rotation(3, DIM)}, ValueError, "for 2 KV.*got one for 3 KV"),
        ({"code": "gray"}, ValueError, "code: expected 'uniform' or 'lloyd', got 'gray'"),
        ({"code": 1}, TypeError, "code: expected"),
        ({"code": "uniform", "stored_bits": 7}, ValueError, r"even numbers.*got \(7, 7\)"),
        (
            {"code": "uniform", "profile": create_identity_profile()},
            ValueError,
            "with token scales",
        ),
        ({"device": "gpu"}, ValueError, "gpu"),
    ],
)
def test_invalid_constructor_arguments_are_rejected(change, error, message):
    with pytest.raises(error, match=message):
        readkv.Cache(**{"kv_heads": KV_HEADS, "head_dim": DIM} | change)


@pytest.mark.simulator
@pytest.mark.parametrize("count", [1, 600])
@pytest.mark.parametrize(
    ("function", "code", "error"),
    [("cuMemAlloc_v2", 2, MemoryError), ("cuLaunchKernelEx", 719, readkv.DeviceError)],
)
def test_driver_failure_leaves_the_cache_unchanged(simulator, rng, function, code, error, count):
    cache, q = (
        create_filled_cache("cuda", *generate_tokens(rng, 20)),
        generate_queries(rng, count=1),
    )
    before = cache.attend(q, 4)
    simulator.fail_next(function, code)
    with pytest.raises(error):
        cache.append(*generate_tokens(rng, count))
    assert cache.lengths == [20]
    assert_same_bits([cache.attend(q, 4)], [before])


def test_deep_copy_has_its_own_pages(device, rng):
    (k, v), q = generate_tokens(rng, 30), generate_queries(rng)
    cache = create_filled_cache(device, k, v)
    expected = cache.attend(q, 4)
    duplicate = copy.deepcopy(cache)
    cache.crop(10)
    cache.append(v, k)
    assert (duplicate.lengths, duplicate.profile) == ([30], cache.profile)
    assert_same_bits([duplicate.attend(q, 4)], [expected])


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x,
        lambda x: x.astype(np.float16),
        lambda x: x[:, ::-1, :, ::-1],
        lambda x: x.astype(">f4"),
        lambda x: np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape),
    ],
    ids=["float32", "float16", "reversed", "big-endian", "unaligned"],
)
def test_repeated_appends_equal_the_general_path(rng, convert):
    """Appends after the first are converted in the extension, unless they have `counts`."""
    k, v = map(convert, generate_tokens(rng, 3))
    direct, general = (readkv.Cache(KV_HEADS, DIM) for _ in range(2))
    for _ in range(3):
        direct.append(k, v)
        general.append(k, v, counts=[3])
    assert_same_bits(direct.dequantize(), general.dequantize())


@pytest.mark.torch
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_repeated_appends_of_tensors_equal_the_general_path(rng, dtype):
    torch = pytest.importorskip("torch")
    k, v = (torch.from_numpy(x).to(getattr(torch, dtype)) for x in generate_tokens(rng, 6))
    direct, general = (readkv.Cache(KV_HEADS, DIM) for _ in range(2))
    for keys in (k, k, k._neg_view(), k.mT.contiguous().mT, k.clone().requires_grad_()):
        direct.append(keys[:, :, 1::2], v[:, :, 3:])
        general.append(keys[:, :, 1::2], v[:, :, 3:], counts=[3])
    assert all(map(torch.equal, direct.dequantize(), general.dequantize()))
    with pytest.raises(TypeError, match="k: expected a strided tensor"):
        direct.append(k.to_sparse(), v)
    with pytest.raises(TypeError, match=r"k: expected float32.*got int32"):
        direct.append(k.int(), v.int())
