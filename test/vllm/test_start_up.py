"""Choosing the backend, its profile and its options."""

import copy
import dataclasses
import itertools
import json
import logging
import re
import shutil
import unittest.mock

import psutil
import pytest
import safetensors.torch
import torch
import transformers
from vllm.platforms import current_platform
from vllm.v1.attention.backends.registry import AttentionBackendEnum

import readkv
from readkv.vllm import _configure
from readkv.vllm._block_sizes import check_block_memory
from readkv.vllm._rank import Rank
from served import (
    FULL_READ_ERROR,
    assert_rejected,
    generate_completions,
    get_backends,
    measure_error,
    measure_transformers_error,
)


def test_installing_readkv_changes_no_other_engine(small):
    with small("llama").start_stock() as llm:
        assert get_backends(llm) == ["vllm", "vllm"]
    assert "READKV" in AttentionBackendEnum.__members__
    assert not AttentionBackendEnum.CUSTOM.is_overridden()


@pytest.mark.parametrize("settings", [{}, {"stored_bits": "compact"}], ids=["default", "compact"])
def test_without_a_profile_start_up_fits_the_default_one_once(small, settings):
    served = small("llama")
    options = {"additional_config": {"readkv": settings}} if settings else {}
    with served.start_stock(attention_backend="READKV", **options) as llm:
        assert get_backends(llm) == ["readkv", "readkv"]
        assert Rank.latest.settings.policy.tolerance == 0.01
        assert Rank.latest.profile.stored_bits == ((5.25, 4) if settings else (8, 8))
        completions, path = (
            generate_completions(llm, served.create_prompts(100, 300)),
            Rank.latest.profile_path,
        )
    expected = measure_transformers_error(served, completions, **settings, profile=path)
    assert measure_error(served, completions) == pytest.approx(expected, rel=0.15)
    modified = path.stat().st_mtime_ns
    with served.start_stock(attention_backend="READKV", **options):
        assert Rank.latest.profile_path.stat().st_mtime_ns == modified


def test_an_engine_sizes_its_cache_from_the_free_memory(small, request):
    served = small("llama")
    options = {"kv_cache_memory_bytes": None, "max_num_seqs": 256, "max_num_batched_tokens": 256}
    if current_platform.is_cpu():  # Where the default would take most of the machine's memory.
        options["gpu_memory_utilization"] = 3 * 2**30 / psutil.virtual_memory().total
    with served.start_readkv(**options) as llm:
        is_v2 = llm.llm_engine.vllm_config.use_v2_model_runner
        assert is_v2 == (request.config.getoption("--runner-v2") or current_platform.is_cuda())
        completions = generate_completions(llm, served.create_prompts(3, 505, 130), 8)
    assert measure_error(served, completions) < 1.3 * measure_transformers_error(
        served, completions, prefill="compressed"
    )


def test_engine_is_configured_once_for_all_layers(small, monkeypatch):
    spy = unittest.mock.Mock(wraps=_configure._apply_settings)
    monkeypatch.setattr(_configure, "_apply_settings", spy)
    for engine_count in (1, 2):
        with small("llama").start_readkv():
            assert spy.call_count == engine_count


def test_log_gives_the_mean_bits_read(small, monkeypatch, caplog):
    monkeypatch.setenv("VLLM_LOG_STATS_INTERVAL", "0.001")
    monkeypatch.setattr(logging.getLogger("vllm.readkv"), "handlers", [caplog.handler])
    served = small("llama")
    with served.start_readkv({"read_bits": [4, 2]}) as llm:
        generate_completions(llm, served.create_prompts(600, 300), 6)
    reports = re.findall(r"mean bits read: (\S+) \(keys (\S+), values (\S+)\)", caplog.text)
    assert list(map(float, reports[-1])) == pytest.approx([3, 4, 2], abs=0.2)


