"""PyTorch tensors."""

import numpy as np
import pytest

import readkv
from contract import (
    DIM,
    DTYPES,
    KV_HEADS,
    Q_HEADS,
    assert_same_bits,
    create_filled_cache,
    generate_queries,
    generate_tokens,
)
from foreign import as_numpy, to_typed_array

pytestmark = pytest.mark.torch


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("tensor_device", "cache_device"),
    [("cpu", "cpu"), ("cpu", "cuda"), pytest.param("cuda", "cuda", marks=pytest.mark.gpu)],
)
def test_tensors_match_numpy(torch, rng, tensor_device, cache_device, dtype):
    arrays = *generate_tokens(rng, 300, batch=2), generate_queries(rng, 2)
    k, v, q = (
        torch.tensor(x.swapaxes(1, 2).copy())
        .to(tensor_device, getattr(torch, dtype))
        .transpose(1, 2)
        for x in arrays
    )
    sinks = torch.nn.Parameter(torch.arange(Q_HEADS, device=tensor_device, dtype=q.dtype))
    cache = create_filled_cache(cache_device, k, v)
    out, info = cache.attend(q.requires_grad_(), 4, sinks=sinks, return_info=True)

    assert (out.dtype, out.device, out.requires_grad) == (q.dtype, q.device, False)
    assert (info.lse.dtype, info.value_depths.dtype) == (torch.float32, torch.int8)
    assert cache.dequantize()[0].device == q.device
    k, v, q = (to_typed_array(x, dtype) for x in arrays)
    expected = create_filled_cache(cache_device, k, v).attend(q, 4, sinks=list(range(Q_HEADS)))
    assert_same_bits([out.float().cpu().numpy()], [as_numpy(expected).astype(np.float32)])


def test_full_read_is_close_to_scaled_dot_product_attention(torch, device, rng):
    k, v, q = map(torch.tensor, (*generate_tokens(rng, 100), generate_queries(rng, count=100)))
    expected = torch.nn.functional.scaled_dot_product_attention(
        q, k, v, is_causal=True, enable_gqa=True
    )
    out = create_filled_cache(torch.device(device), k, v).attend(q, 8)
    assert (out - expected).norm() < 0.03 * expected.norm()


