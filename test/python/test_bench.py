"""`readkv bench`. Nothing here depends on how long a call takes."""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import contract
import readkv
from contract import DIM, KV_HEADS, Q_HEADS
from readkv._model_profile.model_profile import ModelIdentity, ModelProfile
from readkv._tools.bench import cases, reference, results, tune
from readkv._tools.bench.capture import Capture
from readkv._tools.cli import main

SHAPE = f"--tokens 300 --q-heads {Q_HEADS} --kv-heads {KV_HEADS} --head-dim {DIM}".split()
BRIEF = ["--rounds", "2", "--round-ms", "1", "--rotate-mib", "1"]
CASE = cases.Case(300, 2, Q_HEADS, KV_HEADS, DIM)
READKV_NAMES = ["ReadKV (4,4)", "ReadKV (3,1)", "ReadKV (2.5,0.5)"]


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """Runs the command briefly, and gives the results of its JSON."""
    monkeypatch.setenv("KMP_BLOCKTIME", "0")  # The command would leave its own value behind.

    def run(*arguments, status=0):
        path = tmp_path / "bench.json"
        assert main(["bench", *BRIEF, "--json", str(path), *map(str, arguments)]) == status
        return json.loads(path.read_text())["results"] if path.exists() else None

    return run


@pytest.fixture
def no_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)


def get_best_forms(result):
    return {each["name"]: each for each in result["contenders"] if each["best_form"]}


