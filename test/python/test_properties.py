"""Seeded random sequences of calls, against a plain model of the cache."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import contract
from contract import (
    Q_HEADS,
    assert_same_bits,
    create_filled_cache,
    generate_queries,
    generate_tokens,
)
from geometries import SMALL

# The device fixture only names a device, so examples may share it.
quick = settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
seeds = st.integers(0, 2**32)


def draw_counts(data, limits):
    """For each sequence, a number up to its limit, and often one of the ends."""
    return [data.draw(st.sampled_from([limit, 0]) | st.integers(0, limit)) for limit in limits]


def draw_sequence_indices(data, batch):
    return data.draw(st.lists(st.integers(0, batch - 1), min_size=1, max_size=4))


def draw_history(data, rng, geometry, cache):
    """Changes the cache, and returns each sequence's keys and values side by side."""
    sequences = [np.zeros((geometry.kv_heads, 0, geometry.dim + geometry.value_dim), np.float32)]
    for change in ["append", *data.draw(st.permutations(["append", "crop", "drop", "select"] * 2))]:
        if change == "append":
            token_count = data.draw(st.integers(1, 400))
            counts = draw_counts(data, [token_count] * len(sequences))
            new = geometry.generate_tokens(rng, token_count, len(sequences))
            cache.append(*new, counts=counts)
            both = zip(sequences, np.concatenate(new, axis=3), counts, strict=True)
            sequences = [
                np.concatenate([old, x[:, token_count - n :]], axis=1) for old, x, n in both
            ]
        elif change == "select":
            indices = draw_sequence_indices(data, len(sequences))
            cache.select(indices)
            sequences = [sequences[index] for index in indices]
        else:
            lengths = draw_counts(data, cache.lengths)
            if change == "crop":
                cache.crop(lengths)
                sequences = [
                    sequence[:, :n] for sequence, n in zip(sequences, lengths, strict=True)
                ]
            else:
                cache.drop(np.subtract(cache.lengths, lengths))
                sequences = [
                    sequence[:, sequence.shape[1] - n :]
                    for sequence, n in zip(sequences, lengths, strict=True)
                ]
        assert cache.lengths == [sequence.shape[1] for sequence in sequences]
    return sequences


@settings(quick, max_examples=5)
@given(seed=seeds, data=st.data())
@pytest.mark.parametrize("geometry", SMALL, ids=str)
def test_any_history_and_options_satisfy_the_contract(device, geometry, seed, data):
    rng = np.random.default_rng(seed)
    cache = geometry.create_cache(device)
    sequences = draw_history(data, rng, geometry, cache)
    # These give every query several tokens to see, so that the code's own error is not 0 by chance.
    last = geometry.generate_tokens(rng, 40, len(sequences))
    cache.append(*last)
    both = np.zeros(
        (len(sequences), geometry.kv_heads, max(cache.lengths), sequences[0].shape[2]), np.float32
    )
    for padded, sequence, end in zip(both, sequences, np.concatenate(last, axis=3), strict=True):
        padded[:, : sequence.shape[1] + 40] = np.concatenate([sequence, end], axis=1)
    k, v = np.split(both, [geometry.dim], axis=3)

    at_once = geometry.create_cache(device, len(sequences))
    at_once.append(k, v)
    at_once.crop(cache.lengths)
    assert_same_bits(cache.dequantize(), at_once.dequantize())

    options = data.draw(st.sampled_from([{}, geometry.other_reader]))
    rates = geometry.compute_rates(
        *data.draw(st.tuples(st.floats(0, 1), st.floats(0, 1))), **options
    )
    per_head = np.abs(contract.generate_normal(rng, geometry.q_heads))
    choices = {
        "window": st.integers(8, 600),
        "softcap": st.floats(1, 50),
        "causal": st.just(False),
        "sinks": st.just(3 * per_head),
        "alibi": st.just(per_head / 20),
    }
    options = options | data.draw(st.fixed_dictionaries({}, optional=choices))
    q = geometry.generate_queries(rng, len(sequences), count=11 if rates is None else None)
    contract.check_attend(cache, k, v, q, rates, **options)


@quick
@given(
    seed=seeds,
    lengths=st.lists(st.integers(64, 1200), min_size=1, max_size=3),
    rates=st.tuples(st.floats(0, 8), st.floats(0, 8)),
    window=st.none() | st.integers(1, 1200),
    softcap=st.none() | st.floats(1, 50),
    has_sinks=st.booleans(),
    dtype=st.sampled_from(["float32", "bfloat16"]),
    dropped=st.integers(0, 200),
)
def test_any_rate_and_type_satisfies_the_contract(
    device, dtype, seed, lengths, rates, window, softcap, has_sinks, dropped
):
    rng = np.random.default_rng(seed)
    k, v = generate_tokens(rng, dropped + max(lengths), len(lengths))
    cache = create_filled_cache(device, k, v)
    cache.drop(dropped)  # Splits then start inside a page.
    k, v = k[:, :, dropped:], v[:, :, dropped:]
    cache.crop(lengths)
    sinks = 3 * contract.generate_normal(rng, Q_HEADS) if has_sinks else None
    q = generate_queries(rng, len(lengths))
    options = {"dtype": dtype, "window": window, "softcap": softcap, "sinks": sinks}
    assert np.isfinite(contract.check_attend(cache, k, v, q, rates, **options).kernel).all()