def test_masks_rope_and_merge_take_tensors(torch, device, rng):
    k, v, q = map(
        torch.tensor, (*generate_tokens(rng, 100, batch=2), generate_queries(rng, 2, count=9))
    )
    mask = torch.tensor(rng.random((2, 1, 9, 100)) < 0.5)
    angles = torch.tensor(rng.random((1, 100, DIM // 2), np.float32) * 6).repeat(1, 1, 2)
    cos, sin = angles.cos().half(), angles.sin().half()
    rotated = k * cos + torch.cat([-k[..., DIM // 2 :], k[..., : DIM // 2]], dim=-1) * sin
    expected = torch.nn.functional.scaled_dot_product_attention(
        q, rotated, v, mask, enable_gqa=True
    )
    parts = []
    for part in (slice(30), slice(30, 100)):
        cache = readkv.Cache(KV_HEADS, DIM, 2, device=device)
        cache.append(k[:, :, part], v[:, :, part], rope=(cos[:, part], sin[:, part]))
        out, info = cache.attend(q, mask=mask[..., part], causal=False, return_info=True)
        parts += [out, info.lse]
    out, _ = readkv.merge(*parts)
    assert (out - expected).norm() < 0.03 * expected.norm()


def test_profiles_sequences_and_types_may_come_from_torch(torch, rng):
    k, v = (torch.tensor(x).bfloat16() for x in generate_tokens(rng, 50))
    profile = readkv.Profile.fit(k, v)
    np.testing.assert_allclose(profile.key_mean, k.float().mean((0, 2)).numpy(), atol=1e-6)
    cache = create_filled_cache("cpu", k, v, profile=profile)
    cache.select(torch.tensor([0, 0]))
    cache.crop(torch.tensor(7))
    assert cache.lengths == [7, 7]
    plan = readkv.Plan(q_heads=Q_HEADS, kv_heads=KV_HEADS, head_dim=DIM, dtype=k.dtype)
    assert "bf16" in [a["type"] for a in plan.describe()["kernels"]["attend"]["arguments"]]


def test_unusable_tensors_are_rejected(torch, rng):
    cache, q = (
        create_filled_cache("cpu", *generate_tokens(rng, 5)),
        torch.tensor(generate_queries(rng)),
    )
    for bad in (q.double(), q.to("meta"), q.to_sparse()):
        with pytest.raises(TypeError, match="q: expected"):
            cache.attend(bad)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_profile_is_chosen_from_tensors_as_from_arrays(torch, rng, dtype):
    k, v = (torch.tensor(x + 20).to(getattr(torch, dtype)) for x in generate_tokens(rng, 130))
    angles = torch.rand(130, 16) / 100
    results = []
    for convert in (lambda x: x.clone().requires_grad_(), lambda x: x.float().numpy()):
        cache = readkv.Cache(KV_HEADS, DIM)
        for part in (slice(0, 3), slice(3, 4), slice(4, 130)):
            rope = convert(angles[part].cos()), convert(angles[part].sin())
            cache.append(convert(k[:, :, part]), convert(v[:, :, part]), rope=rope)
        assert cache.profile.key_mean.all()
        results.append([np.asarray(x) for x in cache.dequantize()])
    assert_same_bits(*results)


@pytest.mark.gpu
def test_pages_use_memory_that_pytorch_has_cached(torch, rng):
    k, v = (torch.tensor(x, device="cuda") for x in generate_tokens(rng, 8192))
    cache = create_filled_cache("cuda", k, v)
    torch.empty(torch.cuda.mem_get_info()[0] - 2**26, dtype=torch.uint8, device="cuda")
    before = torch.cuda.memory_allocated() - cache.reserved_bytes
    try:
        while cache.nbytes < 2**27:
            cache.append(k, v)
        assert torch.cuda.memory_allocated() - before >= cache.reserved_bytes
    finally:
        torch.cuda.empty_cache()


@pytest.mark.gpu
def test_work_follows_the_current_stream(torch, rng):
    arrays = *generate_tokens(rng, 3000), generate_queries(rng)
    expected = create_filled_cache("cuda", *arrays[:2]).attend(arrays[2], 4)
    k, v, q = (torch.tensor(x, device="cuda") for x in arrays)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)  # Work on another stream would overtake the copies.
        cache = create_filled_cache("cuda", k.clone(), v.clone())
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        assert_same_bits([cache.attend(q.clone(), 4).cpu().numpy()], [expected])


@pytest.mark.gpu
def test_captured_graph_follows_the_lengths(torch, rng):
    k, v, q = (
        torch.tensor(x, device="cuda") for x in (*generate_tokens(rng, 4097), generate_queries(rng))
    )
    plan = readkv.Plan(q_heads=Q_HEADS, kv_heads=KV_HEADS, head_dim=DIM, device="cuda")
    width = -(-4097 // plan.page_tokens)
    lengths = torch.tensor([4097], dtype=torch.int32, device="cuda")
    table = torch.randperm(width, dtype=torch.int32, device="cuda")[None]
    cache = plan.bind(torch.from_dlpack(plan.allocate(width, plan.page_bytes)), table, lengths)
    plan.append(cache, k, v)
    workspace = torch.from_dlpack(plan.allocate(plan.workspace_size(1, q.shape[2], width)))
    replayed, eager = torch.empty_like(q), torch.empty_like(q)
    lengths.fill_(1)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        plan.attend(cache, q, replayed, 4, workspace=workspace)
    for length in (17, 4097, 0):
        lengths.fill_(length)
        graph.replay()
        plan.attend(cache, q, eager, 4)
        assert torch.equal(replayed, eager)
