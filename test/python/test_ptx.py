"""What the PTX asks of ptxas, of the driver and of memory."""

import functools
import json
import os
import re
import sys

import numpy as np
import pytest

from commands import compile_to, run
from contract import (
    assert_same_bits,
    attend_with_info,
    create_filled_cache,
    generate_normal,
    generate_queries,
    generate_tokens,
)
from engine import Engine

#: What sm_86, sm_89 and sm_120 give a block.
MAX_SHARED_BYTES = 101376

CHIPS_WITHOUT_OVERLAP = ("sm_80", "sm_86", "sm_89")


def check_waits(ptx, overlaps):
    """The simulator runs launches one by one, so it would not notice a late wait."""
    for entry in ptx.split(".entry")[1:]:
        before, wait, _ = entry.partition("griddepcontrol.wait;")
        assert bool(wait) == overlaps
        if overlaps:  # With no branch before it, the wait is on every path.
            early = re.findall(r"\b(?:ldu?|st|atom|red|cp|prefetch|bra|brx)\b\S*", before)
            assert [op for op in early if not op.startswith("ld.param")] == []


def check_kernels(directory, chip):
    kernels = list(directory.glob("*.ptx"))
    assert kernels
    for ptx in kernels:
        assert "__nv_" not in ptx.read_text()
        log = run("ptxas", f"-arch={chip}", "-v", ptx, "-o", directory / "cubin").stderr
        uses = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes", log)
        assert set(uses) == {("0", "0", "0")}, log
        assert len(uses) == ptx.read_text().count(".entry")
        static = max(map(int, re.findall(r"(\d+) bytes smem", log)), default=0)
        launch = json.loads(ptx.with_suffix(".json").read_text())
        assert static + max(each["shared_bytes"] for each in launch["phases"]) <= MAX_SHARED_BYTES
        assert launch["overlaps"] == (chip not in CHIPS_WITHOUT_OVERLAP)
        check_waits(ptx.read_text(), launch["overlaps"])


@pytest.mark.parametrize(
    ("chip", "arguments"),
    [
        *((chip, "32 8 128 --dtype bfloat16") for chip in ("sm_80", "sm_90", "sm_100", "sm_120")),
        *((chip, "9 3 64 --dtype float16") for chip in ("sm_86", "sm_89")),
    ],
)
def test_ptxas_needs_no_spills_stack_or_libdevice(tmp_path, chip, arguments):
    compile_to(tmp_path, chip, *arguments.split())
    check_kernels(tmp_path, chip)


@pytest.mark.parametrize("chip", ["sm_86", "sm_90"])
@pytest.mark.parametrize(
    "arguments",
    [
        "32 8 128 --budget pooled --mask --slots --rope --kernels attend append merge",
        "32 8 128 --code lloyd --kernels attend append",
        "32 8 128 --reader restricted --stored-bits 5,3 --kernels attend",
        "32 8 128 --reader full --query-block 16 --mask --kernels attend",
        "32 8 128 --reader tolerance --kernels attend",
        "32 2 128 --reader tolerance --stored-bits compact --mask --kernels attend append",
        "64 1 512 --rope",
    ],
)
def test_variants_and_the_largest_geometry_fit(tmp_path, chip, arguments):
    compile_to(tmp_path, chip, *arguments.split())
    check_kernels(tmp_path, chip)


@pytest.mark.parametrize(
    ("chip", "kv_heads", "shared_kib", "blocks"),
    [("sm_89", 8, 100, 2), ("sm_89", 2, 100, 2), ("sm_90", 8, 228, 4)],
)
def test_several_blocks_fit_an_sm(tmp_path, chip, kv_heads, shared_kib, blocks):
    compile_to(tmp_path, chip, 32, kv_heads, 128, "--dtype", "bfloat16", "--kernels", "attend")
    launch = json.loads((tmp_path / "attend.json").read_text())
    reserved_bytes = 1024
    assert blocks * (launch["phases"][-1]["shared_bytes"] + reserved_bytes) <= shared_kib * 1024
    assert blocks * launch["threads"] <= launch["resident_threads"]


# The PTX for sm_89 differs from that for sm_86 only in its header.
@pytest.mark.parametrize("chip", ["sm_86", "sm_90", "sm_120"])
def test_shared_memory(tmp_path, chip):
    compile_to(tmp_path, chip, 16, 1, 256, "--kernels", "attend")
    check_kernels(tmp_path, chip)


@pytest.mark.simulator
def test_four_bits_read_fetch_little_more_than_four_bits(simulator, rng):
    length, dim = 2048, 128
    cache = create_filled_cache("cuda", *generate_normal(rng, 2, 1, 8, length, dim))
    q = generate_queries(rng, q_heads=32, count=1, dim=dim)
    simulator.watch(cache._get_page_view().pages.address, cache.reserved_bytes)
    simulator.reset()

    _, info = cache.attend(q, (4, 4), return_info=True)

    bits = (
        info.key_depths.sum(dtype=np.int64) * length + info.value_depths.sum(dtype=np.int64) * dim
    )
    assert bits == 4 * 2 * 8 * length * dim
    scale_bytes = 4 * 8 * length
    assert (
        bits / 8
        <= 32 * simulator.get_stats()["watched_load_sectors"]
        <= 1.05 * (bits / 8 + scale_bytes)
    )


