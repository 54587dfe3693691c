"""Speculative decoding by drafters that have attention layers of their own."""

import dataclasses
import json
import shutil

import safetensors.torch
import torch

import language_models
from served import (
    FULL_READ_ERROR,
    QWEN3_NEXT,
    assert_rejected,
    assert_similar,
    generate_completions,
    get_backends,
    get_cache_config,
    get_counter,
    measure_error,
)

RATE = {"read_bits": 4}


def assert_drafts_do_not_change_output(served, drafter, draft_layer_count):
    """Returns the fraction of drafts accepted."""
    prompts = served.create_prompts(1000, 505, 126, 3)
    options = {"max_num_batched_tokens": 2048, "enable_prefix_caching": False}
    with served.start_readkv(RATE, **options) as llm:
        expected = generate_completions(llm, prompts, 24)
    drafter |= {"num_speculative_tokens": 3}
    with served.start_readkv(RATE, **options, speculative_config=drafter) as llm:
        assert get_backends(llm) == ["readkv"] * 2 + ["vllm"] * draft_layer_count
        assert len(get_cache_config(llm).kv_cache_groups) == 1
        assert_similar(generate_completions(llm, prompts, 24), expected)
        accepted = get_counter(llm, "spec_decode_num_accepted_tokens")
        return accepted / get_counter(llm, "spec_decode_num_draft_tokens")


def test_draft_model(small):
    # The model drafts for itself from a dense cache, so 4 bits make it reject some drafts.
    served = small("llama")
    drafter = {"method": "draft_model", "model": served.name}
    assert 0.2 < assert_drafts_do_not_change_output(served, drafter, 2) < 1


def test_eagle_draft_model(small, tmp_path):
    head = language_models.create_model(seed=1, num_hidden_layers=1).model
    weights = {name: x for name, x in head.state_dict().items() if name.startswith("layers")}
    del weights["layers.0.input_layernorm.weight"]
    weights["fc.weight"] = torch.eye(64, 128)
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    head.config.architectures = ["LlamaForCausalLM"]
    head.config.save_pretrained(tmp_path)
    drafter = {"method": "eagle", "model": str(tmp_path)}
    assert assert_drafts_do_not_change_output(small("llama"), drafter, 1) < 0.5


def test_mtp_draft_model_of_a_hybrid_model(small, tmp_path):
    original = small("qwen3_next", **QWEN3_NEXT)
    shutil.copytree(original.name, tmp_path, dirs_exist_ok=True)
    weights = safetensors.torch.load_file(f"{original.name}/model.safetensors")
    for name in [name for name in weights if name.startswith("model.layers.3.")]:
        weights[name.replace("model.layers.3.", "mtp.layers.0.")] = weights[name].clone()
    for name in ("norm", "pre_fc_norm_hidden", "pre_fc_norm_embedding"):
        weights[f"mtp.{name}.weight"] = torch.zeros(64)
    weights["mtp.fc.weight"] = torch.eye(64, 128)
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    served = dataclasses.replace(original, name=str(tmp_path))
    options = {
        "dtype": "bfloat16",
        "enable_prefix_caching": False,  # With a drafter, vLLM needs Triton for it.
        "speculative_config": {"method": "mtp", "num_speculative_tokens": 2},
    }
    prompts = served.create_prompts(505, 126, 3)
    with served.start_stock(**options) as llm:
        stock_error = measure_error(served, generate_completions(llm, prompts))
        group_count = len(get_cache_config(llm).kv_cache_groups)
    with served.start_readkv(**options) as llm:
        assert get_backends(llm) == ["readkv"] * 3
        assert len(get_cache_config(llm).kv_cache_groups) == group_count
        assert (
            measure_error(served, generate_completions(llm, prompts))
            < stock_error + FULL_READ_ERROR
        )
        accepted = get_counter(llm, "spec_decode_num_accepted_tokens")
        assert accepted < get_counter(llm, "spec_decode_num_draft_tokens")


def test_untested_drafter_is_rejected(small, tmp_path):
    config = {"model_type": "medusa", "architectures": ["MedusaModel"], "num_heads": 2}
    (tmp_path / "config.json").write_text(json.dumps(config | {"hidden_size": 64}))
    drafter = {"method": "medusa", "model": str(tmp_path), "num_speculative_tokens": 2}
    assert_rejected(small("llama").start_readkv(speculative_config=drafter), "decoding by medusa")
