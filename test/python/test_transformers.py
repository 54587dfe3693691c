"""ReadKVCache and the "readkv" attention, on small random models."""

import copy

import pytest

from contract import DIM, KV_HEADS
from language_models import (
    FAMILIES,
    WINDOW,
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
from readkv._options.reader import BUDGETS
from readkv.transformers import DenseStore, ReadKVCache, StoreCache, calibrate

pytestmark = pytest.mark.torch

STEPS = [40, 1, 1, 1, 9, 1]


def create_exact_cache(model):
    return ReadKVCache(model, dense_layers=[0, -1])


@pytest.mark.parametrize("family", FAMILIES)
def test_more_bits_lower_the_error_against_the_stock_model(family):
    (model, stock), ids = get_model_pair(family), generate_prompt(sum(STEPS), batch=2)
    expected = stock(ids).logits
    assert (
        compute_relative_error(run_chunks(model, create_exact_cache(model), ids, STEPS), expected)
        < 1e-5
    )
    results = [run_chunks(model, ReadKVCache(model, bits), ids, STEPS) for bits in (8, 4, 2)]
    at_8, at_4, at_2 = (
        compute_relative_error(result[:, 40:], expected[:, 40:]) for result in results
    )
    assert 1e-4 < at_8 < 0.03
    assert at_8 < at_4 < at_2
    assert compute_relative_error(results[2][:, :40], expected[:, :40]) < 1e-5, (
        "the prompt is attended densely"
    )


def test_long_prompt_is_attended_in_blocks():
    for family in ("mistral", "gpt_oss"):
        (model, stock), ids = get_model_pair(family), generate_prompt(300)
        assert (
            compute_relative_error(
                run_chunks(model, ReadKVCache(model), ids, [300]), stock(ids).logits
            )
            < 1e-5
        )


@pytest.mark.parametrize("family", ["llama", "gpt_oss"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_sample": True, "num_return_sequences": 2},
        {"num_beams": 3},
        {"prefill_chunk_size": 7},
        {"prompt_lookup_num_tokens": 3},
    ],
    ids=lambda options: next(iter(options), "greedy"),
)
@pytest.mark.parametrize("policy", [{"read_bits": 4}, {}], ids=["rate", "tolerance"])
def test_each_way_to_generate_matches_the_stock_cache(family, options, policy):
    (model, stock), ids = get_model_pair(family), generate_prompt(15).repeat(1, 2)

    def run_generate(model, cache):
        torch.manual_seed(1)
        output_options = {"return_dict_in_generate": True, "output_logits": True}
        return generate(model, cache, ids, 6, **options, **output_options)

    def create_cache():
        return ReadKVCache(model, prefill="compressed", **policy)

    assert torch.equal(
        run_generate(model, create_exact_cache(model)).sequences,
        run_generate(stock, None).sequences,
    )

    # Compressed, each token must have had the logits that one pass over the result gives it.
    result = run_generate(model, create_cache())
    replayed = model(result.sequences, cache=create_cache()).logits
    expected = replayed[:, -7:-1].gather(2, result.sequences[:, -6:, None])[..., 0]
    beams = result.get("beam_indices")
    actual = model.compute_transition_scores(result.sequences, result.logits, beams)
    assert compute_relative_error(actual, expected) < 5e-3


@pytest.mark.parametrize("family", ["llama", "mistral"])
def test_assistant_changes_no_token(family):
    (model, stock), ids = get_model_pair(family), generate_prompt(40)
    plain, assisted = (ReadKVCache(model, 2, prefill="compressed") for _ in range(2))
    expected = generate(model, plain, ids, 16)
    assert not torch.equal(expected, generate(stock, None, ids, 16)), "no draft would be rejected"
    assert torch.equal(generate(model, assisted, ids, 16, assistant_model=stock), expected)


@pytest.mark.parametrize("family", ["llama", "gemma2"])
@pytest.mark.parametrize("prefill", ["dense", "compressed"])
@pytest.mark.parametrize("policy", [{"read_bits": 4}, {"tolerance": 0.1}], ids=str)
def test_sequence_does_not_depend_on_its_batch(family, prefill, policy):
    """Pads lie on the left of the prompt, and on either side of a second turn."""
    model, ids = get_model_pair(family)[0], generate_prompt(43, batch=3)
    mask = torch.ones_like(ids)
    mask[0, :9] = mask[1, 37:39] = mask[2, 40:42] = 0
    chunks = [36, 1, 5, 1]

    def create_cache():
        return ReadKVCache(
            model, dense_layers=[0] * (prefill == "dense"), prefill=prefill, **policy
        )

    cache = create_cache()
    together = run_chunks(model, cache, ids, chunks, mask)
    assert cache.layers[1].store.lengths == mask.sum(1).tolist()
    for sequence, is_token in enumerate(mask.bool()):
        sizes = [int(part.sum()) for part in is_token.split(chunks)]
        alone = run_chunks(model, create_cache(), ids[sequence, is_token][None], sizes)
        assert compute_relative_error(together[sequence, is_token], alone[0]) < 2e-3


def test_conversation_continues_after_a_copy_a_crop_and_a_selection():
    model, ids = get_model_pair()[0], generate_prompt(10, batch=2)
    mask = torch.ones_like(ids)
    mask[0, :4] = 0
    cache = ReadKVCache(model)
    whole = generate(model, ReadKVCache(model), ids, 8, attention_mask=mask)
    half = generate(model, cache, ids, 4, attention_mask=mask)
    mask = torch.cat([mask, torch.ones(2, 4, dtype=mask.dtype)], dim=1)
    duplicate = copy.deepcopy(cache)
    assert torch.equal(generate(model, cache, half, 4, attention_mask=mask), whole)
    cache.crop(-4)
    assert torch.equal(generate(model, cache, half, 4, attention_mask=mask), whole)
    duplicate.batch_repeat_interleave(2)
    duplicate.batch_select_indices(torch.tensor([3, 0, 1]))
    indices = [1, 0, 0]
    assert torch.equal(
        generate(model, duplicate, half[indices], 4, attention_mask=mask[indices]), whole[indices]
    )
    cache.reset()
    assert torch.equal(generate(model, cache, ids[1:], 8), whole[1:])


@pytest.mark.parametrize(
    "options", [{"read_bits": (3, 1)}, {"read_bits": 2}, {"reader": "restricted"}]
)
def test_compressed_chunk_equals_single_steps(options):
    model, ids = get_model_pair()[0], generate_prompt(48)
    chunk, steps, default = (
        run_chunks(model, ReadKVCache(model, prefill="compressed", **cache_options), ids, chunks)
        for cache_options, chunks in [
            (options, [48]),
            (options, [1] * 48),
            ({"read_bits": 4}, [48]),
        ]
    )
    assert (
        compute_relative_error(chunk, steps) < 2e-3 < 0.02 < compute_relative_error(chunk, default)
    )


@pytest.mark.parametrize("code", ["uniform", "lloyd"])
def test_first_32_queries_read_all_bits_of_the_uniform_code(code):
    model, ids = create_model(num_hidden_layers=1), generate_prompt(40)
    tuned, initial, later = (
        run_chunks(model, ReadKVCache(model, bits, prefill="compressed", code=code), ids, [30, 10])
        for bits in (4, None, (4.75, 3.25))
    )
    assert (
        compute_relative_error(tuned[:, :32], (initial if code == "uniform" else later)[:, :32])
        < 1e-3
    )
    assert compute_relative_error(later[:, :32], initial[:, :32]) > 0.02
    assert torch.equal(tuned[:, 32:], later[:, 32:])
    cache = ReadKVCache(model, 4)
    run_chunks(model, cache, ids, [31, 1])
    assert cache.bits_read == 8.25
    run_model(model, ids[:, :1], cache)
    assert cache.bits_read == 4.25


def test_code_and_budget_reach_every_layer():
    model, ids = get_model_pair()[0], generate_prompt(16)
    paper = calibrate(model, generate_prompt(64), "paper")
    assert [ReadKVCache(model).code, ReadKVCache(model, profile=paper).code] == ["uniform", "lloyd"]
    cache = ReadKVCache(model, prefill="compressed", code="lloyd", budget="head")
    model(ids, cache=cache)
    for layer in cache.layers:
        options = layer.store.cache._describe_plans()[-1]["options"]
        assert (layer.store.cache.code, options["budget"]) == ("lloyd", BUDGETS["head"])
    with pytest.raises(ValueError, match="profile: expected one with token scales"):
        ReadKVCache(model, profile=paper, code="uniform")
    with pytest.raises(ValueError, match='code="lloyd" takes rates from 1'):
        ReadKVCache(model, 1.5, reader="restricted")


def test_later_chunks_are_read_in_full_on_request():
    (model, stock), ids = get_model_pair(), generate_prompt(45)
    actual = run_chunks(model, ReadKVCache(model, 2, prefill="full"), ids, [32, 12, 1])
    expected = stock(ids).logits
    assert compute_relative_error(actual[:, 32:44], expected[:, 32:44]) < 0.03
    assert compute_relative_error(actual[:, 44], expected[:, 44]) > 0.1


def test_sizes_count_scales_and_dense_layers():
    model, ids = get_model_pair()[0], generate_prompt(512)
    scalars = 512 * KV_HEADS * DIM * 2
    for dense_layers, stored, read in [([], 8.25, 2.25), ([1], 20.125, 17.125)]:
        cache = ReadKVCache(model, 2, dense_layers=dense_layers)
        assert (cache.nbytes, cache.bits_read) == (0, 0)
        model(ids, cache=cache)
        assert (cache.nbytes * 8 / (2 * scalars), cache.bits_read) == (stored, read)
    assert all(layer.keys is None for layer in cache.layers)


def test_sequence_takes_no_more_memory_than_bfloat16():
    """129 to 131 tokens have started a second page, and take up to 2.4% more."""
    model, ids = get_model_pair()[0], generate_prompt(260)
    cache, ratios = ReadKVCache(model), {}
    run_model(model, ids, cache)
    for length in range(260, 127, -1):
        ratios[length] = cache.nbytes / (2 * length * KV_HEADS * DIM * 2 * 2)
        cache.crop(-1)
    assert [length for length, ratio in ratios.items() if ratio > 1] == [131, 130, 129]
    assert ratios[128] < 0.52 < max(ratios.values()) < 1.024


def test_sliding_layers_free_their_pages():
    model, ids = get_model_pair("mistral")[0], generate_prompt(1601)
    cache = ReadKVCache(model)
    model(ids[:, :1], cache=cache)
    first_page = cache.nbytes
    for chunk in ids[:, 1:].split(400, dim=1):
        model(chunk, cache=cache)
    assert (cache.nbytes, cache.get_seq_length()) == (first_page, 1601)
    assert cache.layers[0].store.lengths == [WINDOW - 1]


def test_bfloat16_and_inference_mode():
    model, ids = create_model("gpt_oss").bfloat16(), generate_prompt(sum(STEPS))
    expected = get_model_pair("gpt_oss")[1](ids).logits
    with torch.inference_mode():
        cache = ReadKVCache(model, 8, dense_layers=[0])
        assert compute_relative_error(run_chunks(model, cache, ids, STEPS).float(), expected) < 0.1
    assert 8.25 < cache.bits_read < 16


@pytest.mark.gpu
def test_model_on_a_gpu_agrees_with_the_cpu():
    model, ids = get_model_pair("gpt_oss")[0], generate_prompt(sum(STEPS), batch=2)
    mask = torch.ones_like(ids)
    mask[0, :3] = 0
    expected = run_chunks(model, create_exact_cache(model), ids, STEPS, mask)
    model = copy.deepcopy(model).cuda()
    actual = run_chunks(model, ReadKVCache(model, 8), ids.cuda(), STEPS, mask.cuda())
    assert compute_relative_error(actual.cpu(), expected) < 0.03


def test_custom_store_is_used():
    class NoValues(DenseStore):
        def append(self, keys, values, counts):
            super().append(keys, values * 0, counts)

    model, ids, stock = get_model_pair()[0], generate_prompt(9), create_model(attention="eager")
    for layer in stock.model.layers:
        layer.self_attn.v_proj.weight.zero_()
    cache = StoreCache(model, lambda layer, k, v: NoValues(k, v), prefill="compressed")
    assert compute_relative_error(model(ids, cache=cache).logits, stock(ids).logits) < 1e-5


def test_compiled_model_is_one_graph_for_all_steps_and_caches():
    model, ids = get_model_pair("gemma2")[0], generate_prompt(18, batch=2)
    mask = torch.ones_like(ids)
    mask[0, :3] = 0
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    compiled, chunks = torch.compile(model, backend=backend, fullgraph=True), [10] + [1] * 8
    expected = run_chunks(model, ReadKVCache(model), ids, chunks, mask)
    for _ in range(2):
        assert (
            compute_relative_error(
                run_chunks(compiled, ReadKVCache(compiled), ids, chunks, mask), expected
            )
            < 1e-5
        )
    cache = ReadKVCache(compiled)
    cache.read_bits = 2
    expected = run_chunks(model, ReadKVCache(model, 2), ids, chunks, mask)
    assert compute_relative_error(run_chunks(compiled, cache, ids, chunks, mask), expected) < 1e-5
    assert len(graphs) == 2, "one for the prompt, and one for the steps"
    assert graphs[1].code.count("torch.ops.readkv.attend_in_layer") == 2


def test_mismatched_attention_and_cache_are_rejected():
    model, ids = create_model(), generate_prompt(5)
    for options in ({}, {"use_cache": False}):
        with pytest.raises(ValueError, match="needs its cache"):
            generate(model, None, ids, **options)
    cache = ReadKVCache(model)
    model.set_attn_implementation("sdpa")
    for call in (lambda: ReadKVCache(model), lambda: model(ids, cache=cache)):
        with pytest.raises(ValueError, match='needs attn_implementation="readkv"'):
            call()


def test_rejected_call_leaves_the_cache_unchanged():
    model, ids = get_model_pair("gemma2")[0], generate_prompt(21)
    cache = ReadKVCache(model)
    model(ids[:, :20], cache=cache)
    expected = model(ids[:, 20:], cache=copy.deepcopy(cache)).logits
    hidden = torch.ones_like(ids)
    hidden[0, 3] = 0
    for message, inputs in {
        "4-D masks": {"attention_mask": torch.ones(1, 1, 1, 21, dtype=torch.bool)},
        r"expected shape \[1, 21\]": {"attention_mask": torch.ones(1, 1)},
        "cannot be hidden later": {"attention_mask": hidden},
        "output_attentions": {"output_attentions": True},
        "bidirectional": {"is_causal": False},
        "expected a batch of 1": {"input_ids": generate_prompt(1, batch=2)},
    }.items():
        with pytest.raises(ValueError, match=message):
            model(**{"input_ids": ids[:, 20:]} | inputs, cache=cache)
    for count, message in [(-2, "sliding layer has freed"), (3, "from -20 to 0"), (-21, "-20")]:
        with pytest.raises(ValueError, match=message):
            cache.crop(count)
    assert torch.equal(model(ids[:, 20:], cache=cache).logits, expected)


def test_training_is_rejected():
    model = create_model(attention_dropout=0.1).requires_grad_()
    loss = model(generate_prompt(5), labels=generate_prompt(5), cache=ReadKVCache(model)).loss
    with pytest.raises(RuntimeError, match="no gradient"):
        loss.backward()
    with pytest.raises(ValueError, match="dropout"):
        model.train()(generate_prompt(5), cache=ReadKVCache(model))


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [
        ("diffllama", {}, "outside the attention function"),
        ("llama", {"attention_chunk_size": 4}, "chunked_attention"),
        ("llama", {"sliding_window": 4}, "a window of 4"),
        ("llama", {"add_cross_attention": True}, "cross-attention"),
    ],
)
def test_unsupported_models_are_rejected(family, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ReadKVCache(create_model(family, **settings))


@pytest.mark.parametrize(
    "options",
    [
        {"read_bits": 9},
        {"read_bits": 4, "tolerance": 0.01},
        {"tolerance": -1},
        {"tolerance": "0.01"},
        {"stored_bits": 0},
        {"stored_bits": "small"},
        {"code": "lloyd", "stored_bits": "compact"},
        {"reader": "fast"},
        {"budget": "row"},
        {"code": "gray"},
        {"stored_bits": 7, "code": "uniform"},
        {"prefill": True},
        {"dense_layers": [2]},
        {"dense_layers": 1},
        {"profile": 3},
        {"model": transformers.LlamaConfig()},
    ],
    ids=lambda options: next(iter(options)),
)
def test_invalid_options_are_named(options):
    with pytest.raises((ValueError, TypeError), match=f"{next(iter(options))}: expected"):
        ReadKVCache(**{"model": get_model_pair()[0]} | options)
