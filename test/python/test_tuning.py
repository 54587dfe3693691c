"""READKV_TUNING changes the schedule of attend, and not what it promises."""

import pytest

import contract
import readkv
from contract import DIM, KV_HEADS, Q_HEADS, create_filled_cache, generate_queries, generate_tokens

TUNINGS = {
    "cpu": "split_tokens=512,key_run=16,value_run=80,head_block=3,lane_elements=1",
    "cuda": "split_tokens=512,key_run=32,value_run=96,subgroups=3,lane_elements=2,fetch_steps=2,"
    "launches=2",
}


def get_launch_data(device, **options):
    shape = {"q_heads": Q_HEADS, "kv_heads": KV_HEADS, "head_dim": DIM}
    plan = readkv.Plan(**shape, device=device, kernels=["attend"], **options)
    return plan.describe()["kernels"]["attend"]


@pytest.mark.parametrize(
    ("code", "budget", "stages"), [("uniform", "split", 1), ("lloyd", "head", 3)]
)
def test_unusual_schedule_satisfies_the_contract(device, rng, monkeypatch, code, budget, stages):
    (k, v), q = generate_tokens(rng, 600), generate_queries(rng)
    cache = create_filled_cache(device, k, v, code=code)
    coded = contract.recover_codes(cache)
    assert get_launch_data(device)["split_tokens"] == 1024

    monkeypatch.setenv("READKV_TUNING", TUNINGS[device])
    launch = get_launch_data(device, code=code, budget=budget)
    assert launch["split_tokens"] == 512
    if device == "cuda":
        assert launch["threads"] == 96
        assert [phase["stages"] for phase in launch["phases"]] == [1, stages]
    for rate in ((3, 1), (5.5, 5.5)):
        contract.check_attend(cache, k, v, q, rate, coded=coded, budget=budget)


@pytest.mark.parametrize(
    ("tuning", "message"),
    [
        ("warps=2", "NAME=NUMBER, with one of fetch_steps, .* but got 'warps=2'"),
        ("lane_elements=3", "lane_elements must be one of 1, 2, 4, but is 3"),
    ],
)
def test_invalid_tuning_is_rejected(device, monkeypatch, tuning, message):
    monkeypatch.setenv("READKV_TUNING", tuning)
    with pytest.raises(ValueError, match=message):
        get_launch_data(device)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_tables_never_leave_shared_memory(device, rng, monkeypatch):
    cache, q = (
        create_filled_cache(device, *generate_tokens(rng, 40), code="lloyd"),
        generate_queries(rng),
    )
    monkeypatch.setenv("READKV_TUNING", "subgroups=16,scratch_bytes=32768")
    with pytest.raises(ValueError, match="needs more scratch_bytes"):
        cache.attend(q, 4)