def write_program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def test_run_times_each_case_and_names_the_absent_baselines(bench, no_torch, capsys):
    records = bench(*SHAPE, "--batch", 1, 3)
    assert [result["case"]["batch"] for result in records] == [1, 3]
    for result in records:
        half, quarter, lowest, stream = result["contenders"]
        assert [each["name"] for each in result["contenders"]] == [*READKV_NAMES, "stream, 16 bits"]
        assert 0.05 < half["error"] < quarter["error"] < lowest["error"] < 0.8
        vectors = 2 * result["case"]["batch"] * KV_HEADS * 300
        assert half["bytes_moved"] == vectors * (DIM // 2 + 2)
        assert stream["bytes_moved"] == vectors * DIM * 2
        for candidate in result["contenders"]:
            assert len(candidate["rounds"]) == 2
            assert candidate["copies"] * candidate["bytes_moved"] >= 2**20
        assert (result["best_peer"], set(result["absent"])) == (None, {"ggml", "PyTorch"})
    assert capsys.readouterr().out.count("PyTorch is absent") == 2


def test_code_budget_and_query_tokens_reach_attend(bench, no_torch, monkeypatch, tmp_path, capsys):
    attend, calls = readkv.Cache.attend, set()

    def record_attend(cache, q, rates, **options):
        calls.add((cache.code, options["budget"], q.shape[2]))
        return attend(cache, q, rates, **options)

    monkeypatch.setattr(readkv.Cache, "attend", record_attend)
    options = ["--code", "lloyd", "--budget", "pooled", "--query-tokens", 4, "--rates", "3,1"]
    probe = write_program(tmp_path / "probe", "echo 1 ms")
    (result,) = bench(*SHAPE, *options, "--baselines", "--probe", probe)
    assert calls == {("lloyd", "pooled", 4)}
    assert list(get_best_forms(result)) == ["ReadKV (3,1)"]
    assert result["absent"] == {"probe": "expected 1 query token, got 4"}
    assert "Code: lloyd. Budget: pooled." in capsys.readouterr().out


def test_probe_receives_the_token_count_and_the_rates(bench, no_torch, tmp_path):
    probe = write_program(tmp_path / "probe", 'echo "took $1.$2$3 ms, or 1 ms"')
    (result,) = bench(*SHAPE, "--rates", "5,2", "--probe", probe)
    assert get_best_forms(result)["probe (5,2)"]["seconds"] == pytest.approx(0.30052)
    assert result["best_peer"] is None


def test_failed_probe_ends_the_run_and_keeps_earlier_cases(bench, no_torch, tmp_path, capsys):
    probe = write_program(tmp_path / "probe", "[ $1 = 300 ] && echo 1 ms || echo no AVX-512")
    (result,) = bench(*SHAPE, "--tokens", 300, 200, "--rates", "4,4", "--probe", probe, status=1)
    assert result["case"]["tokens"] == 300
    assert "gave no time (status 0): no AVX-512" in capsys.readouterr().err


def test_captured_activations_are_used_with_their_calibration(bench, no_torch, rng, tmp_path):
    k, v = contract.generate_tokens(rng, 300)
    tensors = {"keys": k + 10, "values": v, "queries": contract.generate_queries(rng)}
    calibration = {"calibration_keys": k - 10, "calibration_values": v}
    errors = []
    for content in (tensors, tensors | calibration):
        safetensors.numpy.save_file(content, path := tmp_path / "layer.safetensors")
        (result,) = bench("--activations", path, "--batch", 2)
        assert cases.Case(**result["case"]) == CASE
        errors.append(result["contenders"][0]["error"])
    assert errors[0] < errors[1] / 2, "the calibration's wrong offset must reach the cache"


@pytest.fixture
def capture(rng):
    """Two layers of one KV head, with opposite key offsets that their own profiles remove."""
    k, v = (x.swapaxes(0, 1) for x in contract.generate_tokens(rng, 300))
    k = k + np.float32([10, -10])[:, None, None, None]
    q = contract.generate_queries(rng, count=12).reshape(KV_HEADS, -1, 12, DIM)
    tensors = {"keys": k, "values": v, "queries": q}
    return Capture(tensors, [3, 7], [readkv.Profile.fit(k[[i]], v[[i]]) for i in range(2)], "toy")


def test_capture_is_folded_tiled_and_read_to_tolerances(bench, capture, tmp_path, capsys):
    capture.save(path := tmp_path / "capture.safetensors")
    options = ["--dense-mib", 1, "--rates", "4,4", "--tolerance", 0.01, 0.1, "--baselines"]
    (result,) = bench("--activations", path, *options)
    case = cases.Case(**result["case"])
    assert (case.q_heads, case.kv_heads) == (Q_HEADS, KV_HEADS)
    assert (
        replace(case, batch=case.batch - 1).count_cache_bytes(16)
        < 2**20
        <= case.count_cache_bytes(16)
    )
    rate, fine, coarse = result["contenders"]
    assert (rate["bits_read"], fine["name"]) == (4 + 16 / DIM, "ReadKV tolerance 0.01")
    assert fine["rms_error"] < coarse["rms_error"] < rate["rms_error"] < 0.1
    assert coarse["bits_read"] < fine["bits_read"]
    assert fine["bits_read"] == pytest.approx(np.mean(fine["rates"]) + 16 / DIM, abs=1e-4)
    assert "layers 3, 7 of toy" in capsys.readouterr().out


def test_layer_and_profile_options_apply_to_a_capture(bench, capture, tmp_path):
    capture.save(source := tmp_path / "source.safetensors")
    replacement = readkv.Profile.rotation(1, DIM, seed=5)
    identity = ModelIdentity("toy", "toy", 8, ())
    ModelProfile([*capture.profiles[:1] * 7, replacement], identity).save(tmp_path / "profile")
    options = ["--layers", 7, 3, "--profile", tmp_path / "profile", "--rates", "--baselines"]
    (result,) = bench("--activations", source, *options, "--save-activations", tmp_path / "saved")
    assert list(get_best_forms(result)) == ["ReadKV tolerance 0.01"]
    saved = Capture.load(tmp_path / "saved")
    assert saved.layers == [7, 3]
    np.testing.assert_array_equal(saved.tensors["keys"], capture.tensors["keys"][::-1])
    np.testing.assert_array_equal(saved.profiles[0].key_basis, replacement.key_basis)


def test_shorter_case_keeps_the_sink_and_the_last_tokens_and_queries(capture):
    tiled = capture.create_inputs(replace(capture.case, tokens=100, batch=16, query_tokens=2))
    keys, queries = (np.concatenate(capture.tensors[name]) for name in ("keys", "queries"))
    np.testing.assert_array_equal(tiled.keys, keys[:, [0, *range(201, 300)]])
    np.testing.assert_allclose(tiled.queries[-1, -1], queries[:, -2:], rtol=2**-7)
    np.testing.assert_allclose(tiled.queries[-1, -2], queries[:, -3:-1], rtol=2**-7)


@pytest.mark.torch
def test_capture_reproduces_the_models_attention(bench, tmp_path, capsys):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    tokenizers = pytest.importorskip("tokenizers")
    from readkv.transformers import calibrate

    torch.manual_seed(0)
    sizes = {"hidden_size": Q_HEADS * DIM, "intermediate_size": 8, "num_hidden_layers": 3}
    heads = {"num_attention_heads": Q_HEADS, "num_key_value_heads": KV_HEADS}
    config = transformers.GraniteConfig(vocab_size=256, attention_multiplier=1.0, **sizes, **heads)
    model, ids = transformers.GraniteForCausalLM(config).eval(), torch.randint(256, (1, 150))
    model.save_pretrained(tmp_path)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(n): n for n in range(256)}, "0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(tmp_path)
    (tmp_path / "text").write_text(" ".join(map(str, ids[0].tolist())))
    calibrate(model, ids).save(tmp_path / "profile")
    options = ["--model", tmp_path, "--text", tmp_path / "text", "--profile", tmp_path / "profile"]

    assert bench(*options, "--tokens", 151, status=1) is None
    assert "expected at least 151 tokens, got 150" in capsys.readouterr().err
    assert bench(*options, "--tokens", 150, "--layers", 3, status=1) is None
    assert "expected one of [0, 1, 2]" in capsys.readouterr().err
    options += ["--tokens", 150, "--save-activations", tmp_path / "saved"]
    assert main(["explain", "--kernels", "attend", *map(str, options)]) == 0
    assert "tolerance  0.01" in capsys.readouterr().out

    outputs = []
    projection = model.model.layers[1].self_attn.o_proj
    projection.register_forward_pre_hook(lambda _, args: outputs.append(args[0][0, -1].numpy()))
    with torch.no_grad():
        model(ids)
    capture = Capture.load(tmp_path / "saved")
    assert (
        reference.compute_relative_error(outputs[0], capture.create_inputs(capture.case).exact[-1])
        < 0.02
    )


