"""The profile of a whole model, which needs neither PyTorch nor transformers."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from contract import DIM, KV_HEADS
from readkv import Cache, ModelIdentity, ModelProfile, Profile
from readkv._model_profile.logit_noise import estimate_logit_noise
from readkv._model_profile.model_profile import NOISE_BITS


def create_identity(embeddings, layers=2):
    return ModelIdentity.of("org/model", "llama", layers, embeddings)


@pytest.fixture
def embeddings(rng):
    return rng.standard_normal((300, 32), np.float32)


@pytest.fixture
def profile(embeddings):
    layers = [Profile.rotation(KV_HEADS, DIM, seed=seed) for seed in range(2)]
    return ModelProfile(layers, create_identity(embeddings))


def test_file_keeps_layers_rate_pairs_and_the_model(profile, tmp_path):
    profile.with_split(4, (5, 3)).with_split(2, [(2, 1), (4, 1)], 4).save(tmp_path / "model")
    loaded = ModelProfile.load(tmp_path / "model")
    assert loaded.model == profile.model
    for opened in (loaded.layers[1], Profile.load(tmp_path / "model", layer=1)):
        np.testing.assert_array_equal(opened.key_basis, profile.layers[1].key_basis)
    assert [loaded.rates(layer, 2, stored_bits=4) for layer in (0, 1)] == [(2, 1), (4, 1)]
    assert loaded.rates(1, 4) == (5, 3)
    # Other settings keep their usual meaning, and the first profile has not changed.
    assert loaded.rates(1, (4, 4)) == loaded.rates(1, 4, 6) == profile.rates(1, 4) == (4, 4)


def get_fixture_path(version):
    """Never regenerate these files: they represent those that users have kept."""
    return Path(__file__).with_name(f"model-profile-v{version}.safetensors")


@pytest.mark.parametrize(("version", "stored_bits"), [(1, None), (2, (5.25, 4))])
def test_every_format_version_loads_with_all_fields(version, stored_bits, tmp_path):
    loaded = ModelProfile.load(get_fixture_path(version))
    loaded.save(tmp_path / "saved")
    for profile in (loaded, ModelProfile.load(tmp_path / "saved")):
        assert profile.model == ModelIdentity("org/model", "llama", 2, (0.5, -1.0))
        assert (profile.recent, profile.logit_noise) == (16, (0.25, 3))
        assert (profile.stored_bits, profile.token_scales) == (stored_bits, True)
        assert profile.splits == {(stored_bits or (8, 8), 2): ((3, 1), (2.5, 1.5))}
        assert profile.rates(0, 4) == (4.75, 3.25), "key_lead is 0.75"
        for index, layer in enumerate(profile.layers):
            assert layer.key_mean.tolist() == [[index, 2]]
            assert layer.key_basis.tolist() == [[[1, 2], [3, 4]]]
            assert (layer.value_mean.tolist(), layer.value_basis.tolist()) == ([[-1]], [[[0.5]]])


@pytest.mark.parametrize(
    "change",
    [
        {"reading": json.dumps({"recent": 16, "key_lead": 2})},
        {"model": json.dumps({"name": "", "architecture": "gpt2", "layers": 2, "signature": []})},
        {"format_version": "1"},
        {"note": "added"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_edited_metadata_is_rejected(change, tmp_path):
    path = get_fixture_path(2)
    with safetensors.safe_open(path, framework="numpy") as file:
        metadata = file.metadata()
    tensors = safetensors.numpy.load_file(path)
    safetensors.numpy.save_file(tensors, tmp_path / "copy", metadata)
    assert ModelProfile.load(tmp_path / "copy").recent == 16
    safetensors.numpy.save_file(tensors, tmp_path / "edited", metadata | change)
    with pytest.raises(ValueError, match="edited: the file is damaged"):
        ModelProfile.load(tmp_path / "edited")


@pytest.mark.parametrize("layer_count", [0, 1, -2, "2", None])
def test_wrong_layer_count_in_a_version_1_file_is_rejected(layer_count, tmp_path):
    """Its checksum does not cover the model."""
    with safetensors.safe_open(get_fixture_path(1), framework="numpy") as file:
        metadata = file.metadata()
    metadata["model"] = json.dumps(json.loads(metadata["model"]) | {"layers": layer_count})
    tensors = safetensors.numpy.load_file(get_fixture_path(1))
    safetensors.numpy.save_file(tensors, tmp_path / "edited", metadata)
    with pytest.raises(ValueError, match="edited: "):
        ModelProfile.load(tmp_path / "edited")


def test_non_finite_numbers_in_the_metadata_load(profile, tmp_path):
    """Python writes them as Infinity and NaN, which standard JSON lacks."""
    model = ModelIdentity('"NaN" Infinity', "llama", 2, (np.nan, -np.inf))
    ModelProfile(profile.layers, model, logit_noise=[0.5, np.inf]).save(tmp_path / "model")
    loaded = ModelProfile.load(tmp_path / "model")
    assert (loaded.model.name, loaded.logit_noise) == (model.name, (0.5, np.inf))
    assert [loaded.needs_dense(layer, 8) for layer in (0, 1)] == [False, True]
    assert pickle.loads(pickle.dumps(loaded)).needs_dense(-1, 8)


def test_pickling_keeps_all_fields(tmp_path):
    original = ModelProfile.load(get_fixture_path(2))
    checksums = []
    for profile in (original, pickle.loads(pickle.dumps(original))):
        profile.save(tmp_path / "saved")
        with safetensors.safe_open(tmp_path / "saved", framework="numpy") as file:
            checksums.append(file.metadata()["sha256"])
    assert checksums[0] == checksums[1]


def test_compact_rates_stay_within_the_stored_bits(profile):
    assert profile.rates(0, None, "compact") == profile.rates(0, 5, "compact") == (5.25, 4)
    assert profile.with_split(4, (5, 3), "compact").rates(1, 4, "compact") == (5, 3)
    with pytest.raises(ValueError, match=r"keys: expected a number from 0 to 5\.25, got 6"):
        profile.with_split(4, (6, 2), "compact")


def test_only_the_same_model_is_accepted(profile, embeddings, rng):
    profile.check(create_identity(np.tile(embeddings, (2, 1)).astype(np.float16)))
    with pytest.raises(ValueError, match=r"org/model .* their weights differ"):
        profile.check(create_identity(rng.permutation(embeddings)))
    with pytest.raises(ValueError, match="their architectures differ"):
        profile.check(create_identity(embeddings, layers=3))


def test_invalid_rate_pairs_and_files_are_rejected(profile, tmp_path):
    with pytest.raises(ValueError, match="keys: expected a number from 0 to 4"):
        profile.with_split(4, (5, 3), stored_bits=4)
    with pytest.raises(ValueError, match=r"rates: expected shape \[2\]"):
        profile.with_split(4, [(5, 3)])
    profile.layers[0].save(tmp_path / "layer")
    with pytest.raises(ValueError, match="layer: expected a model's profile"):
        ModelProfile.load(tmp_path / "layer")


def test_logit_noise_matches_the_measured_error(rng):
    """A large group of isotropic queries weights all channels equally, as `dequantize` does."""
    keys = 3 * rng.standard_normal((2, 1, 256, DIM), np.float32)
    queries = rng.standard_normal((2, 64, 4, DIM), np.float32)
    profile = Profile.rotation(1, DIM)
    cache = Cache(1, DIM, batch=2, profile=profile)
    cache.append(keys, keys)
    errors = queries @ (cache.dequantize(NOISE_BITS)[0] - keys).swapaxes(2, 3)
    for scale in (None, -0.5):
        expected = errors.std() * abs(scale or DIM**-0.5)
        assert estimate_logit_noise(profile, keys, queries, scale) == pytest.approx(expected, 0.15)
    assert estimate_logit_noise(profile, keys, 0 * queries, None) == 0
