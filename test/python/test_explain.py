"""The command `readkv explain`, against the runtime and the simulator."""

import re

import numpy as np
import pytest

import readkv
from contract import ACTIVATIONS_PATH, default_and_paper_options
from readkv._options.geometry import Geometry
from readkv._tools.bench.capture import Capture
from readkv._tools.cli import main
from readkv._tools.explain.query import Query

SMALL = "--q-heads 8 --kv-heads 2 --head-dim 64"


@pytest.fixture
def explain(capsys):
    def run(options, status=0):
        assert main(["explain", *options.split()]) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


def find_number(pattern, text):
    return int(re.search(pattern.replace("N", r"([\d,]+)"), text)[1].replace(",", ""))


@default_and_paper_options
def test_explain_matches_the_runtime(explain, device, code, budget):
    target = "host" if device == "cpu" else readkv.info()["cuda"]["devices"][0]["target"]
    flags = f"--code {code} --budget {budget} --tokens 3000 --batch 3 --kernels attend"
    text = explain(f"--target {target} {SMALL} {flags}")
    options = {"code": code, "budget": budget, "kernels": ["attend"], "device": device}
    plan = readkv.Plan(q_heads=8, kv_heads=2, head_dim=64, **options)
    assert re.search(r"code +(\w+)", text)[1] == code
    pages = -(-3000 // plan.page_tokens)
    assert find_number("workspace +N bytes with", text) == plan.workspace_size(3, 1, pages)
    assert find_number("tokens in N bytes", text) == plan.page_bytes
    launch = plan.describe()["kernels"]["attend"]
    assert find_number("split_tokens=N", text) == launch["split_tokens"]
    for phase in launch["phases"]:
        assert phase["symbol"] in text
        assert device == "cpu" or f"{phase['shared_bytes']:,} bytes of shared memory" in text


@pytest.mark.parametrize("stored_bits", [8, "compact"])
def test_explain_counts_the_bits_that_a_tolerance_reads(explain, stored_bits):
    options = f"--stored-bits {stored_bits} --tolerance 0.03 --kernels attend"
    text = explain(f"--activations {ACTIVATIONS_PATH} {options}")
    capture = Capture.load(ACTIVATIONS_PATH).fit_profiles(stored_bits)
    query = Query.from_capture(Geometry.from_options(3, 64, None, stored_bits), capture, 1536)
    _, info = query.cache.attend(query.q, tolerance=0.03, return_info=True)
    expected = info.bits_read.sum(axis=(0, 1, 2)) * 1536 * 64 / 8
    assert [find_number(f"{side} codes +N", text) for side in ("key", "value")] == pytest.approx(
        expected
    )
    assert "layer 15 of HuggingFaceTB/SmolLM2" in text
    assert ("5.25 bits on average" in text) == (stored_bits == "compact")


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("code", "reader", "rates"),
    [
        ("uniform", "adaptive", (3, 1)),
        ("uniform", "restricted", (2, 2)),
        ("uniform", "full", (8, 8)),
        ("lloyd", "adaptive", (3, 1)),
    ],
)
def test_expected_traffic_is_what_the_simulator_counts(explain, simulator, code, reader, rates):
    options = f"--code {code} --reader {reader} --read-bits {rates[0]},{rates[1]} --kernels attend"
    # A digit of 128 channels fills a sector. Explain does not round shorter ones up to sectors.
    text = explain(
        f"--target sm_90 --q-heads 8 --kv-heads 2 --head-dim 128 --tokens 1024 {options}"
    )
    assert "not measured" in text

    query = Query.generate_random(Geometry.from_options(2, 128, None, 8, code), 8, 1024)
    cache = readkv.Cache(2, 128, device="cuda", code=code)
    cache.append(*query.cache.dequantize())
    simulator.watch(cache._get_page_view().pages.address, cache.reserved_bytes)
    simulator.reset()
    cache.attend(query.q, rates, reader=reader)
    fetched = 32 * simulator.get_stats()["watched_unique_sectors"]
    assert find_number("all of the cache +N", text) == pytest.approx(fetched, rel=0.02)


def test_schedule_follows_the_tuning(explain, monkeypatch):
    monkeypatch.setenv("READKV_TUNING", "fetch_steps=2")
    assert "fetch_steps=2" in explain(f"--target sm_90 {SMALL} --tokens 10 --kernels attend")


def test_plan_without_attend_has_no_step(explain):
    text = explain(f"--target sm_80 {SMALL} --kernels merge")
    assert "Kernel merge" in text
    assert "traffic" not in text


def test_explain_plots_a_captured_query(explain, tmp_path):
    pytest.importorskip("matplotlib")
    text = explain(f"--activations {ACTIVATIONS_PATH} --read-bits 2 --plot {tmp_path}/depths.png")
    assert "9 for queries, 3 for keys and values" in text
    assert find_number("key codes +N", text) == 3 * 1536 * 64 * 3 // 8
    assert (tmp_path / "depths.png").read_bytes().startswith(b"\x89PNG")


def test_plot_shows_the_depths(tmp_path):
    draw_depths = pytest.importorskip("readkv._tools.explain.plot").draw_depths
    query = Query.generate_random(Geometry.from_options(2, 64, None, 8), 8, 1000)
    _, info = query.cache.attend(query.q, tolerance=0.1, return_info=True)
    figure = draw_depths(
        query.choose_depths(None, "tolerance", "split", 0.1), 8, tmp_path / "depths.svg"
    )
    channels, pages, values = (axes.images[0].get_array() for axes in figure.axes[:3])
    np.testing.assert_array_equal(channels, info.key_depths[0, 0])
    np.testing.assert_array_equal(pages, info.page_key_depths[0, 0].mean(axis=2))
    np.testing.assert_array_equal(values, info.value_depths.reshape(2, 500, 2).max(axis=2))


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("--target sm_75", "sm_75"),
        ("--read-bits 9", "read_bits"),
        ("--read-bits nan", "read_bits"),
        ("--reader full --read-bits 4", "full reader"),
        ("--reader restricted --read-bits 1.5", 'code="lloyd"'),
        ("--tolerance 0.01 --read-bits 4", "expected None with a tolerance"),
        ("--tolerance 0", "tolerance: expected a number"),
        ("--tolerance 0.01 --code lloyd", "uniform code"),
        ("--layer 0", "expected --model or --activations"),
        (f"--activations {ACTIVATIONS_PATH} --layer 3", "expected one of [15], got 3"),
        ("--tokens 2000000", "--tokens"),
        ("--q-heads 7", "7"),
        ("--plot depths.txt", "png"),
        ("--plot absent/depths.png", "absent/depths.png"),
        ("--plot depths.png --kernels append", "attend"),
        ("--activations absent.safetensors", "absent.safetensors"),
        (f"--activations {ACTIVATIONS_PATH} --kv-heads 8", "--activations"),
        (f"--activations {ACTIVATIONS_PATH} --tokens 1537", "1536"),
    ],
)
def test_explain_names_the_invalid_option(explain, options, named):
    assert named in explain(options, status=1)
