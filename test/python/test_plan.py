"""The paged interface."""

from functools import partial

import numpy as np
import pytest

import readkv
from contract import (
    DIM,
    KV_HEADS,
    Q_HEADS,
    assert_same_bits,
    attend_with_info,
    create_filled_cache,
    create_identity_profile,
    generate_queries,
    generate_tokens,
)
from engine import Engine, create_page_table
from foreign import ForeignArray

GEOMETRY = {"q_heads": Q_HEADS, "kv_heads": KV_HEADS, "head_dim": DIM}


@pytest.mark.parametrize("code", [None, "lloyd"])
def test_page_is_the_payload_and_four_bytes_a_token_and_head(device, code):
    plan = readkv.Plan(**GEOMETRY, code=code, device=device)
    assert plan.code == (code or "uniform")
    assert plan.page_bytes == plan.page_tokens * KV_HEADS * (2 * DIM + 4)
    kernels = plan.describe()["kernels"]
    assert set(kernels) == {"append", "attend", "dequantize"}
    assert {kernel["layout"]["id"] for kernel in kernels.values()} == {plan.layout_id}
    assert {kernel["layout"]["code"] for kernel in kernels.values()} == {plan.code}
    assert kernels["attend"]["target"].startswith("host" if device == "cpu" else "sm_")


def test_codes_have_different_layout_ids(device):
    uniform, lloyd = (Engine(device, [[0]], code=code).plan for code in ("uniform", "lloyd"))
    assert uniform.layout_id != lloyd.layout_id


def test_uniform_code_stores_token_scales_with_any_profile(device, rng):
    (k, v), q = generate_tokens(rng, 100), generate_queries(rng)
    k, v = 50 * k, 50 * v  # Far beyond what the Lloyd code would clip.
    engine = Engine(device, [[0]])
    engine.cache = engine.plan.bind(
        engine.pages, engine.table, engine.lengths, create_identity_profile()
    )
    engine.append(k, v)
    expected = create_filled_cache(device, k, v, profile=create_identity_profile(token_scales=True))
    assert_same_bits(engine.attend(q / 50, 4), attend_with_info(expected, q / 50, 4))


@pytest.mark.parametrize("cpu", ["x86-64", "haswell"])
def test_readkv_cpu_chooses_the_lowering(monkeypatch, cpu):
    monkeypatch.setenv("READKV_CPU", cpu)
    attend = readkv.Plan(**GEOMETRY, kernels=["attend"]).describe()["kernels"]["attend"]
    assert attend["cpu"] == cpu
    assert ("avx2" in attend["features"]) == (cpu == "haswell")


def test_dequantize_preserves_elements_past_the_sequence_end(device, rng):
    engine = Engine(device, [[1, 0, 2]])
    k, v = generate_tokens(rng, 300)
    engine.append(k, v)
    dequantized = [
        ForeignArray(np.full((1, KV_HEADS, 310, DIM), 7, np.float32), device) for _ in range(2)
    ]
    engine.plan.dequantize(engine.cache, *dequantized, bits=5)
    assert_same_bits(
        [x.read()[:, :, :300] for x in dequantized], create_filled_cache(device, k, v).dequantize(5)
    )
    assert all((x.read()[:, :, 300:] == 7).all() for x in dequantized)


@pytest.mark.parametrize("budget", ["split", "head"])
def test_caller_workspace_and_launch_chunks(device, rng, budget):
    (k, v), q = generate_tokens(rng, 300, batch=2), generate_queries(rng, 2, count=3)
    engine = Engine(device, create_page_table(rng, 2, 300), workspace_limit=1, budget=budget)
    engine.append(k, v)
    size = engine.plan.workspace_size(2, 3, 3, kernels=["attend"])
    assert_same_bits(
        engine.attend(q, 4, workspace=engine.plan.allocate(size)),
        attend_with_info(create_filled_cache(device, k, v), q, 4, budget=budget),
    )
    with pytest.raises(ValueError, match="workspace"):
        engine.attend(q, 4, workspace=engine.plan.allocate(size - 1))


