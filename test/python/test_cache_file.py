"""Cache.save, Cache.load and pickling."""

import copy
import json
import os
import pickle
import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import readkv
import reference
from contract import (
    DIM,
    KV_HEADS,
    assert_same_bits,
    attend_with_info,
    create_filled_cache,
    generate_queries,
    generate_tokens,
)
from geometries import SMALL
from readkv._cache import cache_file

FIXTURES = Path(__file__).parent
SMALL_OPTIONS = [
    {"kv_heads": g.kv_heads, "dim": g.dim, "value_dim": g.value_dim, "stored_bits": g.stored_bits}
    for g in SMALL
]


def create_edited_cache(device, rng, stored_bits=8, code=None, profile=None, **sizes):
    """Ragged sequences with shared pages, dropped tokens and an empty sequence."""
    k, v = generate_tokens(rng, 700, 2, **sizes)
    cache = create_filled_cache(device, k, v, stored_bits=stored_bits, code=code, profile=profile)
    cache.select([0, 1, 1, 0])
    cache.crop([700, 650, 333, 0])
    cache.drop([300, 5, 0, 0])
    return cache


def assert_same_tokens(first, second):
    assert first.lengths == second.lengths
    assert (first.code, first.stored_bits) == (second.code, second.stored_bits)
    for a, b in zip(first.dequantize(), second.dequantize(), strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=1e-5)  # Targets round sums differently.


@pytest.mark.parametrize(
    ("device", "options"),
    [("cpu", {}), ("cpu", {"stored_bits": "compact"}), ("cpu", {"code": "lloyd"}), ("cuda", {})],
    ids=str,
)
def test_a_loaded_cache_continues_as_the_original(device, rng, tmp_path, options):
    original = create_edited_cache(device, rng, **options)
    original.save(tmp_path / "cache")
    loaded = readkv.Cache.load(tmp_path / "cache", device)
    assert (loaded.device, loaded.nbytes) == (original.device, original.nbytes)
    k, v = generate_tokens(rng, 70, 4)
    q = generate_queries(rng, 4, count=1)
    for cache in (original, loaded):
        cache.append(k, v)
    assert_same_bits(loaded.dequantize(), original.dequantize())
    reader = (
        {"read_bits": 3} if original.code == "lloyd" else {"read_bits": None, "tolerance": 0.03}
    )
    assert_same_bits(attend_with_info(loaded, q, **reader), attend_with_info(original, q, **reader))


@pytest.mark.parametrize(
    "options", [{"stored_bits": "compact"}, {"code": "lloyd"}, *SMALL_OPTIONS], ids=str
)
def test_a_file_moves_between_targets_with_its_exact_codes(rng, tmp_path, options):
    on_cpu = create_edited_cache("cpu", rng, **options)
    on_cpu.crop(200)  # The simulator is slow.
    on_cpu.save(tmp_path / "cpu")
    on_gpu = readkv.Cache.load(tmp_path / "cpu", "cuda")
    assert_same_tokens(on_gpu, on_cpu)
    on_gpu.save(tmp_path / "gpu")
    assert_same_bits(readkv.Cache.load(tmp_path / "gpu").dequantize(), on_cpu.dequantize())


def test_lloyd_pages_of_one_cpu_load_on_another(rng, tmp_path, monkeypatch):
    original = create_edited_cache("cpu", rng, code="lloyd")
    original.save(tmp_path / "cache")
    original.dequantize()  # Loads its kernel for this CPU.
    monkeypatch.setenv("READKV_CPU", "x86-64")
    assert_same_tokens(readkv.Cache.load(tmp_path / "cache"), original)


def unpack_codes(packed, bits):
    planes = np.unpackbits(packed, bitorder="little").reshape(-1, bits)
    return planes @ (1 << np.arange(bits))


