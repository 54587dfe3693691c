"""The kernels as PyTorch custom ops."""

import copy

import pytest

from contract import DIM, KV_HEADS, Q_HEADS, generate_queries, generate_tokens
from readkv import Cache

pytestmark = pytest.mark.torch


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cache(torch):
    from readkv.torch import TraceableCache

    return TraceableCache(Cache(KV_HEADS, DIM))


def test_one_graph_keeps_the_order_of_calls_and_serves_each_cache(torch, cache, rng):
    def step(cache, k, v, q, sinks):
        before = cache.attend(q, 4)
        cache.append(k, v)
        windowed = cache.attend(q, (3, 1), window=8, sinks=sinks)
        return before, cache.attend(q, 4), windowed, cache.attend(q, tolerance=0.3)

    compiled = torch.compile(step, backend="aot_eager", fullgraph=True)
    plain = Cache(KV_HEADS, DIM)
    for number in range(3):
        arrays = (
            *generate_tokens(rng, 20),
            generate_queries(rng, count=1),
            rng.random(Q_HEADS, "float32"),
        )
        inputs = [torch.tensor(array) for array in arrays]
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            for actual, expected in zip(
                compiled(cache, *inputs), step(plain, *inputs), strict=True
            ):
                assert torch.equal(actual, expected)
        cache = copy.deepcopy(cache)
    assert cache.cache.lengths == [60]


def test_backward_pass_and_invalid_handle_are_rejected(torch, cache, rng):
    k, v = map(torch.tensor, generate_tokens(rng, 5))
    cache.append(k, v)
    out = cache.attend(torch.tensor(generate_queries(rng), requires_grad=True), 4)
    with pytest.raises(RuntimeError, match="no gradient"):
        out.sum().backward()
    with pytest.raises(ValueError, match="handle: expected"):
        torch.ops.readkv.append(torch.tensor(-1), k, v, None)
