"""Dropping old tokens."""

import functools

import numpy as np

import contract
import readkv
from contract import (
    DIM,
    KV_HEADS,
    Q_HEADS,
    assert_same_bits,
    create_filled_cache,
    generate_queries,
    generate_tokens,
)
from engine import get_page_size


def test_oldest_remaining_token_becomes_token_0(device, rng):
    k, v = generate_tokens(rng, 700)
    cache = create_filled_cache(device, k, v)
    before, dropped = cache.dequantize(), [601, 601, 0, 699, 10**12]
    cache.select([0] * 5)
    cache.drop(dropped)
    assert cache.lengths == [99, 99, 700, 1, 0]

    def remove_dropped(x):
        return np.stack([np.pad(x[0, :, n:], [(0, 0), (0, min(n, 700)), (0, 0)]) for n in dropped])

    assert_same_bits(cache.dequantize(), map(remove_dropped, before))
    check = functools.partial(
        contract.check_attend,
        cache,
        remove_dropped(k),
        remove_dropped(v),
        coded=contract.recover_codes(cache),
    )
    q, mask = generate_queries(rng, 5, count=9), rng.random((5, Q_HEADS, 9, 700)) < 0.6
    check(q[:, :, :2], (3, 1))
    check(q[:, :, :2], 2, reader="restricted")
    check(q[:, :, :2], 4, mask=mask[:, :, :2])
    check(q, None, mask=mask)


def test_only_pages_that_no_sequence_needs_are_freed(device, rng):
    page_tokens, page_bytes = get_page_size(device)
    cache = create_filled_cache(device, *generate_tokens(rng, 2 * page_tokens + 1))
    cache.select([0, 0])
    for counts, pages in [
        ([page_tokens, page_tokens - 1], 3),
        (1, 2),
        (page_tokens - 1, 2),
        (2, 0),
    ]:
        cache.drop(counts)
        assert cache.nbytes == pages * page_bytes


def test_dropping_at_each_step_equals_a_window(device, rng):
    page_tokens, _ = get_page_size(device)
    k, v = generate_tokens(rng, page_tokens + 8)
    reference_cache, sliding = (
        create_filled_cache(device, k[:, :, :-8], v[:, :, :-8]) for _ in range(2)
    )
    for step in range(page_tokens, page_tokens + 8):
        for cache in (reference_cache, sliding):
            cache.append(k[:, :, step : step + 1], v[:, :, step : step + 1])
        sliding.drop(sliding.lengths[0] - 5)
        q = generate_queries(rng, count=1)
        contract.assert_close(sliding.attend(q), reference_cache.attend(q, window=5))
    assert sliding.nbytes == reference_cache.nbytes / 2


def test_sliding_window_runs_past_the_position_limit(rng):
    (k, v), q, window = generate_tokens(rng, 20011), generate_queries(rng, count=1), 1000
    cache = readkv.Cache(KV_HEADS, DIM)
    sizes = []
    for _ in range(2**20 // 20011 + 2):
        cache.append(k, v)
        cache.drop(cache.lengths[0] - window)
        sizes.append(cache.reserved_bytes)
    page_tokens, page_bytes = get_page_size("cpu")
    assert max(sizes) <= 2 * (window // page_tokens + 2) * page_bytes
    fresh = create_filled_cache("cpu", k[:, :, -window:], v[:, :, -window:])
    assert_same_bits(cache.dequantize(), fresh.dequantize())
    np.testing.assert_allclose(cache.attend(q), fresh.attend(q), atol=0.01)
