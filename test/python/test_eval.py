"""`readkv calibrate` and `readkv eval`, on a small random model with a tokenizer of whole words."""

import json
import shutil

import pytest

import depth_rules
import readkv
from eval_inputs import TOKENS, format_json_lines, generate_words, save_model
from language_models import create_model, generate_prompt
from readkv._tools.cli import main
from readkv._tools.eval import configs, rate_pairs
from readkv._tools.eval.session import Session
from readkv.transformers import ReadKVCache

pytestmark = pytest.mark.torch


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A model, three sets of text, and a profile of each method."""
    directory = tmp_path_factory.mktemp("eval")
    save_model(directory / "model")
    for first, name in [(0, "fit"), (10, "tune"), (20, "test")]:
        texts = ({"text": generate_words(seed)} for seed in range(first, first + 3))
        (directory / f"{name}.jsonl").write_text(format_json_lines(texts))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        common = "calibrate model --text fit.jsonl --documents 2 --tuning-documents 1"
        assert main(f"{common} -o auto.profile".split()) == 0
        assert main(f"{common} -o paper.profile --method paper --tuning tune.jsonl".split()) == 0
    return directory


@pytest.fixture
def working_directory(directory, tmp_path, monkeypatch):
    shutil.copytree(directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def model(directory):
    return create_model(num_hidden_layers=5, max_position_embeddings=TOKENS)


def evaluate(working_directory, options):
    assert main(f"eval model --json out.json {options}".split()) == 0
    return json.loads((working_directory / "out.json").read_text())


def index_by_name(task):
    return {config["name"]: config for config in task["rows"]}


def test_rule_configs_measure_the_bits_that_the_depth_rule_reads(working_directory, capsys):
    (working_directory / "rule.mlir").write_text(depth_rules.CONSTANT_RULE)
    options = "--text test.jsonl --documents 1 --rows rule:8,4 default:8,4"
    results = index_by_name(
        evaluate(working_directory, f"{options} --depth-rule rule.mlir")["text"]
    )
    rule, default = results["rule:8,4"], results["default:8,4"]
    # The rule reads 7 bits and the scales 0.25. The first 32 queries read 8, and see few tokens.
    assert rule["bits_read"] == pytest.approx(7.25 + (32 * 33) / (TOKENS * (TOKENS - 1)), abs=1e-3)
    assert rule["kl"]["value"] < default["kl"]["value"] / 4

    (working_directory / "rule.mlir").write_text("func.func @key_depth() { return }")
    assert main(f"eval model {options} --depth-rule rule.mlir".split()) != 0
    assert "rule.mlir: " in (message := capsys.readouterr().err)
    assert "write func.func @key_depth(%depth: i32" in message
    assert main(f"eval model {options}".split()) != 0
    assert "require each other" in capsys.readouterr().err


@pytest.mark.parametrize("method", ["auto", "paper"])
def test_calibrated_profile_reads_exactly_the_rate_asked_for(directory, model, method):
    for stored, rate in [(8, 4), (8, 2), *[(4, 2)] * (method == "paper")]:
        cache = ReadKVCache(model, rate, stored, directory / f"{method}.profile", dense_layers=[])
        model(generate_prompt(4), cache=cache)
        assert cache.bits_read == pytest.approx(rate)
        assert cache.profile.layers[0].token_scales == (method == "auto")


@pytest.mark.parametrize(("stored", "best", "expected"), [(8, 2.3, 2.25), (8, 5.5, 5.5), (4, 7, 4)])
def test_search_finds_the_best_rate_pair_in_few_evaluations(directory, stored, best, expected):
    profile, tried = readkv.ModelProfile.load(directory / "auto.profile"), []

    def loss(layer_rates):
        tried.append(layer_rates)
        return abs(layer_rates[0][0] - best)

    layer_rates, _ = rate_pairs.search_rates(profile, stored, 4, loss)
    assert set(layer_rates) == {(expected, 7.5 - expected)}
    assert len(tried) == len(set(tried)) <= 8


def test_eval_compares_all_configs(working_directory, capsys):
    record = evaluate(
        working_directory,
        "--text test.jsonl --documents 3 --stride 2 --profile auto.profile paper.profile "
        "--rows all baselines@2 paper:8,8+8 tolerance:1 --plot out.png",
    )
    text = index_by_name(record["text"])
    assert list(text) == [
        "dense",
        *map(str, configs.parse_configs(["all"])),
        "paper:8,8+8",
        "tolerance:1",
    ]
    assert (text["dense"]["positions"], text["dense"]["resampled"]) == (96 + 95 + 96, "blocks")
    assert [len(text[name]["documents"]) for name in ("full:4", "q4_0")] == [3, 2]
    actual, papers = ([d["kl"] for d in text[name]["documents"]] for name in ("q4_0", "paper:8,4"))
    assert text["q4_0"]["kl_share"]["value"] == pytest.approx(
        sum(actual) / sum(papers[:2]), rel=0.01
    )
    kl = {name: config["kl"]["value"] for name, config in text.items() if name != "dense"}
    del kl["tolerance:0.003"]  # At this length, it and 0.01 both read nearly all stored bits.
    assert len(set(kl.values())) == len(kl), "each config must give a different KL"
    for family in ("default", "calibrated", "lloyd", "paper", "restricted", "pooled", "fixed-keys"):
        assert kl["paper:8,8+8"] < kl[f"{family}:8,4"] < kl[f"{family}:8,2"]
        assert text[f"{family}:8,4"]["bits_read"] == pytest.approx(4)
        assert text[f"{family}:8,2"]["bits_read"] == pytest.approx(2)
    assert kl["paper:8,4"] < min(kl["full:4"], kl["fixed-keys:8,4"])
    uniform_rows = {
        name for name, config in record["rows"].items() if config.get("code") == "uniform"
    }
    assert uniform_rows == set(
        map(
            str,
            configs.parse_configs(["tolerance", "tolerance:1", "compact", "default", "calibrated"]),
        )
    )
    default, coarse = text["tolerance:0.01"], text["tolerance:1"]
    assert coarse["bytes_read"] < 0.9 * default["bytes_read"]
    assert kl["tolerance:1"] > 2 * kl["tolerance:0.01"]
    compact = text["compact:0.01"]
    assert compact["bytes_stored"] / default["bytes_stored"] == pytest.approx(4.875 / 8.25)
    assert compact["kl_share"]["of"] == "fp8"
    assert kl["kivi:4"] < kl["kivi:2"]
    assert kl["q8_0"] < kl["q4_0"]
    assert text["turboquant:4"]["bits_read"] == pytest.approx((4 * 16 + 4.375) / 5)
    assert text["dense"]["bytes_stored"] == 2 * TOKENS * 5 * 2 * 128
    for setting in ("8,4", "8,2"):
        share = text[f"calibrated:{setting}"]["kl_share"]
        assert share["of"] == f"paper:{setting}"
        assert share["value"] == pytest.approx(kl[f"calibrated:{setting}"] / kl[share["of"]])
        assert share["interval"][0] < share["value"] < share["interval"][1]
    config = text["paper:8,2"]
    change = 100 * (config["perplexity"] / text["dense"]["perplexity"] - 1)
    assert config["perplexity_change_percent"]["value"] == pytest.approx(change)
    assert (working_directory / "out.png").read_bytes().startswith(b"\x89PNG")
    printed = capsys.readouterr()
    assert all(f"\n{name} " in printed.out for name in text)
    assert "text: 100%" in printed.err


def test_default_configs_with_a_dense_prefill_and_retrieval(working_directory, capsys):
    run = evaluate(working_directory, "--text test.jsonl --documents 1 --retrieval 1 --last 8")
    text = index_by_name(run["text"])
    assert list(text) == ["dense", "tolerance:0.01", "fp8"]
    assert text["dense"]["positions"] == 2 * 8
    origins = [document["origin"] for document in text["fp8"]["documents"]]
    assert origins == ["test.jsonl, record 1", "test.jsonl, record 2, retrieval"]
    # The last 9 queries see TOKENS - 4 tokens on average, in 5 layers of 2 heads.
    assert text["fp8"]["bytes_read"] == (TOKENS - 4) * 5 * 2 * 128
    share = text["tolerance:0.01"]["kl"]["value"] / text["fp8"]["kl"]["value"]
    assert text["tolerance:0.01"]["kl_share"]["value"] == pytest.approx(share)
    assert "MiB read" in capsys.readouterr().out

    shutil.copy("out.json", "first.json")
    options = "--rows tolerance:1e-3 --plot out.svg --plot-with first.json"
    evaluate(working_directory, f"--text test.jsonl --documents 1 --tokens 64 {options}")
    plot = (working_directory / "out.svg").read_text()
    assert all(text in plot for text in ("last 8 of 160 tokens", "64 tokens", "MiB stored"))


def test_dense_layers_count_as_16_bits(working_directory):
    options = "--text test.jsonl --documents 1 --profile paper.profile --dense-layers 0 -1"
    record = evaluate(working_directory, f"{options} --rows paper:8,2 fixed-keys:8,2")
    assert [config["bits_read"] for config in record["text"]["rows"]] == pytest.approx(
        [16, 7.6, 7.6]
    )
    assert record["rows"]["paper:8,2"]["dense_layers"] == [0, 4]


def test_bypassing_the_reader_is_an_error(directory, model):
    cache = ReadKVCache(model, profile=directory / "auto.profile", prefill="dense")
    with pytest.raises(RuntimeError, match="not attended through the cache's reader"):
        Session(model, cache).run_tokens([1, 2, 3], [2])


def test_questions_and_passkeys(working_directory):
    options = "--rows default:8,1 kivi:2 --qa qa.jsonl --questions 5 --answer-tokens 3"
    asked = [
        {"context": generate_words(30 + n), "input": "w20", "answers": ["none"]} for n in range(5)
    ]
    (working_directory / "qa.jsonl").write_text(format_json_lines(asked))
    dense = index_by_name(evaluate(working_directory, options)["qa"])["dense"]
    assert dense["f1"] == 0
    for question, generated in zip(asked, dense["answers"], strict=True):
        question["answers"].append(generated["answer"])
    (working_directory / "qa.jsonl").write_text(format_json_lines(asked))
    record = evaluate(working_directory, f"{options} --passkeys 2")
    dense, actual, _ = record["qa"]["rows"]
    assert dense["f1"] == 100
    assert actual["f1_change"]["value"] == pytest.approx(actual["f1"] - 100)
    assert actual["f1"] < 100
    assert [len(config["answers"]) for config in record["passkeys"]["rows"]] == [2, 2, 2]


EVAL = "eval model --documents 1 --json kept --text"
CALIBRATE = "calibrate model --documents 1 --tuning-documents 1 -o kept --text"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{EVAL} fit.jsonl --profile auto.profile", "record 1 overlaps the text behind auto"),
        (f"{EVAL} tune.jsonl --profile paper.profile", "overlaps the text behind paper"),
        (f"{EVAL} shifted.txt --profile auto.profile", "shifted.txt overlaps"),
        (f"{CALIBRATE} fit.jsonl --tuning shifted.txt", "overlaps the calibration text"),
        (f"{CALIBRATE} fit.jsonl --settings 8,0.2", "above the 0.25 bits of metadata"),
        (f"{CALIBRATE} fit.jsonl --settings 4,5", "bits read: expected a number from 0 to 4"),
        (f"{CALIBRATE} fit.jsonl --method paper --code uniform", "with token scales"),
        (f"{CALIBRATE} kept", "not also read"),
        (f"{CALIBRATE} fit.jsonl -o no/directory", "a file that can be written"),
        (f"{EVAL} test.jsonl missing.txt", "got 'missing.txt'"),
        (f"{EVAL} test.jsonl --documents 4", "expected 4 documents of 160 tokens, found 3"),
        (f"{EVAL} test.jsonl --tokens 161", "--tokens: expected an integer from 64 to 160"),
        (f"{EVAL} test.jsonl --field body", "record 1: expected the field 'body', got 'text'"),
        (f"{EVAL} broken.jsonl", "broken.jsonl: expected JSON: Expecting value: line 2"),
        (f"{EVAL} wide.txt", "wide.txt: expected UTF-8 text"),
        (f"{EVAL} test.jsonl --rows kiwi", "got 'kiwi'"),
        (f"{EVAL} test.jsonl --rows kivi:2,2", "expected BITS, got '2,2'"),
        (f"{EVAL} test.jsonl --rows tolerance:0", "--rows tolerance: tolerance: expected a number"),
        (f"{EVAL} test.jsonl --rows compact:8,4", "expected E, got '8,4'"),
        (f"{EVAL} test.jsonl --last 159", "--last: expected an integer from 1 to 158"),
        (f"{EVAL} test.jsonl --retrieval 3", "expected 4 documents of 160 tokens, found 3"),
        (f"{EVAL} test.jsonl --plot-with test.jsonl", "--plot-with requires --plot"),
        (f"{EVAL} test.jsonl --plot a.png --plot-with test.jsonl", "expected the --json file"),
        ("eval model --passkeys 1 --last 8", "--last requires --text"),
        (f"{EVAL} test.jsonl --rows kivi@0", "expected N, got '0'"),
        (f"{EVAL} test.jsonl --rows pooled", "needs a --profile from `readkv calibrate --method"),
        (f"{EVAL} test.jsonl --rows paper:8,3 --profile paper.profile", "no split for paper:8,3"),
        (f"{EVAL} test.jsonl --rows sparq:65,8", "sparq:65,8: expected at most 64 channels"),
        (f"{EVAL} test.jsonl --profile auto.profile auto.profile", "one for each method"),
        (f"{EVAL} test.jsonl --plot out.xyz", "--plot: expected a name that ends in"),
        (f"{EVAL} test.jsonl --qa test.jsonl --questions 1", "expected the field 'answers'"),
        (f"{EVAL} test.jsonl --passkeys 1 --answer-tokens 150", "--passkeys needs"),
        ("eval model", "expected something to measure"),
    ],
)
def test_invalid_input_is_rejected_before_any_work(working_directory, capsys, command, message):
    (working_directory / "kept").write_text("earlier results")
    (working_directory / "shifted.txt").write_text(f"{generate_words(99, 7)} {generate_words(0)}")
    (working_directory / "broken.jsonl").write_text('{"text": "w12"}\nw13\n')
    (working_directory / "wide.txt").write_text(generate_words(50), "utf-16")
    assert main(command.split()) == 1
    printed = capsys.readouterr().err
    assert message in printed
    assert "Fitting" not in printed
    assert "run/s" not in printed
    assert (working_directory / "kept").read_text() == "earlier results"