def test_calls_suite_reports_its_results(bench):
    (result,) = bench("calls", *SHAPE, "--rounds", 1)
    bulk, one_token, attend, *_ = result["contenders"]
    assert result["scalars_appended_per_second"] == 2 * KV_HEADS * 300 * DIM / bulk["seconds"]
    assert result["append_over_attend"] == one_token["seconds"] / attend["seconds"]
    assert result["payload_and_scale_bytes"] == KV_HEADS * 300 * (2 * DIM + 4)
    page_tokens = readkv.Cache(KV_HEADS, DIM).page_tokens
    assert result["cache_bytes"] == KV_HEADS * (300 + -300 % page_tokens) * (2 * DIM + 4)


def test_tuning_times_the_schedules_and_reports_the_best(bench, monkeypatch, capsys):
    monkeypatch.setattr(tune, "_CPU_FIELDS", {"split_tokens": (512, 2048), "lane_elements": (3,)})
    monkeypatch.setenv("READKV_TUNING", "key_run=32")
    (record,) = bench("tune", *SHAPE)
    names = [candidate["name"] for candidate in record["contenders"]]
    assert names == ["ReadKV (4,4)", "key_run=32,split_tokens=512", "key_run=32,split_tokens=2048"]
    assert "lane_elements must be" in record["absent"]["key_run=32,lane_elements=3"]
    assert os.environ["READKV_TUNING"] == "key_run=32"
    assert tune.format_advice(record) in capsys.readouterr().out

    for candidate, seconds in zip(record["contenders"], (3, 4, 2), strict=True):
        candidate["seconds"] = seconds
    assert "READKV_TUNING=key_run=32,split_tokens=2048, 1.50 times" in tune.format_advice(record)
    record["contenders"][2]["wrong"] = "it is wrong"
    assert tune.format_advice(record).startswith("No change")


