"""A sequence's bits depend on nothing but the sequence."""

import numpy as np
import pytest

import readkv
from contract import (
    GROUP,
    assert_close,
    assert_same_bits,
    attend_with_info,
    create_filled_cache,
    default_and_paper_options,
    every_target,
    generate_queries,
    generate_tied_tokens,
    generate_tokens,
)
from engine import Engine


@every_target
@default_and_paper_options
def test_page_order_and_stale_bytes_do_not_matter(device, rng, code, budget):
    (k, v), q = generate_tied_tokens(rng, 1025), generate_queries(rng, count=2)
    expected = attend_with_info(create_filled_cache(device, k, v, code=code), q, 4, budget=budget)
    for fill in (0, 0xFF):
        table = [[*rng.permutation(9), *[-1] * 20]]
        engine = Engine(device, table, fill=fill, padding=192, code=code, budget=budget)
        engine.append(k, v)
        assert_same_bits(engine.attend(q, 4), expected)


def test_kv_head_does_not_depend_on_the_others(device, rng):
    """Tensor parallelism relies on this."""
    (k, v), q = generate_tokens(rng, 1100), generate_queries(rng, count=1)
    cache = create_filled_cache(device, k, v)
    profile = readkv.Profile(*(tensor[1:] for tensor in cache.profile._get_tensors()))
    alone = create_filled_cache(device, k[:, 1:], v[:, 1:], profile=profile)
    assert_same_bits([alone.attend(q[:, GROUP:], (3, 1))], [cache.attend(q, (3, 1))[:, GROUP:]])


def test_cropped_tokens_do_not_affect_results(device, rng):
    (k, v), q = generate_tokens(rng, 300), generate_queries(rng)
    cache = create_filled_cache(device, k[:, :, :100], v[:, :, :100])
    cache.append(*np.full((2, *k.shape), np.nan, np.float32))
    cache.crop(100)
    cache.append(k[:, :, 100:], v[:, :, 100:])
    assert_same_bits(
        attend_with_info(cache, q, 4), attend_with_info(create_filled_cache(device, k, v), q, 4)
    )


@pytest.mark.parametrize("devices", [("cpu", "cuda"), ("cuda", "cpu")], ids="-to-".join)
def test_uniform_pages_are_portable_between_targets(rng, devices):
    (k, v), q = generate_tokens(rng, 300), generate_queries(rng, count=1)
    source, target = (Engine(name, [[2, 0, 1]]) for name in devices)
    assert source.plan.page_tokens == target.plan.page_tokens == 128
    assert source.plan.layout_id == target.plan.layout_id
    source.append(k, v)
    target.pages.write(source.pages.read())
    target.lengths.write(300)

    for bits in (2, 8):
        np.testing.assert_allclose(target.dequantize(bits), source.dequantize(bits), atol=1e-5)
    assert_close(target.attend(q, 8)[0], source.attend(q, 8)[0])


@default_and_paper_options
def test_thread_count_does_not_matter(rng, monkeypatch, code, budget):
    (k, v), q = generate_tied_tokens(rng, 9000), generate_queries(rng, count=1)
    results = []
    for threads in (1, 2, 5):
        monkeypatch.setenv("READKV_NUM_THREADS", str(threads))
        monkeypatch.setattr(readkv._support.device, "_devices", {})  # The count is read on opening.
        results.append(
            attend_with_info(create_filled_cache("cpu", k, v, code=code), q, (3, 1), budget=budget)
        )
    assert_same_bits(results[0], results[1])
    assert_same_bits(results[0], results[2])
