"""calibrate(), and the profile that a model gets with no set-up."""

import copy

import pytest

from contract import DIM, KV_HEADS
from language_models import (
    compute_kl,
    compute_relative_error,
    create_model,
    generate_prompt,
    get_model_pair,
    run_chunks,
    run_model,
    torch,
)
from readkv import ModelProfile, Profile
from readkv.transformers import ReadKVCache, calibrate, default_profile

pytestmark = pytest.mark.torch

SLOWEST_PAIR, EVERY_CHANNEL = [DIM // 2 - 1, DIM - 1], list(range(DIM))


def create_biased_model(channels, theta=1e6, positions=32768, **scaling):
    """As in Qwen2.5, the first layer adds a bias of norm 900 to its keys before RoPE."""
    rope = {"rope_type": "default", "rope_theta": theta} | scaling
    model = create_model("qwen2", max_position_embeddings=positions, rope_parameters=rope)
    bias = model.model.layers[0].self_attn.k_proj.bias.view(KV_HEADS, DIM)
    bias[:, channels] = 900 * torch.nn.functional.normalize(torch.randn(KV_HEADS, len(channels)))
    return model


def measure_kl(model, tokens=256, first=0, **options):
    """What reading 4 bits costs, in nats, over tokens from position `first` on."""
    inputs = {
        "input_ids": generate_prompt(tokens),
        "position_ids": torch.arange(tokens)[None] + first,
    }
    exact, actual = (
        model(**inputs, cache=ReadKVCache(model, 4, **options | overrides)).logits
        for overrides in ({"dense_layers": [0, 1]}, {"prefill": "compressed"})
    )
    return compute_kl(actual, exact)


def have_equal_bases(a, b):
    return all((x.key_basis == y.key_basis).all() for x, y in zip(a.layers, b.layers, strict=True))


def test_default_profile_tolerates_a_large_key_bias():
    unbiased, model = measure_kl(create_biased_model([])), create_biased_model(SLOWEST_PAIR)
    rotations = ModelProfile([Profile.rotation(KV_HEADS, DIM)] * 2, default_profile(model).model)
    assert measure_kl(model, profile=rotations) > 20 * unbiased
    assert ReadKVCache(model).dense_layers == []
    assert measure_kl(model) < 2 * unbiased
    assert measure_kl(model, first=30000) < 2 * unbiased


def test_sensitive_layer_stays_dense_and_is_logged(caplog):
    model = create_biased_model(EVERY_CHANNEL)
    assert ReadKVCache(model).dense_layers == [0]
    assert "keeps layers [0] dense" in caplog.text
    assert ReadKVCache(model, read_bits=4).dense_layers == [0]
    assert ReadKVCache(model, read_bits=8).dense_layers == []
    for code, factor in [("uniform", 5), ("lloyd", 10)]:
        unbiased = measure_kl(create_biased_model([]), code=code)
        assert (
            measure_kl(model, code=code)
            < unbiased
            < measure_kl(model, dense_layers=[], code=code) / factor
        )


def test_calibration_holds_at_eight_times_its_length():
    model, ids = (
        create_biased_model(SLOWEST_PAIR, theta=1e4, positions=1024),
        generate_prompt(128, 2, seed=1),
    )

    def measure_growth(method):
        profile = calibrate(model, ids, method)
        return measure_kl(model, 128, 896, profile=profile) / measure_kl(
            model, 128, profile=profile
        )

    assert measure_growth("auto") < 1.5
    assert measure_growth("paper") > 5, "the paper's statistics come from the first positions alone"


ORIGINAL = {"original_max_position_embeddings": 512}
ROPE_SCALINGS = {
    "yarn": ORIGINAL,
    "linear": {},
    "dynamic": {},
    "llama3": ORIGINAL | {"low_freq_factor": 1.0, "high_freq_factor": 4.0},
    "longrope": ORIGINAL | {"short_factor": [1.0] * 32, "long_factor": [16.0] * 32},
}


@pytest.mark.parametrize("rope_type", ROPE_SCALINGS)
def test_default_profile_covers_the_positions_that_rope_scaling_adds(rope_type):
    """The config's max_position_embeddings is left at the unscaled length."""
    scaling = {"rope_type": rope_type, "factor": 8.0, **ROPE_SCALINGS[rope_type]}
    model = create_biased_model([DIM // 2 - 8, DIM - 8], theta=1e4, positions=512, **scaling)
    profile = default_profile(model)
    assert profile.positions.count == 4096
    unbiased = measure_kl(create_biased_model([], theta=1e4, positions=512, **scaling))
    for first in (0, 3840):
        assert measure_kl(model, first=first, dense_layers=[]) < 4 * unbiased


def test_positions_beyond_the_profile_read_all_bits_and_are_logged(caplog):
    model, ids = create_model(max_position_embeddings=64), generate_prompt(66)
    cache = ReadKVCache(model, (1, 1))
    run_chunks(model, cache, ids, [63, 1])
    assert not caplog.text
    reference = copy.deepcopy(cache)
    reference.read_bits = None
    for token in ids[:, 64:].split(1, dim=1):
        assert torch.equal(run_model(model, token, cache), run_model(model, token, reference))
    assert caplog.text.count("Position 64 is beyond the 64 positions") == 2, "once for each cache"
    assert "Position 65" not in caplog.text
    assert cache.bits_read == 8.25


def test_profile_for_other_rope_parameters_is_rejected():
    scaled = create_biased_model([], rope_type="linear", factor=4.0)
    with pytest.raises(ValueError, match=r"RoPE parameters, linear\(theta=1e\+06, factor=4\)"):
        ReadKVCache(scaled, profile=default_profile(create_biased_model([])))


@pytest.mark.parametrize("method", ["auto", "paper"])
def test_calibration_leaves_out_pads(method):
    model, text = get_model_pair()[0], generate_prompt(150)
    padded = torch.zeros(2, 400, dtype=torch.int64)
    padded[0, 200:350] = text
    masked = calibrate(model, padded, method, attention_mask=padded != 0)
    assert have_equal_bases(masked, calibrate(model, text, method))
    for ids in (padded[:1, 195:350], torch.cat([text, torch.full((1, 200), 7)], dim=1)):
        with pytest.raises(ValueError, match="Pass attention_mask"):
            calibrate(model, ids, method)


def test_documents_of_unequal_lengths_calibrate_as_well_as_equal_ones():
    model, ids = create_biased_model(SLOWEST_PAIR), generate_prompt(300, 3, seed=1)
    mask = torch.arange(300) < torch.tensor([[300], [1], [120]])
    ragged = calibrate(model, ids, attention_mask=mask)
    assert measure_kl(model, profile=ragged) < 1.5 * measure_kl(
        model, profile=calibrate(model, ids[:2, :210])
    )


def test_too_few_tokens_are_supplemented_or_rejected():
    model = create_biased_model(SLOWEST_PAIR)
    assert measure_kl(model, profile=calibrate(model, generate_prompt(2))) < 1.5 * measure_kl(model)
    with pytest.raises(ValueError, match="expected at least 128 tokens, got 5"):
        calibrate(model.base_model, generate_prompt(5))
    with pytest.raises(ValueError, match='tokens for method="paper"'):
        calibrate(model, generate_prompt(5), "paper")


def test_default_is_fitted_with_progress_and_once_for_all_dtypes(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("READKV_CACHE_DIR", str(tmp_path))
    counts = []
    for dtype in (torch.float32, torch.bfloat16, torch.float16):
        model = create_model(seed=3).to(dtype)
        model.config.dtype = dtype
        embeddings = model.get_input_embeddings()
        with embeddings.register_forward_pre_hook(lambda _, ids: counts.append(ids[0].numel())):
            default_profile(model)
        assert ("ReadKV profile: 100%" in capsys.readouterr().err) == (dtype == torch.float32)
    assert sum(counts) == 31 * 32 + 2 * 1024


@torch.no_grad()
def test_model_that_is_spread_over_devices_is_profiled_and_runs(tmp_path):
    model, ids = get_model_pair()[0], generate_prompt(140)
    model.save_pretrained(tmp_path / "model")
    on_disk = ["model.embed_tokens", "model.layers.1"]
    on_cpu = ["model.layers.0", "model.norm", "model.rotary_emb", "lm_head"]
    spread = type(model).from_pretrained(
        tmp_path / "model",
        attn_implementation="readkv",
        device_map=dict.fromkeys(on_disk, "disk") | dict.fromkeys(on_cpu, "cpu"),
        offload_folder=tmp_path / "offload",
    )
    assert spread.device.type == "meta"
    expected = get_model_pair()[1](ids).logits[:, 139:]
    for profile in (default_profile(spread), calibrate(spread, ids)):
        cache = ReadKVCache(spread, profile=profile)
        run_model(spread, ids[:, :139], cache)
        cache.save(tmp_path / "cache")
        for each in (model, spread):
            loaded = ReadKVCache.load(tmp_path / "cache", each)
            assert compute_relative_error(run_model(each, ids[:, 139:], loaded), expected) < 0.03


def test_fitting_restores_the_model_and_is_deterministic(tmp_path, monkeypatch):
    profiles = []
    for seed, attention in enumerate(["readkv", "sdpa"]):
        monkeypatch.setenv("READKV_CACHE_DIR", str(tmp_path / attention))
        model = create_model(attention=attention, attention_dropout=0.5).train()
        model.lm_head.eval()
        state, config = torch.manual_seed(seed).get_state(), dict(vars(model.config))
        profiles.append(default_profile(model))
        calibrate(model, generate_prompt(8))
        assert torch.equal(torch.get_rng_state(), state)
        assert (model.training, model.lm_head.training, vars(model.config)) == (True, False, config)
    assert have_equal_bases(*profiles)


def test_default_is_fitted_once_for_each_set_of_weights(tmp_path, monkeypatch):
    monkeypatch.setenv("READKV_CACHE_DIR", str(tmp_path))
    model, duplicate = create_model(), create_model()
    first = ReadKVCache(model).profile
    assert ReadKVCache(model, 2).profile is first
    with duplicate.register_forward_pre_hook(lambda *_: pytest.fail("it is on disk")):
        assert have_equal_bases(default_profile(duplicate), first)
    (file,) = (tmp_path / "profiles").iterdir()
    file.write_bytes(file.read_bytes()[:-1])
    assert have_equal_bases(default_profile(create_model()), first)
    model.model.layers[0].self_attn.k_proj.weight.mul_(torch.rand(64))
    assert not have_equal_bases(default_profile(model), first)


def test_saved_profile_keeps_its_rates_and_rejects_other_models(tmp_path):
    model, path = get_model_pair()[0], tmp_path / "profile"
    calibrate(model, generate_prompt(32, 2)).with_split(4, [(6, 3), (5, 2)]).save(path)
    cache = ReadKVCache(model, 4, profile=path)
    model(generate_prompt(4), cache=cache)
    assert [layer.store.rates for layer in cache.layers] == [(6, 3), (5, 2)]
    assert ReadKVCache(create_model().bfloat16(), profile=path).profile.model == cache.profile.model
    for other in (create_model(seed=1), create_model("qwen2"), create_model(num_hidden_layers=3)):
        with pytest.raises(ValueError, match="profile: expected one fitted for"):
            ReadKVCache(other, profile=path)


@pytest.mark.parametrize("ids", [[1, 2], [[]], [[0.5]], [[300]], [[-1]], [[1], [2, 3]], "text"])
def test_invalid_ids_are_rejected(ids):
    with pytest.raises((ValueError, TypeError), match="input_ids: expected"):
        calibrate(get_model_pair()[0], ids)
