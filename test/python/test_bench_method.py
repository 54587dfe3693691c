"""The method of `readkv bench`: its references, validation, timing and cases."""

import threading
import time
from hashlib import sha256

import numpy as np
import pytest

import contract
import readkv
from contract import DIM, KV_HEADS, Q_HEADS
from readkv._tools.bench import candidates, cases, inputs, reference, results, timing

CASE = cases.Case(300, 2, Q_HEADS, KV_HEADS, DIM)


def test_references_agree_with_those_of_the_tests(rng):
    one_sequence = contract.generate_tokens(rng, 300)
    profile, q = readkv.Profile.fit(*one_sequence), contract.generate_queries(rng, batch=2, count=4)
    k, v = (x.repeat(len(q), axis=0) for x in one_sequence)
    cache = contract.create_filled_cache("cpu", k, v, profile=profile)
    expected = contract.check_attend(cache, k, v, q, (3, 1))
    assert (
        reference.compute_relative_error(
            reference.compute_exact_attention(q[None], k[0], v[0]), expected.exact
        )
        < 1e-9
    )
    _, info = cache.attend(q, (3, 1), return_info=True)
    cache.select([0])
    depths = (x.reshape(-1, *x.shape[2:]) for x in (info.page_key_depths, info.value_depths))
    at_depths = reference.compute_attention_at_depths(cache, q[None], *depths)
    assert reference.compute_relative_error(at_depths, expected.ref) < 1e-5


@pytest.mark.parametrize(
    ("method", "change", "message"),
    [
        ("attend", lambda q, rates: (q, (8, 8)), "more bits"),
        ("append", lambda k, v: (k, -v), "the tokens appended"),
    ],
)
def test_validation_also_checks_the_rates_and_the_codes(monkeypatch, method, change, message):
    original = getattr(readkv.Cache, method)
    monkeypatch.setattr(readkv.Cache, method, lambda c, *x, **kw: original(c, *change(*x), **kw))
    machine = timing.Machine("cpu", 1, 1, 0)
    (candidate,) = candidates.generate_candidates(
        inputs.generate_inputs(CASE), machine, cases.CacheOptions(), [(4, 4)]
    )
    assert message in candidate.validation.failure


def test_best_baseline_is_the_fastest_with_valid_output():
    def create_candidate(name, role, seconds, form="", error=0.0, bits=16):
        validation = reference.validate_baseline_output([[1 + error]], np.ones(1), 16)
        rounds = [seconds, 99, 0]
        return timing.Candidate(
            name, role, float, validation, form, stored_bits=bits, rounds=rounds
        )

    entries = [
        create_candidate("ReadKV", "readkv", 2),
        create_candidate("peer", "peer", 8, "slow"),
        create_candidate("peer", "peer", 6, "fast"),
        create_candidate("peer", "peer", 1, "wrong", error=0.1),
        create_candidate("stream", "yardstick", 3),
        create_candidate("FP8", "peer", 4, bits=8),
    ]
    result = results.create_case_record(CASE, entries)
    assert (result["best_peer"], result["speed_ups"]) == ("FP8", {"ReadKV": 2})
    assert (result["best_16_bit_peer"], result["speed_ups_over_16_bits"]) == ("peer", {"ReadKV": 3})
    assert [each["form"] for each in results.select_shown(result)] == ["", "fast", "wrong", "", ""]


def test_rounds_are_interleaved_and_cycle_through_the_copies():
    machine, log = timing.Machine("cpu", 1, 1, round_seconds=0), []
    candidates = [
        timing.Candidate(
            name, "peer", machine.create_timer([lambda x=x: log.append(x) for x in name])
        )
        for name in ("ab", "XYZ")
    ]
    timing.run_interleaved(candidates, 3)
    assert "".join(log) == "aXbYaZ"


def test_thread_that_keeps_spinning_is_reported(monkeypatch):
    done, block = threading.Event(), bytes(1 << 24)

    def spin():
        while not done.is_set():
            sha256(block)  # This runs without the GIL.

    def end_rounds():
        for _ in range(1000):  # Between blocks the thread may be waiting for the GIL.
            time.sleep(0.001)
            timing.wait_for_idle_threads()

    monkeypatch.setattr(timing, "_SPIN_TIMEOUT_SECONDS", -1)
    threading.Thread(target=spin).start()
    try:
        with pytest.raises(RuntimeError, match="never stops spinning"):
            end_rounds()
    finally:
        done.set()


def test_gpu_throughput_cases_have_at_least_256_mib_of_dense_cache():
    for name in ("headline", "shapes", "tune"):
        assert (
            min(case.count_cache_bytes(16) for case in cases.get_suite(name, "cuda").cases) == 2**28
        )
        assert {case.batch for case in cases.get_suite(name, "cpu").cases} == {1}


def test_sizes_replace_those_of_a_suite():
    paper = cases.SUITES["paper"].cases
    assert cases.vary_cases(paper, {}) == list(paper)
    assert cases.vary_cases(paper, {"tokens": [9], "head_dim": [64, 96]}) == [
        cases.Case(9, batch, 28, 4, dim) for batch in (1, 4) for dim in (64, 96)
    ]
