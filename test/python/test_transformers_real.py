"""Real weights, from the Hugging Face hub or its local cache."""

from pydoc_data.topics import topics

import pytest

from language_models import compute_kl, generate, run_model, torch, transformers
from readkv.transformers import DenseStore, ReadKVCache, StoreCache, calibrate

pytestmark = pytest.mark.torch


def load_model(name):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model.requires_grad_(False), transformers.AutoTokenizer.from_pretrained(name)


def tokenize_topic(tokenizer, topic, tokens):
    words = " ".join(topics[topic].split())
    return tokenizer(words, return_tensors="pt", truncation=True, max_length=tokens).input_ids


def measure_kl(model, ids, positions, **options):
    """In nats, with every token read through the compressed cache."""
    model.set_attn_implementation("sdpa")
    inputs = {"position_ids": positions[None], "attention_mask": torch.ones_like(ids)}
    expected = model(ids, **inputs).logits
    model.set_attn_implementation("readkv")
    cache = ReadKVCache(model, prefill="compressed", **options)
    return compute_kl(run_model(model, ids, cache, **inputs), expected), cache


def test_smollm2_needs_no_set_up():
    model, tokenizer = load_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    positions = torch.cat([torch.arange(48), torch.arange(8000, 8048)])
    ids = tokenize_topic(tokenizer, "execmodel", 96)
    nats, cache = measure_kl(model, ids, positions, read_bits=4)
    assert 0 < nats < 0.03
    assert cache.bits_read == 4.25
    assert 0 < measure_kl(model, ids, positions)[0] < min(nats, 0.002), "the default tolerance"

    expected = run_model(model, ids, StoreCache(model, lambda _, k, v: DenseStore(k, v)))
    for options in ({}, {"read_bits": 4}):
        actual = run_model(model, ids, ReadKVCache(model, prefill="compressed", **options))
        first, later = (
            compute_kl(actual[:, s], expected[:, s]) for s in (slice(32), slice(32, 96))
        )
        assert first < later, "the first positions"

    ids = tokenizer("The capital of France is", return_tensors="pt").input_ids
    continued = generate(model, ReadKVCache(model), ids, 4)
    assert tokenizer.decode(continued[0, ids.shape[1] :]).startswith(" Paris.")


def test_gpt2_holds_at_four_times_the_calibration_length():
    model, tokenizer = load_model("openai-community/gpt2")
    profile = calibrate(model, tokenize_topic(tokenizer, "objects", 256).view(4, 64))
    ids = tokenize_topic(tokenizer, "execmodel", 256)
    nats, _ = measure_kl(
        model, ids, torch.arange(256), read_bits=4, profile=profile, dense_layers=[]
    )
    assert 0 < nats < 0.05


def test_pythia_has_a_lower_kl_than_with_a_scaled_fp8_cache():
    """Its keys have large outliers, which exceed the range of unscaled FP8."""

    def round_to_fp8(tensor):
        scale = tensor.abs().max() / torch.finfo(torch.float8_e4m3fn).max
        return (tensor / scale).to(torch.float8_e4m3fn).to(tensor.dtype) * scale

    class Float8Store(DenseStore):
        def append(self, keys, values, counts):
            super().append(round_to_fp8(keys), round_to_fp8(values), counts)

    model, tokenizer = load_model("EleutherAI/pythia-160m")
    ids = tokenize_topic(tokenizer, "execmodel", 128)
    expected = model(ids).logits
    nats, cache = measure_kl(model, ids, torch.arange(128))
    fp8_cache = StoreCache(model, lambda _, k, v: Float8Store(k, v), prefill="compressed")
    fp8_nats = compute_kl(run_model(model, ids, fp8_cache), expected)
    assert cache.dense_layers == []
    assert 0 < nats < min(0.005, fp8_nats)
