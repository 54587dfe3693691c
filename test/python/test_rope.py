"""Append's rotation of the keys."""

import numpy as np
import pytest

import readkv
import reference
from contract import (
    DIM,
    KV_HEADS,
    assert_same_bits,
    check_stored_codes,
    create_rope_tables,
    every_target,
    generate_tokens,
)
from foreign import round_to_dtype, to_typed_array


@every_target
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("channels", [DIM, 22])
def test_keys_are_rotated_and_values_are_not(device, rng, channels, interleaved):
    k, v = generate_tokens(rng, 45, batch=2)
    rope = create_rope_tables(rng.integers(0, 9000, (2, 45)), channels, interleaved)
    cache = readkv.Cache(KV_HEADS, DIM, 2, profile=readkv.Profile.fit(k + 1, v), device=device)
    for part in (slice(6), slice(6, 45)):
        own = [table[:, part] for table in rope]
        cache.append(k[:, :, part], v[:, :, part], rope=own, interleaved=interleaved)
    check_stored_codes(cache, reference.apply_rope(k, *rope, interleaved), v)


def test_tables_may_be_shared_narrow_and_padded(device, rng):
    k, v = generate_tokens(rng, 9, batch=2)
    rope = create_rope_tables(np.arange(9)[None], DIM)
    padded = readkv.Cache(KV_HEADS, DIM, 2, device=device)
    padded.append(k, v, counts=[9, 4], rope=[to_typed_array(table, "bfloat16") for table in rope])
    alone = readkv.Cache(KV_HEADS, DIM, device=device)
    alone.append(
        k[1:, :, 5:], v[1:, :, 5:], rope=[round_to_dtype(t[0, 5:], "bfloat16") for t in rope]
    )
    assert_same_bits([x[1:, :, :4] for x in padded.dequantize()], alone.dequantize())