def test_checkpoint_with_an_fp8_cache_and_lm_head_is_served(small, tmp_path):
    original = small("llama")
    shutil.copytree(original.name, tmp_path, dirs_exist_ok=True)
    scheme = {"num_bits": 8, "type": "float", "strategy": "tensor", "symmetric": True}
    quantization = {"quant_method": "compressed-tensors", "kv_cache_scheme": scheme}
    config = json.loads((tmp_path / "config.json").read_text())
    config["quantization_config"] = quantization | {"config_groups": {}, "format": "dense"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    weights = safetensors.torch.load_file(f"{original.name}/model.safetensors")
    weights["lm_head.weight"] = weights["lm_head.weight"].to(torch.float8_e4m3fn)
    for layer, name in itertools.product(range(2), "kv"):
        weights[f"model.layers.{layer}.self_attn.{name}_scale"] = torch.tensor([0.02])
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    model = copy.deepcopy(original.model)
    model.lm_head.weight.copy_(weights["lm_head.weight"])
    served = dataclasses.replace(original, name=str(tmp_path), model=model)
    with served.start_readkv({"read_bits": 8, "dense_layers": [0]}) as llm:
        assert get_backends(llm) == ["vllm", "readkv"]
        assert (
            measure_error(served, generate_completions(llm, served.create_prompts(300, 5)))
            < FULL_READ_ERROR
        )


def test_too_little_memory_for_graph_profiling_names_the_flag():
    block_bytes = 80 * 8 * 128 * 260  # A 70B model's.
    check_block_memory(512, block_bytes, 11 * 2**30)
    with pytest.raises(ValueError, match=r"10\.2 GiB .* 8\.0 GiB are free.* --max-num-seqs 201"):
        check_block_memory(512, block_bytes, 8 * 2**30)


def test_sensitive_layers_stay_dense(small, tmp_path):
    served = small("llama")
    fitted = readkv.ModelProfile.load(served.profile)
    readkv.ModelProfile(fitted.layers, fitted.model, logit_noise=[0, 3]).save(tmp_path / "noisy")
    settings = {"profile": str(tmp_path / "noisy"), "read_bits": [4, 8]}
    for change, expected in [
        ({}, ["readkv", "vllm"]),
        ({"read_bits": 8}, ["readkv", "readkv"]),
        ({"dense_layers": [-2]}, ["vllm", "readkv"]),
        ({"dense_layers": [0, 1]}, ["vllm", "vllm"]),
    ]:
        with served.start_readkv(settings | change) as llm:
            assert get_backends(llm) == expected
            # vLLM caches compiled models by this, and the profile's file may change.
            used = llm.llm_engine.vllm_config.additional_config["readkv"]["dense_layers"]
            assert used == [n for n, backend in enumerate(expected) if backend == "vllm"]
            assert (
                measure_error(served, generate_completions(llm, served.create_prompts(5, 600)))
                < 0.07
            )


@pytest.mark.parametrize(
    ("other", "reason"), [({"seed": 1}, "weights"), ({"num_hidden_layers": 4}, "architectures")]
)
def test_profile_of_another_model_is_rejected(small, other, reason):
    settings = {"profile": str(small("llama", **other).profile)}
    assert_rejected(small("llama").start_readkv(settings), f"their {reason} differ")


@pytest.mark.parametrize(
    ("settings", "kind", "message"),
    [
        ({"readbits": 4}, ValueError, "'read_bits' or .* got 'readbits'"),
        ({"read_bits": 6, "stored_bits": 4}, ValueError, "read_bits: .* from 0 to 4, got 6"),
        ({"stored_bits": "8"}, ValueError, "stored_bits: expected an integer, a pair or 'compact'"),
        ({"stored_bits": "compact", "code": "lloyd"}, ValueError, 'code: expected "uniform"'),
        ({"tolerance": 0.01, "read_bits": 4}, ValueError, "read_bits: expected None with a"),
        ({"tolerance": 0.01, "budget": "head"}, ValueError, "budget: expected 'split' with a"),
        ({"tolerance": "0.01"}, TypeError, "tolerance: expected a number"),
        ({"dense_layers": [2]}, ValueError, "dense_layers: .* from -2 to 1, got 2"),
        ({"prefill": "dense"}, ValueError, "prefill: expected 'full' or 'compressed'"),
        ({"code": "uniform", "stored_bits": 5}, ValueError, "stored_bits: expected even"),
        ({"budget": "pooled"}, ValueError, "budget: expected 'split' or 'head'"),
        ({"profile": 1}, TypeError, "profile: expected a path"),
        ({"profile": "missing.safetensors"}, FileNotFoundError, "missing.safetensors"),
    ],
)
def test_invalid_settings_are_rejected(small, settings, kind, message):
    assert_rejected(small("llama").start_readkv(settings), message, kind)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"block_size": 64}, "block.size"), ({"kv_cache_dtype": "fp8"}, "kv.cache.dtype")],
)
def test_unsupported_options_are_rejected(small, options, message):
    assert_rejected(small("llama").start_readkv(dtype="bfloat16", **options), message)


if current_platform.is_cpu():  # Which would take its own backend in these cases.

    def test_settings_without_the_backend_are_rejected(small):
        engine = small("llama").start_readkv(attention_backend="CUSTOM")
        assert_rejected(engine, "needs --attention-backend READKV")

    def test_latent_attention_is_rejected(small, tmp_path):
        transformers.DeepseekV2Config(
            architectures=["DeepseekV2ForCausalLM"],
            **{"vocab_size": 300, "hidden_size": 64, "intermediate_size": 64},
            **{"num_hidden_layers": 1, "first_k_dense_replace": 1, "num_attention_heads": 2},
            **{"q_lora_rank": 32, "num_experts_per_tok": 2},
        ).save_pretrained(tmp_path)
        served = dataclasses.replace(small("llama"), name=str(tmp_path))
        assert_rejected(
            served.start_readkv(load_format="dummy", dtype="bfloat16"), "latent attention"
        )
