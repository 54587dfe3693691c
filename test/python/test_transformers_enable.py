"""enable() and disable(), and the ways in which generate() runs a model without its cache."""

import copy

import pytest

from contract import DIM, Q_HEADS
from language_models import (
    VOCABULARY,
    compute_relative_error,
    create_model,
    generate,
    generate_prompt,
    get_model_pair,
    run_model,
    torch,
    transformers,
)
from readkv.transformers import ReadKVCache, disable, enable
from readkv.transformers._model import CACHE_KEYWORD

pytestmark = pytest.mark.torch

#: With no compressed layer, the text must be the stock model's.
EXACT = {"dense_layers": [0, 1]}


def create_enabled_model(family="llama", **options):
    model = create_model(family, "sdpa")
    enable(model, **options)
    return model


def create_long_rope_model(attention):
    factors = {"short_factor": [1.0] * 32, "long_factor": [4.0] * 32}
    return create_model(
        "phi3",
        attention,
        hidden_size=Q_HEADS * DIM,
        max_position_embeddings=64,
        original_max_position_embeddings=16,
        rope_parameters={"rope_type": "longrope", "rope_theta": 1e4, **factors},
    )


def test_generate_and_forward_get_a_new_cache_with_the_options():
    model, ids = create_enabled_model(read_bits=(2, 2)), generate_prompt(20)
    expected = generate(get_model_pair()[0], ReadKVCache(get_model_pair()[0], (2, 2)), ids)
    assert not torch.equal(expected, generate(get_model_pair()[1], None, ids))
    for _ in range(2):
        assert torch.equal(model.generate(ids, max_new_tokens=12), expected)
    output = model(ids)
    assert compute_relative_error(output.logits, get_model_pair()[1](ids).logits) < 1e-5
    assert (output[CACHE_KEYWORD].read_bits, output[CACHE_KEYWORD].get_seq_length()) == ((2, 2), 20)
    assert torch.equal(model.forward(ids, use_cache=False).logits, output.logits)
    explicit_cache = ReadKVCache(model)
    generate(model, explicit_cache, ids, 3)
    assert explicit_cache.get_seq_length() == 22


def test_pipeline_uses_the_cache():
    from tokenizers import Tokenizer, models, pre_tokenizers

    inner = Tokenizer(models.WordLevel({str(n): n for n in range(VOCABULARY)}, "0"))
    inner.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=inner)
    model, ids = create_enabled_model(read_bits=(2, 2)), generate_prompt(20)
    run = transformers.pipeline("text-generation", model=model, tokenizer=tokenizer, device="cpu")
    options = {"max_new_tokens": 12, "do_sample": False, "return_tensors": True}
    (result,) = run(tokenizer.decode(ids[0]), **options)
    expected = generate(get_model_pair()[0], ReadKVCache(get_model_pair()[0], (2, 2)), ids)
    assert result["generated_token_ids"] == expected[0].tolist()


def test_disable_restores_the_model():
    model, ids = create_model(attention="sdpa"), generate_prompt(20)
    attributes, expected = set(vars(model)), generate(model, None, ids)
    with pytest.raises(ValueError, match="read_bits: expected"):
        enable(model, read_bits=9)
    assert model.config._attn_implementation == "sdpa"
    enable(model, read_bits=4)
    enable(model, tolerance=0.5)
    duplicate = copy.deepcopy(model)
    model.set_attn_implementation("eager")
    with pytest.raises(ValueError, match=r"call readkv\.transformers\.disable"):
        model(ids)
    model.set_attn_implementation("readkv")
    for each in (model, duplicate):
        assert each(ids)[CACHE_KEYWORD].tolerance == 0.5
        disable(each)
        assert (set(vars(each)), each.config._attn_implementation) == (attributes, "sdpa")
        assert isinstance(each(ids)[CACHE_KEYWORD], transformers.DynamicCache)
        assert torch.equal(generate(each, None, ids), expected)


@pytest.mark.parametrize(
    "options",
    [{"use_cache": False}, {"guidance_scale": 1.5}, {"num_beams": 3}],
    ids=lambda options: next(iter(options)),
)
def test_enabled_model_generates_the_stock_text(options):
    model, ids = create_enabled_model("mistral", **EXACT), generate_prompt(20)
    expected = generate(get_model_pair("mistral")[1], None, ids, **options)
    assert torch.equal(generate(model, None, ids, **options), expected)


def test_enabled_model_can_be_an_assistant():
    stock, ids = create_model("mistral", "eager"), generate_prompt(20)
    assistant = create_enabled_model("mistral", read_bits=(2, 2))
    expected = generate(stock, None, ids, 16)
    assert torch.equal(generate(stock, None, ids, 16, assistant_model=assistant), expected)


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt2", "gpt_neox", "qwen3_next"])
@pytest.mark.parametrize("pad_count", [0, 2])
def test_checkpoint_saved_with_use_cache_false_is_rejected_by_that_name(family, pad_count):
    sizes = {"hidden_size": 128, "num_attention_heads": 2} if family.startswith("gpt") else {}
    model, ids = create_model(family, use_cache=False, **sizes), generate_prompt(9)
    mask, cache = torch.arange(9)[None] >= pad_count, ReadKVCache(model)
    with pytest.raises(ValueError, match="pass use_cache=True"):
        generate(model, cache, ids, attention_mask=mask.long())
    assert cache.get_seq_length() == 9


def test_assisted_decoding_does_not_store_a_cached_prompt_twice():
    model, ids = get_model_pair()[0], generate_prompt(10).repeat(1, 2)
    cache = ReadKVCache(model)
    run_model(model, ids[:, :15], cache)
    with pytest.raises(ValueError, match="must start from an empty cache"):
        generate(model, cache, ids, prompt_lookup_num_tokens=3)


def test_guidance_with_a_given_cache_is_rejected_by_name():
    model = get_model_pair()[0]
    with pytest.raises(ValueError, match="guidance_scale needs enable"):
        generate(model, ReadKVCache(model), generate_prompt(5), guidance_scale=1.5)


@pytest.mark.parametrize("length", [10, 20])
def test_generation_crosses_long_ropes_original_length(length):
    model, stock = create_long_rope_model("readkv"), create_long_rope_model("eager")
    expected = generate_prompt(length)
    for _ in range(12):
        expected = torch.cat([expected, stock(expected).logits[:, -1:].argmax(2)], dim=1)
    cache = ReadKVCache(model, **EXACT)
    assert torch.equal(generate(model, cache, generate_prompt(length)), expected)
    assert cache.get_seq_length() == length + 11
    enable(stock, **EXACT)
    assert torch.equal(generate(stock, None, generate_prompt(length)), expected)
