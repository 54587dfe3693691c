"""ReadKVCache with a tolerance and with compact storage, on small random models."""

import copy

import pytest

from contract import DIM, KV_HEADS
from language_models import (
    compute_relative_error,
    create_model,
    generate,
    generate_prompt,
    get_model_pair,
    run_chunks,
    torch,
)
from readkv import Cache, ModelProfile
from readkv.transformers import ReadKVCache, calibrate, default_profile

pytestmark = pytest.mark.torch

#: Two token scales of 16 bits, for each scalar of a token.
SCALE_BITS = 16 / DIM


def get_policy(cache):
    return cache.tolerance, cache.read_bits


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (0.01, None)),
        ({"reader": "tolerance"}, (0.01, None)),
        ({"stored_bits": "compact"}, (0.01, None)),
        ({"tolerance": 0.1}, (0.1, None)),
        ({"read_bits": 2}, (None, 2)),
        ({"read_bits": None}, (None, None)),
        ({"reader": "full"}, (None, None)),
        ({"code": "lloyd"}, (None, 4)),
        ({"budget": "head"}, (None, 4)),
        ({"budget": "pooled"}, (None, 4)),
        ({"reader": "restricted"}, (None, 4)),
        ({"stored_bits": 3}, (None, 3)),
    ],
    ids=str,
)
def test_default_is_a_tolerance_where_the_options_allow_one(options, expected):
    assert get_policy(ReadKVCache(get_model_pair()[0], **options)) == expected


def test_paper_profile_selects_the_lloyd_code_and_its_rates():
    model = get_model_pair()[0]
    paper = calibrate(model, generate_prompt(64), "paper")
    assert get_policy(ReadKVCache(model, profile=paper)) == (None, 4)
    assert ReadKVCache(model, 1.5, profile=paper, reader="restricted").read_bits == 1.5
    with pytest.raises(ValueError, match="tolerance: expected a cache with the uniform code"):
        ReadKVCache(model, profile=paper, tolerance=0.01)
    with pytest.raises(ValueError, match='token scales for stored_bits="compact"'):
        ReadKVCache(model, stored_bits="compact", profile=paper)


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt_oss"])
def test_smaller_tolerance_reads_more_and_lowers_the_error(family):
    (model, stock), ids = get_model_pair(family), generate_prompt(404)
    expected, errors, bits = stock(ids).logits[:, 400:], [], []
    for tolerance in (0.003, 0.03, 0.3):
        cache = ReadKVCache(model, tolerance=tolerance)
        errors.append(
            compute_relative_error(run_chunks(model, cache, ids, [400, 1, 3])[:, 400:], expected)
        )
        bits.append(cache.bits_read)
    assert errors[0] < errors[1] < errors[2]
    assert errors[0] < 0.03
    assert 8 + SCALE_BITS >= bits[0] > bits[1] > bits[2]


@pytest.mark.parametrize("family", ["llama", "gemma2"])
@pytest.mark.parametrize(
    "initial", [{}, {"read_bits": 3}, {"read_bits": None}, {"reader": "full"}], ids=str
)
def test_setters_give_the_result_of_a_cache_created_with_that_option(family, initial):
    model, ids = get_model_pair(family)[0], generate_prompt(151, batch=2)
    mask = torch.ones_like(ids)
    mask[0, :9] = 0

    def create_filled_cache(**options):
        cache = ReadKVCache(model, **options)
        model(ids[:, :150], attention_mask=mask[:, :150], cache=cache)
        return cache

    def run_step(cache):
        cache = copy.deepcopy(cache)
        return model(ids[:, 150:], attention_mask=mask, cache=cache).logits, cache.bits_read

    original = create_filled_cache(**initial)
    before, cache = run_step(original), copy.deepcopy(original)
    for name, value in [("tolerance", 0.2), ("read_bits", 2), ("read_bits", None)]:
        setattr(cache, name, value)
        reference = create_filled_cache(**{name: value})
        assert get_policy(cache) == get_policy(reference)
        (actual, actual_bits), (expected, expected_bits) = run_step(cache), run_step(reference)
        assert torch.equal(actual, expected)
        assert actual_bits == expected_bits
    assert torch.equal(run_step(original)[0], before[0]), "the copy's setters changed the original"


def test_setters_apply_to_an_empty_cache_and_after_reset():
    model, ids = get_model_pair()[0], generate_prompt(40)
    expected = model(ids, cache=ReadKVCache(model, 2, prefill="compressed")).logits
    cache = ReadKVCache(model, prefill="compressed")
    cache.read_bits = 2
    for _ in range(2):
        assert torch.equal(model(ids, cache=cache).logits, expected)
        cache.reset()


