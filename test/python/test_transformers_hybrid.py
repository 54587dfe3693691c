"""Models whose attention layers lie beside recurrent layers, or share their keys."""

import copy

import pytest

from language_models import (
    HYBRID_FAMILIES,
    compute_relative_error,
    create_model,
    generate,
    generate_prompt,
    get_model_pair,
    run_chunks,
    run_model,
    torch,
    transformers,
)
from readkv import ModelProfile
from readkv.transformers import ReadKVCache, calibrate, default_profile

pytestmark = pytest.mark.torch

LAYERS_WITH_KEYS = {
    "qwen3_next": [1, 3],
    "bamba": [1],
    "falcon_h1": [0, 1],
    "gemma3n_text": [0, 1],
    "gemma4_text": [0, 1],
}


@pytest.mark.parametrize("family", HYBRID_FAMILIES)
def test_hybrid_model_matches_the_stock_model(family):
    (model, stock), chunks = get_model_pair(family), [40, 1, 1, 9, 130, 1]
    ids = generate_prompt(sum(chunks), batch=2)
    expected = run_model(stock, ids, None)
    exact = ReadKVCache(model, dense_layers=LAYERS_WITH_KEYS[family])
    assert compute_relative_error(run_chunks(model, exact, ids, chunks), expected) < 1e-4
    assert (
        1e-4
        < compute_relative_error(run_chunks(model, ReadKVCache(model), ids, chunks), expected)
        < 0.1
    )


@pytest.mark.parametrize("padded", [[], [147, 148]], ids=["unpadded", "inner pads"])
def test_sharing_layers_may_attend_with_only_the_last_queries(padded):
    model, ids = get_model_pair("gemma4_text")[0], generate_prompt(150)
    mask, cache = torch.ones_like(ids), ReadKVCache(model)
    mask[0, padded] = 0
    run_model(model, ids[:, :10], cache)
    expected, actual = (
        run_model(model, ids[:, 10:], copy.deepcopy(cache), attention_mask=mask, logits_to_keep=n)
        for n in (0, 5)
    )
    assert compute_relative_error(actual, expected[:, -5:]) < 1e-4


@pytest.mark.parametrize("family", ["qwen3_next", "falcon_h1", "gemma4_text"])
@pytest.mark.parametrize("options", [{"num_beams": 3}, {"prefill_chunk_size": 7}], ids=str)
def test_hybrid_model_generates_the_stock_text_from_a_padded_batch(family, options):
    (model, stock), ids = get_model_pair(family), generate_prompt(20, batch=2)
    mask = torch.ones_like(ids)
    mask[0, :3] = 0
    cache = ReadKVCache(model, dense_layers=LAYERS_WITH_KEYS[family])
    actual = generate(model, cache, ids, 6, attention_mask=mask, **options)
    assert torch.equal(actual, generate(stock, None, ids, 6, attention_mask=mask, **options))


@pytest.mark.parametrize("family", ["qwen3_next", "gemma4_text"])
def test_rejected_drafts_do_not_change_a_hybrid_models_output(family):
    model, ids = get_model_pair(family)[0], generate_prompt(10).repeat(1, 2)
    if family == "qwen3_next" and not hasattr(transformers.Cache, "get_recurrent_states_to_keep"):
        pytest.skip("this version of transformers cannot roll back a recurrent state")
    plain, assisted = (ReadKVCache(model, prefill="compressed") for _ in range(2))
    expected = generate(model, plain, ids)
    assert torch.equal(generate(model, assisted, ids, prompt_lookup_num_tokens=3), expected)


@pytest.mark.parametrize("family", ["qwen3_next", "gemma3n_text"])
def test_hybrid_profile_is_indexed_by_the_models_layers(family, tmp_path):
    model, path = get_model_pair(family)[0], tmp_path / "profile"
    calibrate(model, generate_prompt(128, 2)).with_split(4, (5, 3)).save(path)
    for profile in (default_profile(model), ModelProfile.load(path)):
        assert len(profile.layers) == 4
        assert [i for i, layer in enumerate(profile.layers) if layer] == LAYERS_WITH_KEYS[family]
        assert profile[1] is profile.layers[1]
        with pytest.raises(ValueError, match="which store keys, got 2"):
            profile[2]
    assert profile.rates(1, 4) == (5, 3)


def test_recurrent_state_follows_copies_selections_and_resets():
    model, ids = get_model_pair("qwen3_next")[0], generate_prompt(21, batch=2)
    cache = ReadKVCache(model)
    run_model(model, ids[:, :20], cache)
    assert cache.nbytes > sum(layer.store.nbytes for layer in cache.store_layers.values())
    with pytest.raises(ValueError, match="a recurrent layer has not recorded"):
        cache.crop(-1)
    duplicate = copy.deepcopy(cache)
    expected = run_model(model, ids[:, 20:], cache)
    duplicate.batch_repeat_interleave(2)
    duplicate.batch_select_indices([3, 0, 1])
    assert (
        compute_relative_error(
            run_model(model, ids[[1, 0, 0], 20:], duplicate), expected[[1, 0, 0]]
        )
        < 1e-3
    )
    cache.reset()
    assert (
        compute_relative_error(run_chunks(model, cache, ids[:1], [20, 1])[:, 20:], expected[:1])
        < 1e-3
    )


def test_model_without_attention_is_rejected():
    with pytest.raises(ValueError, match="no layer that stores keys"):
        ReadKVCache(create_model("bamba", attn_layer_indices=[]))