ONE_STEP = """
import os, numpy as np
from contract import create_filled_cache, generate_queries, generate_tokens
from ptxsim import Simulator

rng = np.random.default_rng(0)
cache = create_filled_cache("cuda", *generate_tokens(rng, 40))
Simulator(os.environ["READKV_CUDA_DRIVER"]).reset()
cache.attend(generate_queries(rng, count=1), 4)
"""


@pytest.mark.simulator
@pytest.mark.parametrize(("driver", "overlapped"), [(12020, 0), (12030, 2)])
def test_step_is_two_launches_that_overlap_from_driver_12_3(tmp_path, driver, overlapped):
    # A loaded kernel remembers the driver's version, so each needs a process of its own.
    run(
        sys.executable,
        "-c",
        ONE_STEP,
        PYTHONPATH=os.pathsep.join(sys.path),
        READKV_PTXSIM_CHIP="sm_90",
        READKV_PTXSIM_DRIVER_VERSION=str(driver),
        READKV_PTXSIM_STATS=str(tmp_path / "stats.json"),
    )
    stats = json.loads((tmp_path / "stats.json").read_text())
    assert (stats["launches"], stats["overlapped_launches"]) == (2, overlapped)


@pytest.fixture
def race_checker(simulator):
    """A race between blocks then fails the launch."""
    simulator.check_global_races(True)
    yield simulator
    simulator.check_global_races(os.environ.get("READKV_PTXSIM_GLOBAL_RACES") == "1")


@pytest.mark.simulator
@pytest.mark.parametrize(("budget", "stages"), [("split", 1), ("head", 2)])
def test_blocks_may_start_in_any_order(race_checker, rng, budget, stages):
    lengths = np.int32([2100, 0, 1025, 3])
    (k, v), q = generate_tokens(rng, 2100), generate_queries(rng, len(lengths), count=1)
    engine = Engine("cuda", [[*range(17), *[-1] * 47]] * len(lengths), budget=budget)
    assert engine.plan.describe()["kernels"]["attend"]["phases"][-1]["stages"] == stages
    engine.append_to_first_sequence(k, v)
    engine.lengths.write(lengths)

    expected = engine.attend(q, 4)
    alone = attend_with_info(create_filled_cache("cuda", k, v), q[:1], 4, budget=budget)
    assert_same_bits([part[:1] for part in expected], alone)
    assert np.isfinite(expected[0]).all()
    assert (expected[0][1] == 0).all()
    for seed in (100, 200, 300):
        race_checker.set_seed(seed)
        for total_tokens in (None, int(lengths.sum())):  # Dense and packed launch chunks.
            assert_same_bits(engine.attend(q, 4, total_tokens=total_tokens), expected)


def count_launches(simulator, call):
    simulator.reset()
    result = call()
    stats = simulator.get_stats()
    return result, (stats["launches"], stats["blocks"])


@pytest.mark.simulator
def test_grid_and_workspace_do_not_depend_on_the_page_table(simulator, rng):
    (k, v), q = generate_tokens(rng, 300), generate_queries(rng, count=1)
    outcomes = set()
    for width in (3, 8192):
        engine = Engine("cuda", [[0, 1, 2, *[-1] * (width - 3)]])
        engine.append_to_first_sequence(k, v)
        _, grid = count_launches(simulator, functools.partial(engine.attend, q, 4))
        outcomes.add((grid, engine.plan.workspace_size(256, 1, width, ["attend"])))
    assert len(outcomes) == 1


@pytest.mark.simulator
def test_splits_may_wrap_around_the_workspace(race_checker, rng):
    lengths = np.int32([3100, 1025, 0, 2100, 3100, 3])
    (k, v), q = generate_tokens(rng, 3100), generate_queries(rng, len(lengths), count=1)
    results, launch_counts = [], []
    # The second limit leaves a ring of under 15 splits, and the third one work item at a time.
    for limit in (None, 30_000, 0):
        engine = Engine("cuda", [range(25)] * len(lengths), workspace_limit=limit)
        engine.append_to_first_sequence(k, v)
        engine.lengths.write(lengths)
        result, (launch_count, _) = count_launches(
            race_checker, functools.partial(engine.attend, q, 4)
        )
        results.append(result)
        launch_counts.append(launch_count)
    assert launch_counts[0] == 2 < launch_counts[1] < launch_counts[2] == 2 * len(lengths) * 2
    for result in results[1:]:
        assert_same_bits(result, results[0])


@pytest.mark.simulator
def test_tolerance_takes_two_launches_and_fetches_what_it_reports(race_checker, rng):
    length, dim = 8192, 128
    cache = create_filled_cache("cuda", *generate_normal(rng, 2, 1, 1, length, dim))
    q = generate_queries(rng, q_heads=4, count=1, dim=dim)
    race_checker.watch(cache._get_page_view().pages.address, cache.reserved_bytes)
    (_, info), (launch_count, _) = count_launches(
        race_checker, lambda: cache.attend(q, tolerance=0.03, return_info=True)
    )
    assert launch_count == 2
    reported_bytes = info.bits_read.sum() * length * dim / 8 + 4 * length
    assert 32 * race_checker.get_stats()["watched_unique_sectors"] == pytest.approx(
        reported_bytes, rel=0.01
    )


@pytest.mark.simulator
def test_prompt_is_appended_by_many_blocks(race_checker, rng):
    k, v = generate_tokens(rng, 512)
    cache, (_, block_count) = count_launches(
        race_checker, lambda: create_filled_cache("cuda", k, v)
    )
    assert block_count >= k.shape[1] * 512 // 32
    assert np.abs(cache.dequantize()[0] - k).max() < 0.1
