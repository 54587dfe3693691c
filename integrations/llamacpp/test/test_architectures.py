"""Windows, soft caps, sinks, biases, Q/K norms, shared and recurrent layers, on random models."""

import subprocess

import pytest
from programs import (
    KlMeter,
    calibrate_model,
    create_environment,
    get_error_message,
    get_kv_buffer_mib,
    run_program,
)
from random_models import write_random_model

COMPLETION_OPTIONS = ("-c", 1024, "-n", 2, "-no-cnv", "-p", "Once upon a time")


def create_model_and_profile(directory, architecture):
    model, profile = directory / "model.gguf", directory / "profile"
    write_random_model(model, architecture)
    calibrate_model(model, profile)
    return model, profile


def create_meter_and_max_kl(directory, model):
    # The context is long enough that a sliding-window cache reuses its cells.
    meter = KlMeter(directory, "-c", 1024, "--chunks", 2, "-b", 2048, model=model)
    return meter, meter.measure_kl({}, "-ctk", "q4_0", "-ctv", "q4_0") / 5


@pytest.mark.parametrize(
    "architecture", ["gemma2", "gemma3", "gemma4", "gpt-oss", "lfm2", "qwen2", "qwen3"]
)
def test_logits_match_the_f16_cache(architecture, tmp_path):
    model, profile = create_model_and_profile(tmp_path, architecture)
    environment = create_environment(profile)
    plugin_mib, f16_mib = (
        get_kv_buffer_mib(
            run_program(variables, "llama-completion", *COMPLETION_OPTIONS, "-v", model=model)
        )
        for variables in (environment, {})
    )
    assert plugin_mib < 0.55 * f16_mib, "expected every layer to be compressed"

    meter, max_kl = create_meter_and_max_kl(tmp_path, model)
    for ubatch_size in (16, 128):
        for layout in ("--kv-unified", "--no-kv-unified"):
            assert meter.measure_kl(environment, "-ub", ubatch_size, layout) < max_kl


@pytest.mark.parametrize(
    "override",
    ["attention.sliding_window=int:41", "attn_logit_softcapping=float:50"],
)
def test_a_wrong_window_or_soft_cap_exceeds_max_kl(override, tmp_path):
    model = tmp_path / "model.gguf"
    write_random_model(model, "gemma2")
    meter, max_kl = create_meter_and_max_kl(tmp_path, model)
    assert meter.measure_kl({}, "--override-kv", f"gemma2.{override}") > 2 * max_kl


def test_a_model_without_flash_attention_is_rejected(tmp_path, capfd):
    with pytest.raises(subprocess.CalledProcessError):
        create_model_and_profile(tmp_path, "grok")
    assert "ReadKV: layer 0 does not use flash attention" in capfd.readouterr().err


def test_alibi_is_rejected(tmp_path):
    model, profile = create_model_and_profile(tmp_path, "refact")
    message = get_error_message(create_environment(profile), *COMPLETION_OPTIONS, model=model)
    assert "ALiBi" in message