@pytest.mark.simulator
def test_call_with_a_workspace_only_launches(simulator, rng):
    engine = Engine("cuda", [[0]])
    engine.append(*generate_tokens(rng, 10))
    q, out = (ForeignArray(generate_queries(rng, count=1), "cuda") for _ in range(2))
    workspace = engine.plan.allocate(engine.plan.workspace_size(1, 1, 1))
    simulator.reset()
    engine.plan.attend(engine.cache, q, out, (3, 1), workspace=workspace)
    stats = simulator.get_stats()
    assert stats["launches"] > 0
    forbidden = ("Alloc", "Free", "Synchronize", "Module", "Memcpy")
    assert not [name for name in stats["driver_calls"] if any(word in name for word in forbidden)]


def assert_rejected_or_nan(device, name, call, nan_index):
    """The CPU sees a bad index and rejects the call. A GPU gives NaN only at `nan_index`."""
    if device == "cpu":
        with pytest.raises(ValueError, match=name):
            call()
        return
    out = call()[0]
    expected = np.zeros(out.shape, bool)
    expected[nan_index] = True
    np.testing.assert_array_equal(np.isnan(out), expected)


def test_page_number_out_of_range(device, rng):
    engine = Engine(device, [[0], [1]])
    engine.append(*generate_tokens(rng, 10, batch=2))
    engine.table.write([[0], [2]])
    q = generate_queries(rng, 2, count=1)
    assert_rejected_or_nan(device, "page", lambda: engine.attend(q, 4), 1)


def test_count_beyond_the_tokens_given(device, rng):
    engine = Engine(device, [[0], [1]])

    def append_and_attend():
        engine.append(*generate_tokens(rng, 4, batch=2), counts=np.int32([4, 5]))
        return engine.attend(generate_queries(rng, 2, count=1), 4)

    assert_rejected_or_nan(device, "counts", append_and_attend, 1)


def test_query_starts_beyond_the_queries(device, rng):
    engine = Engine(device, [[0], [1]])
    engine.append(*generate_tokens(rng, 10, batch=2))
    q, starts = generate_queries(rng, count=4), np.int32([0, 1, 9])
    call = partial(engine.attend, q, 4, query_starts=starts)
    assert_rejected_or_nan(device, "query_starts", call, np.s_[:, :, 1:])


def test_mask_shorter_than_a_sequence(device, rng):
    engine = Engine(device, [[0], [1]], mask=True)
    engine.append(*generate_tokens(rng, 10, batch=2), counts=np.int32([9, 10]))
    q, mask = generate_queries(rng, 2, count=1), np.ones((2, 8, 1, 9), bool)
    assert_rejected_or_nan(device, "mask", partial(engine.attend, q, 4, mask=mask), 1)


def test_arrays_must_be_on_the_plans_device(device, rng):
    engine = Engine(device, [[0]])
    other_device_array = ForeignArray(
        generate_queries(rng, count=1), "cuda" if device == "cpu" else "cpu"
    )
    with pytest.raises(ValueError, match=f"expected an array on {device}"):
        engine.plan.attend(engine.cache, other_device_array, other_device_array)


def test_read_only_output_is_rejected(rng):
    engine, q = Engine("cpu", [[0]]), generate_queries(rng, count=1)
    with pytest.raises(ValueError, match="expected a writable array"):
        engine.plan.attend(engine.cache, q, np.broadcast_to(q, q.shape))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"q_heads": 7}, ValueError, "multiple of the 2 KV heads, got 7"),
        ({"head_dim": 50}, readkv.CompileError, "50"),
        ({"dtype": np.float64}, ValueError, "got 'float64'"),
        ({"kernels": ["sort"]}, ValueError, "got 'sort'"),
        ({"code": "gray"}, ValueError, "code: expected 'uniform' or 'lloyd', got 'gray'"),
        ({"code": "uniform", "stored_bits": (8, 5)}, ValueError, r"even numbers.*got \(8, 5\)"),
        ({"budget": "row"}, ValueError, "budget: expected 'split' or 'head' or 'pooled'"),
        ({"kernels": []}, ValueError, "non-empty"),
        ({"device": "tpu"}, ValueError, "tpu"),
        ({"device": 0}, TypeError, "got 0"),
    ],
)
def test_invalid_plans_are_rejected(change, error, message):
    with pytest.raises(error, match=message):
        readkv.Plan(**GEOMETRY | change)
