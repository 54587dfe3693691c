"""Rates, scale, window, soft cap and sinks."""

import numpy as np
import pytest

import contract
import readkv
from contract import (
    DIM,
    Q_HEADS,
    assert_same_bits,
    attend_with_info,
    create_filled_cache,
    generate_queries,
    generate_tokens,
)
from readkv._core import split_rate

SINKS = np.linspace(-2, 9, Q_HEADS, dtype=np.float32)


@pytest.mark.parametrize(
    "options",
    [
        {"scale": 0.3},
        {"scale": -0.1},
        {"scale": 0},
        {"softcap": 1.5},
        {"softcap": 50},
        {"sinks": SINKS},
        {"window": 1},
        {"window": 33},
        {"window": 256},
        {"window": 1100},
        {"window": 2**40},
        {"scale": 0.2, "softcap": 5, "sinks": SINKS, "window": 600},
    ],
    ids=lambda options: "+".join(k if k == "sinks" else f"{k}={v}" for k, v in options.items()),
)
def test_options_satisfy_the_contract(device, rng, options):
    k, v = generate_tokens(rng, 1300)
    # Means make it matter whether the cap and the sinks see the whole logit and the whole value.
    k, v = k + contract.generate_normal(rng, DIM), v + 1
    cache = create_filled_cache(device, k, v, profile=readkv.Profile.fit(k, v))
    for rate in [(3, 1), (8, 8)]:
        contract.check_attend(cache, k, v, generate_queries(rng), rate, **options)


@pytest.mark.parametrize(
    ("rate", "stored_bits", "expected"),
    [
        (0, (8, 8), (0, 0)),
        (1, (8, 8), (1.5, 0.5)),
        (2, (8, 8), (3, 1)),
        (3, (8, 8), (3.5, 2.5)),
        (4, (8, 8), (4, 4)),
        (6.5, (8, 8), (6.5, 6.5)),
        (2, (4, 4), (3, 1)),
        (2, (2, 2), (2, 2)),
        (5, (8, 4), (6, 4)),
        (5, (4, 8), (4, 6)),
        (8, (8, 4), (8, 4)),
    ],
)
def test_one_rate_resolves_to_a_rate_pair(rate, stored_bits, expected):
    assert split_rate(rate, stored_bits) == expected


@pytest.mark.parametrize(("rate", "pair"), [(2, (3, 1)), (np.float32(4), (4, 4)), ([5, 1], (5, 1))])
def test_one_rate_reads_as_its_pair(device, rng, rate, pair):
    cache, q = create_filled_cache(device, *generate_tokens(rng, 100)), generate_queries(rng)
    assert_same_bits(attend_with_info(cache, q, rate), attend_with_info(cache, q, pair))
    assert cache.attend(q, rate, return_info=True)[1].read_bits == pair


def test_changing_options_compiles_nothing(device, rng, monkeypatch, tmp_path):
    cache, q = create_filled_cache(device, *generate_tokens(rng, 100)), generate_queries(rng)
    cache.attend(q, 4)
    monkeypatch.setenv("READKV_DUMP_DIR", str(tmp_path))
    cache.attend(q[:, :, :1], (2.25, 0.75), window=9, softcap=3, sinks=SINKS, return_info=True)
    cache.attend(q, 4, alibi=SINKS, causal=False)
    assert not list(tmp_path.iterdir())
