"""Pages from PyTorch's allocator, with a mock of PyTorch over the device's memory."""

import copy
import sys
from types import SimpleNamespace

import pytest

import readkv
from contract import DIM, KV_HEADS, assert_same_bits, create_filled_cache, generate_tokens
from readkv._support.device import allocate, open_device

PROFILE = readkv.Profile.rotation(KV_HEADS, DIM)
MAX_BYTES = 200_000


class MockTorch:
    """Records the size of each allocation, and raises `error` if it is set."""

    uint8 = "uint8"
    utils = SimpleNamespace(dlpack=SimpleNamespace(to_dlpack=lambda array: array.dlpack()))
    cuda = SimpleNamespace(
        is_initialized=lambda: True,
        current_stream=lambda _: SimpleNamespace(cuda_stream=0),
        OutOfMemoryError=RuntimeError,
    )

    def __init__(self):
        self.sizes, self.error = [], None

    def empty(self, size, dtype, device):
        if self.error or size > MAX_BYTES:
            raise self.error or RuntimeError("CUDA out of memory")
        self.sizes.append(size)
        return allocate(open_device(device), [size], dtype)


@pytest.fixture
def mock_torch(monkeypatch):
    torch = MockTorch()
    monkeypatch.setitem(sys.modules, "torch", torch)
    return torch


def test_pages_come_from_pytorch_once_it_uses_cuda(rng, request, tmp_path):
    k, v = generate_tokens(rng, 130)

    def edit(cache):
        cache.append(k, v)
        cache.drop(200)
        return copy.deepcopy(cache)

    expected = edit(create_filled_cache("cuda", k, v))
    torch = request.getfixturevalue("mock_torch")
    edit(create_filled_cache("cuda", k, v)).save(tmp_path / "cache")
    cache = readkv.Cache.load(tmp_path / "cache", "cuda")
    page_bytes = cache.nbytes // 2
    pool_sizes = [size for size in torch.sizes if size >= page_bytes]
    assert pool_sizes == [pages * page_bytes for pages in (2, 3, 2, 2)]
    with pytest.raises(MemoryError, match="CUDA out of memory"):
        cache.append(*generate_tokens(rng, 1000))
    assert_same_bits(cache.dequantize(), expected.dequantize())


def test_exceptions_in_the_allocator_propagate_and_lose_nothing(rng, mock_torch):
    k, v = generate_tokens(rng, 400)
    cache = create_filled_cache("cuda", k, v, profile=PROFILE)
    expected = cache.dequantize()
    mock_torch.error = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        cache.append(k[:, :, :200], v[:, :, :200])
    assert_same_bits(cache.dequantize(), expected)
    # A crop succeeds even if there is no memory for a smaller pool.
    mock_torch.error = RuntimeError("CUDA out of memory")
    cache.crop(5)
    assert_same_bits(cache.dequantize(), [side[:, :, :5] for side in expected])