@pytest.mark.parametrize("factor", [1.2, np.nan])
def test_wrong_result_fails_the_run(bench, no_torch, monkeypatch, capsys, factor):
    attend = readkv.Cache.attend

    def scale_output(cache, q, rates, budget, return_info=False):
        out, info = attend(cache, q, rates, budget=budget, return_info=True)
        return (out, info) if return_info else out * (factor if rates == (4, 4) else 1)

    monkeypatch.setattr(readkv.Cache, "attend", scale_output)
    (result,) = bench(*SHAPE, status=1)
    assert [each["name"] for each in result["contenders"] if each["wrong"]] == READKV_NAMES[:1]
    assert "ReadKV (4,4) is wrong" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--q-heads 7", "multiple of the 8 KV heads, got 7"),
        ("--rates 9,1", "from 0 to 8, got 9"),
        ("--tokens 3 --query-tokens 4", "from 1 to 3, got 4"),
        ("--code uniform --stored-bits 7", "expected even numbers"),
        ("--baselines xqa", "expected any of ggml, sdpa, stream for --device cpu, got xqa"),
        ("--baselines sdpa --ggml .", "expected ggml among them"),
        ("tune --baselines sdpa", "the suite tune takes no --baselines"),
        ("--ggml .", "expected libggml-cpu.so or libggml.so"),
        ("--probe absent", "expected a program"),
        ("--probe probe --batch 1 2", "--probe receives only the token count"),
        ("--activations probe", "probe: "),
        ("--activations keys.safetensors", "expected a tensor named 'values'"),
        ("--activations keys.safetensors --model name", "either --model or --activations"),
        ("--activations keys.safetensors --head-dim 32", "fix the shape"),
        ("--model name", "--model needs the package torch"),
        ("--text probe", "expected --model too"),
        ("--layers 1", "expected --model or --activations"),
        ("--dense-mib 1 --batch 2", "either --dense-mib or --batch"),
        ("--tolerance 0", "tolerance: expected a number"),
        ("--tolerance 0.01 --budget head", "expected 'split' with a tolerance"),
        ("--rates", "at least one of --rates or --tolerance"),
        ("calls --tolerance 0.01", "no --tolerance"),
        ("--plot absent/plot.png", "expected a file that can be written"),
        ("calls --ggml .", "the suite calls takes no"),
        ("--device cuda --ggml .", "run on the CPU"),
        ("--device cuda", "needs the package torch"),
    ],
)
def test_invalid_options_are_rejected(
    bench, no_torch, tmp_path, monkeypatch, capsys, arguments, message
):
    monkeypatch.chdir(tmp_path)
    write_program(tmp_path / "probe", "echo 1 ms")
    safetensors.numpy.save_file({"keys": np.ones((1, 1, 1, DIM))}, "keys.safetensors")
    assert bench(*arguments.split(), status=1) is None
    printed = capsys.readouterr()
    assert message in printed.err
    assert not printed.out


@pytest.mark.torch
def test_cpu_baselines_run_in_every_form(bench, tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("matplotlib")
    ggml = Path(sys.prefix, "lib")
    if not (ggml / "libggml.so").exists():
        pytest.skip("this environment has no ggml")
    sizes = [*SHAPE, "--batch", 2, "--query-tokens", 4]
    (result,) = bench(*sizes, "--ggml", ggml, "--plot", tmp_path / "plot.svg")
    baselines = {(c["name"], c["form"]): c for c in result["contenders"] if c["role"] == "peer"}
    for form in ("heads", "rows"):
        f16, q8, q4 = (baselines[f"ggml[lib] {kind}", form] for kind in ("f16", "q8_0", "q4_0"))
        assert f16["error"] < q8["error"] < q4["error"] < 0.3
        assert q4["bytes_moved"] * 16 == f16["bytes_moved"] * 4.5
    f32, f16, bf16 = (baselines["PyTorch SDPA", form]["error"] for form in ("f32", "f16", "bf16"))
    assert f32 < f16 < bf16 < 0.02
    best = min(baselines.values(), key=lambda baseline: baseline["seconds"])
    assert (
        result["speed_ups"][READKV_NAMES[0]] == best["seconds"] / result["contenders"][0]["seconds"]
    )
    assert results.format_label(best) in (tmp_path / "plot.svg").read_text()


@pytest.mark.gpu
@pytest.mark.torch
def test_gpu_baselines_run_under_graph_replay(bench):
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream()):  # Puts back the stream that the command changes.
        # FlashInfer would first compile for minutes. `./dev gpu-check` validates it as it times it.
        (result,) = bench(*SHAPE, "--batch", 2, "--device", "cuda", "--baselines", "sdpa", "copy")
    records = get_best_forms(result)
    assert {*READKV_NAMES[:2], "PyTorch SDPA bf16", "device copy, 16 bits"} <= records.keys()
    assert records["PyTorch SDPA bf16"]["error"] < records[READKV_NAMES[0]]["error"] < 0.3
    assert set(result["speed_ups"]) == set(READKV_NAMES[:2])
