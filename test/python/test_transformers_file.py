"""ReadKVCache.save and load, pickle and torch.save."""

import io
import pickle
from pathlib import Path

import pytest

from language_models import (
    compute_relative_error,
    create_model,
    generate_prompt,
    get_model_pair,
    run_chunks,
    run_model,
    torch,
)
from readkv import Cache
from readkv.transformers import ReadKVCache

pytestmark = pytest.mark.torch

#: Written by the first version of the format, from `create_fixture_model`. Never regenerate it.
FIXTURE = Path(__file__).parent / "transformers-cache-v1.safetensors"


def create_fixture_model():
    """A recurrent, a compressed and a dense layer. No random generator decides the weights."""
    model = create_model(
        "qwen3_next",
        num_hidden_layers=3,
        layer_types=["linear_attention", "full_attention", "full_attention"],
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=32,
    )
    for name, parameter in model.named_parameters():
        indices = torch.arange(parameter.numel()).view(parameter.shape) + len(name)
        parameter.copy_((indices**2 % 1009 - 504.5) / 2500)
    return model


def create_fixture_inputs():
    ids = (torch.arange(26).view(2, 13) ** 2) % 299 + 1
    return ids, (torch.arange(13) >= torch.tensor([[3], [0]])).long()


def copy_by_file(cache, model, directory):
    cache.save(directory / "cache")
    return ReadKVCache.load(directory / "cache", model)


def copy_by_pickle(cache, model, directory):
    return pickle.loads(pickle.dumps(cache))


def copy_by_torch_save(cache, model, directory):
    torch.save(cache, buffer := io.BytesIO())
    return torch.load(io.BytesIO(buffer.getvalue()))


def describe_cache(cache):
    options = cache.tolerance, cache.read_bits, cache.code, cache.dense_layers
    return *options, cache.nbytes, cache.get_seq_length()


@pytest.mark.parametrize("copy_cache", [copy_by_file, copy_by_pickle, copy_by_torch_save])
@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {"stored_bits": "compact", "tolerance": 0.1}),
        ("gemma2", {"read_bits": (3, 2), "dense_layers": [1], "prefill": "compressed"}),
        ("qwen3_next", {"read_bits": None}),
        ("falcon_h1", {"read_bits": 3}),
        ("gemma4_text", {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_restored_cache_gives_identical_logits(family, options, copy_cache, tmp_path):
    model, ids = get_model_pair(family)[0], generate_prompt(143, batch=2)
    mask, cache = torch.ones_like(ids), ReadKVCache(model, **options)
    mask[0, :5] = 0
    assert describe_cache(copy_cache(cache, model, tmp_path)) == describe_cache(cache)
    run_chunks(model, cache, ids, [139, 1], mask)
    restored = copy_cache(cache, model, tmp_path)
    assert describe_cache(restored) == describe_cache(cache)
    expected, actual = (
        run_model(model, ids[:, 140:], each, attention_mask=mask) for each in (cache, restored)
    )
    assert torch.equal(actual, expected)
    assert restored.bits_read == cache.bits_read


def test_cache_loads_for_the_same_weights_in_another_dtype(tmp_path):
    model, ids = create_model().bfloat16(), generate_prompt(21)
    cache = ReadKVCache(model, dense_layers=[0])
    run_model(model, ids[:, :20], cache)
    same, converted = (copy_by_file(cache, m, tmp_path) for m in (model, get_model_pair()[0]))
    expected = run_model(model, ids[:, 20:], cache)
    assert torch.equal(run_model(model, ids[:, 20:], same), expected)
    assert (
        compute_relative_error(
            run_model(get_model_pair()[0], ids[:, 20:], converted), expected.float()
        )
        < 0.1
    )


def test_file_of_another_model_is_rejected(tmp_path):
    model, fine_tuned = get_model_pair("mistral")[0], create_model("mistral")
    fine_tuned.model.layers[1].self_attn.v_proj.weight.add_(torch.randn(1) * 1e-2)
    rope = {"rope_type": "default", "rope_theta": 500.0}
    for other, difference in [
        (create_model("llama"), "architectures"),
        (create_model("mistral", seed=1), "weights"),
        (fine_tuned, "weights"),
        (create_model("mistral", rope_parameters=rope), "RoPE parameters"),
        (create_model("mistral", sliding_window=16), "layer types or windows"),
    ]:
        with pytest.raises(ValueError, match=f"cache: expected a cache of .* {difference} differ"):
            copy_by_file(ReadKVCache(model), other, tmp_path)


def test_damaged_file_is_rejected(tmp_path):
    data, path = FIXTURE.read_bytes(), tmp_path / "cache"
    flipped = data[:-100] + bytes([data[-100] ^ 1]) + data[-99:]
    for damaged in (data[:-1], flipped, data.replace(b'positions\\": 12', b'positions\\": 11')):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="cache: the file is damaged"):
            ReadKVCache.load(path, create_fixture_model())
    Cache(2, 64).save(path)
    with pytest.raises(ValueError, match="expected the format 'readkv-transformers-cache'"):
        ReadKVCache.load(path, create_fixture_model())


def test_file_of_format_version_1_opens():
    model, (ids, mask) = create_fixture_model(), create_fixture_inputs()
    cache = ReadKVCache.load(FIXTURE, model)
    assert (cache.tolerance, cache.dense_layers, cache.get_seq_length()) == (0.02, [2], 12)
    positions = mask.sum(1, keepdim=True) - 1
    actual = run_model(model, ids[:, 12:], cache, attention_mask=mask, position_ids=positions)
    model.set_attn_implementation("eager")
    assert compute_relative_error(actual, run_chunks(model, None, ids, [13], mask)[:, 12:]) < 0.02