def dequantize_as_documented(path):
    """The first head of the first sequence, by the description in docs/file-formats.md."""
    tensors = {n.removeprefix("cache/"): t for n, t in safetensors.numpy.load_file(path).items()}
    with safetensors.safe_open(path, "numpy") as file:
        settings = json.loads(file.metadata()["sections"])["cache"]
    dim, (key_bits, value_bits) = settings["key_dim"], settings["stored_bits"]
    key_bits = (
        np.repeat([8, 6, 4], [dim // 8, 3 * dim // 8, dim // 2])
        if key_bits == 5.25
        else np.full(dim, key_bits)
    )
    centroids = reference.CODES[settings["code"]].centroids
    if settings["code"] == "lloyd":  # A sign bit, and then the magnitude's cell.
        centroids = [np.concatenate([c[c > 0], -c[c > 0]]) for c in centroids]
    keys, values = [], []
    for block in tensors["block_table"][0]:
        channels = np.split(tensors["key_codes"][block, 0], np.cumsum(key_bits * 16)[:-1])
        pairs = zip(channels, key_bits, strict=True)
        keys.append(np.transpose([centroids[bits][unpack_codes(c, bits)] for c, bits in pairs]))
        codes = unpack_codes(tensors["value_codes"][block, 0], value_bits)
        values.append(centroids[value_bits][codes].reshape(128, -1))
    for side, blocks in (("key", keys), ("value", values)):
        scale_bits = tensors[f"{side}_scales"][tensors["block_table"][0], 0].reshape(-1, 1)
        scaled = np.concatenate(blocks) * (scale_bits.astype(np.uint32) << 16).view(np.float32)
        vectors = tensors[f"{side}_mean"][0] + scaled @ tensors[f"{side}_basis"][0].T
        yield vectors[tensors["starts"][0] : tensors["ends"][0]]


@pytest.mark.parametrize("name", ["compact", "lloyd"])
def test_version_1_files_open(device, name):
    """The files hold these sinusoids, less 3 dropped tokens. They must never be regenerated."""
    path = FIXTURES / f"cache-v1-{name}.safetensors"
    cache = readkv.Cache.load(path, device)
    assert cache.lengths == [137, 17]
    phases = np.arange(3, 140)[:, None] * np.arange(1, 33) * 0.37
    expected = np.sin(phases), np.cos(phases) + 1
    for dequantized, documented, original in zip(
        cache.dequantize(), dequantize_as_documented(path), expected, strict=True
    ):
        np.testing.assert_allclose(dequantized[0, 0], documented, atol=1e-5)
        np.testing.assert_array_equal(dequantized[1, 0, :17], dequantized[0, 0, :17])
        assert np.sqrt(np.square(dequantized[0, 0] - original).mean()) < 0.15


def test_removed_tokens_are_not_in_the_file(rng, tmp_path):
    k, v = generate_tokens(rng, 300)
    saved = []
    for _ in range(2):
        for side in (k, v):
            side[:, :, :10], side[:, :, 200:] = (
                generate_tokens(rng, 10)[0],
                generate_tokens(rng, 100)[0],
            )
        cache = create_filled_cache("cpu", k, v, profile=readkv.Profile.rotation(KV_HEADS, DIM))
        cache.crop(200)
        cache.drop(10)
        cache.save(tmp_path / "cache")
        saved.append(dict(sorted(safetensors.numpy.load_file(tmp_path / "cache").items())).values())
    assert_same_bits(*saved)


def test_a_profile_without_token_scales_and_nan_tokens_are_kept(rng, tmp_path):
    k, v = generate_tokens(rng, 90)
    profile = readkv.Profile.fit(k + 1, v, method="paper")
    k[0, 1, 7] = np.nan
    cache = create_filled_cache("cpu", k, v, profile=profile)
    cache.save(tmp_path / "cache")
    loaded = readkv.Cache.load(tmp_path / "cache")
    assert not loaded.profile.token_scales
    assert_same_bits(loaded.dequantize(), cache.dequantize())


@pytest.mark.parametrize("length", [0, 5, 200])
def test_pickle_and_copies_are_independent(device, rng, length):
    k, v = generate_tokens(rng, length + 150, 2)
    cache = create_filled_cache(device, k[:, :, :length] + 50, v[:, :, :length])
    others = [pickle.loads(pickle.dumps(cache)), copy.copy(cache), copy.deepcopy(cache)]
    for each in (cache, *others):
        assert (each.device, each.lengths) == (cache.device, [length] * 2)
        each.append(k[:, :, length:] + 50, v[:, :, length:])
        assert_same_bits(each.dequantize(), cache.dequantize())


@pytest.mark.torch
def test_torch_save(rng, tmp_path):
    torch = pytest.importorskip("torch")
    cache = create_edited_cache("cpu", rng)
    torch.save({"cache": cache, "profile": cache.profile}, tmp_path / "checkpoint")
    loaded = torch.load(tmp_path / "checkpoint", weights_only=False)
    assert_same_bits(loaded["cache"].dequantize(), cache.dequantize())
    assert_same_bits([loaded["profile"].key_basis], [cache.profile.key_basis])


def test_damage_anywhere_is_rejected(rng, tmp_path):
    data, path = (FIXTURES / "cache-v1-compact.safetensors").read_bytes(), tmp_path / "damaged"
    header_end = len(data[: 8 + int.from_bytes(data[:8], "little")].rstrip())
    damaged = [data[:size] for size in (0, 5, 100, len(data) - 1)] + [data + b"\0"]
    for index in [*range(header_end), *rng.integers(header_end + 8, len(data), 50)]:
        flipped = data[index] ^ 1 << rng.integers(8)
        damaged.append(data[:index] + bytes([flipped]) + data[index + 1 :])
    for contents in damaged:
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=r"damaged: (the file is damaged|expected .*format)"):
            readkv.Cache.load(path)


def test_other_formats_and_versions_are_rejected(rng, tmp_path):
    cache, path = create_filled_cache("cpu", *generate_tokens(rng, 3)), tmp_path / "file"
    with pytest.raises(FileNotFoundError):
        readkv.Cache.load(path)
    cache.profile.save(path)
    with pytest.raises(
        ValueError, match="expected the format 'readkv-cache', got 'readkv-profile'"
    ):
        readkv.Cache.load(path)
    cache.save(path)
    path.write_bytes(path.read_bytes().replace(b'"format_version":"1"', b'"format_version":"9"'))
    with pytest.raises(ValueError, match="got 9; a later release"):
        readkv.Cache.load(path)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("block_table", lambda table: table + 9),
        ("block_table", lambda table: table * 0 - 1),
        ("ends", lambda ends: ends + 1000),
        ("starts", lambda starts: starts - 1),
        ("key_codes", lambda codes: codes[:, :, 1:]),
        ("value_scales", lambda scales: scales.astype(np.float16)),
    ],
)
def test_inconsistent_tensors_with_a_valid_checksum_are_rejected(rng, tmp_path, name, change):
    tensors, settings = create_filled_cache("cpu", *generate_tokens(rng, 200))._export_state()
    state = cache_file.State(dict(tensors) | {name: change(tensors[name])}, settings)
    cache_file.write_sections(tmp_path / "cache", "readkv-cache", {"cache": state})
    with pytest.raises(ValueError, match=name):
        readkv.Cache.load(tmp_path / "cache")