@pytest.mark.parametrize(
    ("options", "name", "value", "message"),
    [
        ({}, "tolerance", 0, "tolerance: expected a number from"),
        ({}, "tolerance", None, "set read_bits to use a rate"),
        ({}, "read_bits", 9, "read_bits: expected a number from 0 to 8"),
        ({"code": "lloyd"}, "tolerance", 0.01, "expected a cache with the uniform code"),
        ({"budget": "head"}, "tolerance", 0.01, "budget: expected 'split'"),
        ({"reader": "restricted"}, "tolerance", 0.01, "reader: expected 'adaptive'"),
    ],
)
def test_rejected_setter_changes_nothing(options, name, value, message):
    cache = ReadKVCache(get_model_pair()[0], **options)
    before = get_policy(cache)
    with pytest.raises((ValueError, TypeError), match=message):
        setattr(cache, name, value)
    assert get_policy(cache) == before


def test_setter_warns_of_a_compressed_layer_that_becomes_too_sensitive(caplog):
    model = get_model_pair()[0]
    fitted = default_profile(model)
    cache = ReadKVCache(model, 8, profile=ModelProfile(fitted.layers, fitted.model, None, [0, 3]))
    assert not caplog.text
    cache.read_bits = 4
    assert "layers [1] are too large" in caplog.text
    assert cache.dense_layers == []


@pytest.mark.parametrize(
    ("family", "chunks"), [("llama", [300]), ("llama", [299, 1]), ("mistral", [300])]
)
def test_bits_read_is_the_mean_over_the_tokens_that_the_last_call_saw(family, chunks, monkeypatch):
    model, ids = create_model(family, num_hidden_layers=1), generate_prompt(300, batch=2)
    mask = torch.ones_like(ids)
    mask[0, :200] = 0
    cache, attend, reports = (
        ReadKVCache(model, tolerance=0.2, prefill="compressed"),
        Cache.attend,
        [],
    )

    def record_info(self, queries, bits_read, **options):
        reports.append(attend(self, queries, return_info=True, **options)[1].bits_read)
        return attend(self, queries, bits_read=bits_read, **options)

    monkeypatch.setattr(Cache, "attend", record_info)
    run_chunks(model, cache, ids, chunks, mask)
    visible_counts = mask.cumsum(1)[:, -chunks[-1] :].clamp(max=cache.layers[0].window or 300)
    expected = (reports[-1].mean((2, 3)) * visible_counts).sum() / visible_counts.sum()
    assert cache.bits_read == pytest.approx(float(expected) + SCALE_BITS)
    cache.tolerance = 0.01
    assert cache.bits_read == pytest.approx(float(expected) + SCALE_BITS)


def test_full_prefill_reads_all_bits_of_a_chunk_and_the_tolerance_for_a_step():
    model, ids = get_model_pair()[0], generate_prompt(313)
    cache = ReadKVCache(model, tolerance=0.3, prefill="full")
    model(ids[:, :300], cache=cache)
    assert cache.bits_read == 0, "the dense prompt reads nothing from the cache"
    with torch.inference_mode():
        model(ids[:, 300:312], cache=cache)
    assert copy.deepcopy(cache).bits_read == cache.bits_read == 8 + SCALE_BITS
    model(ids[:, 312:], cache=cache)
    assert 0 < cache.bits_read < 7


def test_beam_search_continues_after_a_setter():
    model, ids = get_model_pair("gemma2")[0], generate_prompt(150)
    cache = ReadKVCache(model, 2)
    model(ids[:, :-1], cache=cache)
    cache.batch_repeat_interleave(3)
    cache.tolerance = 0.2
    reference = ReadKVCache(model, tolerance=0.2)
    model(ids[:, :-1].repeat(3, 1), cache=reference)
    actual, expected = (generate(model, c, ids, 6, num_beams=3) for c in (cache, reference))
    assert torch.equal(actual, expected)
    assert 0 < cache.bits_read == reference.bits_read


def test_compact_cache_is_nearly_as_accurate_as_8_bit_keys_with_4_bit_values(caplog):
    (model, stock), ids = get_model_pair(), generate_prompt(256)
    calibrated = calibrate(model, generate_prompt(256, 2, seed=1), stored_bits="compact")

    def measure_error(stored_bits, profile=None):
        cache = ReadKVCache(model, stored_bits=stored_bits, profile=profile, prefill="compressed")
        return compute_relative_error(model(ids, cache=cache).logits, stock(ids).logits), cache

    baseline_error, _ = measure_error((8, 4))
    for profile in (None, calibrated):
        compact_error, cache = measure_error("compact", profile)
        assert compact_error < 1.25 * baseline_error
        assert cache.profile.stored_bits == (5.25, 4)
        assert cache.nbytes * 8 / (2 * 256 * KV_HEADS * 2 * DIM) == 4.625 + SCALE_BITS
        assert cache.bits_read <= 4.625 + SCALE_BITS
    cache.read_bits = 4
    assert model(ids[:, :1], cache=cache).logits.isfinite().all()
    assert cache.bits_read == 4 + SCALE_BITS
    assert not caplog.text


def test_compact_cache_needs_a_profile_fitted_for_it():
    model = get_model_pair()[0]
    with pytest.raises(ValueError, match='expected one fitted for stored_bits="compact"'):
        ReadKVCache(model, stored_bits="compact", profile=default_profile(model))
    with pytest.raises(ValueError, match="method: expected 'auto' for stored_bits"):
        calibrate(model, generate_prompt(8), "paper", stored_bits="compact")
