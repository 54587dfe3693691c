"""Unsupported options and incompatible files terminate the program with a message."""

import dataclasses
import subprocess

import pytest
from programs import (
    PLUGIN_DIRECTORY,
    create_environment,
    get_error_message,
    run_program,
    search_log,
)

import readkv

OPTIONS = ("-c", 256, "-n", 2, "-no-cnv", "-p", "Once upon a time")


def get_error(environment, *args):
    return get_error_message(environment, *OPTIONS, *args)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--flash-attn", "off"], "needs flash attention"),
        (["-ctk", "q8_0"], "expected f16, got q8_0"),
        (["--rope-freq-scale", 0.5], "fitted for RoPE"),
        (["--context-shift", "--ignore-eos", "-n", 20, "-p", "a " * 245], "K-shift"),
    ],
)
def test_unsupported_options(profile, args, message):
    assert message in get_error(create_environment(profile), *args)


def test_invalid_environment(profile, tmp_path):
    assert "READKV_PROFILE is not set" in get_error(create_environment(None))
    assert "absent" in get_error(create_environment(tmp_path / "absent"))
    assert "got '0'" in get_error(create_environment(profile, READKV_TOLERANCE="0"))


def test_profile_of_another_model(profile, tmp_path):
    fitted, path = readkv.ModelProfile.load(profile), tmp_path / "profile"
    for changes, message in [
        ({"architecture": "llama"}, "expected a profile from readkv-gguf-calibrate"),
        ({"signature": tuple(2 * x for x in fitted.model.signature)}, "weights of layer 0 differ"),
    ]:
        readkv.ModelProfile(fitted.layers, dataclasses.replace(fitted.model, **changes)).save(path)
        assert message in get_error(create_environment(path))


@pytest.mark.parametrize("is_saved_by_plugin", [False, True])
def test_states_do_not_transfer_between_plugin_and_f16_cache(profile, is_saved_by_plugin, tmp_path):
    plugin = create_environment(profile)
    writer, reader = (plugin, {}) if is_saved_by_plugin else ({}, plugin)
    command = ("llama-completion", *OPTIONS, "--prompt-cache", tmp_path / "state")
    run_program(writer, *command)
    assert search_log("mismatched key type", reader, *command, expected_status=1)
    assert "loaded a session" in run_program(writer, *command).stderr


def test_state_saved_with_another_profile(get_profile, tmp_path):
    options = ("--prompt-cache", tmp_path / "state")
    run_program(create_environment(get_profile("compact")), "llama-completion", *OPTIONS, *options)
    message = get_error(create_environment(get_profile("default")), *options)
    assert "saved with a different READKV_PROFILE" in message


def test_calibrating_an_invalid_model(tmp_path):
    (tmp_path / "model").write_text("not a GGUF file")
    command = [PLUGIN_DIRECTORY / "readkv-gguf-calibrate", tmp_path / "model", "-o", tmp_path / "p"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "cannot load the GGUF model" in result.stderr
    assert not (tmp_path / "p").exists()