def test_file_system_errors_name_the_path(rng, tmp_path):
    cache = create_filled_cache("cpu", *generate_tokens(rng, 3))
    with pytest.raises(FileNotFoundError) as error:
        cache.save(tmp_path / "missing" / "cache")
    assert error.value.filename == str(tmp_path / "missing" / "cache")
    for function in (cache.save, readkv.Cache.load):
        with pytest.raises(IsADirectoryError):
            function(tmp_path)
        with pytest.raises(ValueError, match="null byte"):
            function(f"{tmp_path}/cache\0")
    (tmp_path / "link").symlink_to("target")
    cache.save(tmp_path / "link")
    assert readkv.Cache.load(tmp_path / "target").lengths == [3]


@pytest.mark.parametrize("name", ["fifo", "link"])
def test_save_does_not_replace_a_special_file(rng, tmp_path, name):
    cache = create_filled_cache("cpu", *generate_tokens(rng, 3))
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "link").symlink_to("fifo")
    for save in (cache.save, cache.profile.save):
        with pytest.raises(OSError, match="Invalid argument") as error:
            save(tmp_path / name)
        assert error.value.filename == str(tmp_path / name)
        assert (tmp_path / "fifo").is_fifo()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fifo", "link"]


def test_a_failed_save_keeps_the_previous_file(rng, tmp_path):
    cache, path = create_filled_cache("cpu", *generate_tokens(rng, 200)), tmp_path / "cache"
    cache.save(path)
    path.chmod(0o640)
    previous = path.read_bytes()
    cache.append(*generate_tokens(rng, 2000))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(previous), limits[1]))
    try:
        with pytest.raises(OSError, match=str(path)):
            cache.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], previous)
    cache.save(path)
    assert path.stat().st_mode & 0o777 == 0o640


MEASURE_LOAD = """
import re, sys, readkv
def get_bytes(name):
    return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
readkv.Cache.load(sys.argv[1])
before = get_bytes("VmRSS")
cache = readkv.Cache.load(sys.argv[2])
print((get_bytes("VmHWM") - before) / cache.nbytes)
"""


def test_loading_needs_little_more_memory_than_the_cache(rng, tmp_path):
    k, v = generate_tokens(rng, 8192)
    cache = create_filled_cache("cpu", k, v)
    cache.save(tmp_path / "small")
    for _ in range(23):
        cache.append(k, v)
    cache.save(tmp_path / "large")
    command = [sys.executable, "-c", MEASURE_LOAD, tmp_path / "small", tmp_path / "large"]
    assert float(subprocess.check_output(command)) < 1.2
