"""llama-completion, llama-cli, llama-bench and llama-perplexity on a real model."""

import json

import pytest
from programs import (
    KlMeter,
    create_environment,
    create_passkey_prompt,
    get_kv_buffer_mib,
    run_program,
)

import readkv

PERPLEXITY_OPTIONS = ("-c", 256, "--chunks", 2, "-b", 512)


@pytest.fixture(scope="module")
def measure_kl(tmp_path_factory):
    """The mean KL divergence from llama.cpp's f16 cache, over two sequences in one batch."""
    return KlMeter(tmp_path_factory.mktemp("perplexity"), *PERPLEXITY_OPTIONS).measure_kl


@pytest.fixture(scope="module")
def q4_kl(measure_kl):
    return measure_kl({}, "-ctk", "q4_0", "-ctv", "q4_0")


@pytest.mark.parametrize("layout", ["--kv-unified", "--no-kv-unified"])
@pytest.mark.parametrize("ubatch_size", [16, 256], ids=["tolerance", "dequantized"])
def test_kl_is_under_a_tenth_of_q4_0(profile, measure_kl, q4_kl, ubatch_size, layout):
    assert 0 < measure_kl(create_environment(profile), "-ub", ubatch_size, layout) < q4_kl / 10


def test_compact_kl_is_under_half_of_q4_0(get_profile, measure_kl, q4_kl):
    assert 0 < measure_kl(create_environment(get_profile("compact")), "-ub", 16) < q4_kl / 2


def test_a_large_tolerance_increases_kl(profile, measure_kl, q4_kl):
    assert measure_kl(create_environment(profile, READKV_TOLERANCE="1"), "-ub", 16) > q4_kl / 10


def run_passkey_completion(environment):
    """Checks the answer, and returns the size of the KV buffer in MiB."""
    options = ("-c", 1024, "-n", 8, "--temp", 0, "-no-cnv", "--no-display-prompt", "-v")
    prompt = create_passkey_prompt(48213, filler_count=30)
    result = run_program(environment, "llama-completion", *options, "-p", prompt)
    assert "48213" in result.stdout
    return get_kv_buffer_mib(result)


@pytest.fixture(scope="module")
def f16_size():
    return run_passkey_completion({})


@pytest.mark.parametrize(("storage", "max_ratio"), [("default", 0.52), ("compact", 0.33)])
def test_completion_uses_less_memory(get_profile, f16_size, storage, max_ratio):
    assert run_passkey_completion(create_environment(get_profile(storage))) < max_ratio * f16_size


def test_sensitive_layers_stay_f16(profile, f16_size, tmp_path):
    fitted = readkv.ModelProfile.load(profile)
    noise = [100.0 * (index % 2) for index in range(len(fitted.layers))]
    readkv.ModelProfile(fitted.layers, fitted.model, logit_noise=noise).save(tmp_path / "profile")
    size = run_passkey_completion(create_environment(tmp_path / "profile"))
    assert size == pytest.approx(0.76 * f16_size, rel=0.02)


def test_cli_answers_a_question(profile):
    options = ("-c", 512, "-n", 16, "--temp", 0, "--single-turn")
    prompt = "What is the capital of France?"
    result = run_program(create_environment(profile), "llama-cli", *options, "-p", prompt)
    assert "Paris" in result.stdout


def test_bench_runs_at_a_depth(profile):
    options = ("-p", 64, "-n", 4, "-d", 256, "-r", 2, "-o", "json")
    results = json.loads(run_program(create_environment(profile), "llama-bench", *options).stdout)
    assert [(run["backends"], run["avg_ts"] > 0) for run in results] == [("ReadKV", True)] * 2
