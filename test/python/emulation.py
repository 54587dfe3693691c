"""What avx512.py and aarch64.py share: loading a rebuilt image, and the tests that it must pass."""

import contextlib
import ctypes
import json
from typing import NamedTuple

import numpy as np
import pytest

import contract
import readkv
import reference
from commands import compile_to
from contract import (
    KV_HEADS,
    RATES,
    assert_same_bits,
    check_stored_codes,
    create_filled_cache,
    generate_queries,
    generate_tokens,
)

KERNELS = ("append", "attend", "dequantize")


class Case(NamedTuple):
    """One plan on one emulated CPU."""

    cpu: str
    dim: int
    group: int
    code: str
    budget: str

    def __str__(self):
        return "{}-dim{}-group{}-{}-{}".format(*self)

    @property
    def q_heads(self):
        return KV_HEADS * self.group

    def compile_to(self, directory):
        shape = self.q_heads, KV_HEADS, self.dim
        flags = "--code", self.code, "--budget", self.budget
        compile_to(directory, "host", *shape, *flags, READKV_CPU=self.cpu)

    def create_cache(self, k, v, **options):
        return create_filled_cache("cpu", k, v, code=self.code, **options)

    def generate_queries(self, rng):
        return generate_queries(rng, q_heads=self.q_heads, dim=self.dim)


def _compute_checksum(manifest, image):
    """As runtime/store/KernelDirectory.cpp computes it."""

    class Hash(ctypes.Structure):
        _fields_ = (("low", ctypes.c_uint64), ("high", ctypes.c_uint64))

    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_128bits
    xxh3.restype = Hash
    rest = {key: value for key, value in manifest.items() if key != "checksum"}
    data = json.dumps(rest, sort_keys=True, separators=(",", ":")).encode() + image
    digest = xxh3(data, ctypes.c_size_t(len(data)))
    return f"{digest.high:016x}{digest.low:016x}"


def read_manifest(kernel):
    return json.loads(kernel.with_suffix(".json").read_text())


def replace_image(kernel, image, offsets):
    """Gives a compiled kernel code that this machine can run. `offsets` has each phase's symbol."""
    manifest = read_manifest(kernel)
    manifest["features"] = []
    for phase in manifest["phases"]:
        phase["offset"] = offsets[phase["symbol"]]
    manifest["checksum"] = _compute_checksum(manifest, image)
    kernel.with_suffix(".bin").write_bytes(image)
    kernel.with_suffix(".json").write_text(json.dumps(manifest))


@contextlib.contextmanager
def load_kernels_from(directory, case):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("READKV_KERNEL_DIR", str(directory))
        shape = {"q_heads": case.q_heads, "kv_heads": KV_HEADS, "head_dim": case.dim}
        plan = readkv.Plan(**shape, code=case.code, budget=case.budget)
        assert {kernel["origin"] for kernel in plan.describe()["kernels"].values()} == {"folder"}
        yield


# Runs on a GPU leave these out, as those machines have no LLVM.
@pytest.mark.simulator
class Contract:
    """Needs a fixture `case`: a Case whose kernels are loaded."""

    #: How many tokens are dequantized at every depth.
    dequantized_token_count = 600

    def test_attend_satisfies_the_contract(self, case, rng):
        for length in (33, 1100):
            k, v = generate_tokens(rng, length, dim=case.dim)
            cache, q = case.create_cache(k, v), case.generate_queries(rng)
            options = {"coded": contract.recover_codes(cache), "budget": case.budget}
            errors = [
                contract.check_attend(cache, k, v, q, rate, **options).compute_error()
                for rate in RATES
            ]
            assert errors[-1] < 0.03, errors

    def test_attend_reads_keys_at_every_depth(self, case, rng):
        k, v = generate_tokens(rng, 600, dim=case.dim)
        profile = contract.create_identity_profile(dim=case.dim, token_scales=True)
        cache = case.create_cache(k, v, profile=profile)
        q = case.generate_queries(rng) * np.geomspace(3, 1e-3, case.dim, dtype=np.float32)
        _, _, key_depths, _ = contract.attend_with_info(cache, q, (4, 4), budget=case.budget)
        expected = range(0, 9, reference.CODES[case.code].digit_bits)
        np.testing.assert_array_equal(np.unique(key_depths), expected)
        contract.check_attend(cache, k, v, q, (4, 4), budget=case.budget)

    def test_append_matches_the_reference_codes(self, case, rng):
        k, v = generate_tokens(rng, 600, dim=case.dim)
        first = [x[:, :, : self.dequantized_token_count] for x in (k, v)]
        check_stored_codes(case.create_cache(*first), *first)

        pieces = readkv.Cache(KV_HEADS, case.dim, device="cpu", code=case.code)
        for part in np.split(np.arange(600), [1, 63, 66, 511, 513]):
            pieces.append(k[:, :, part], v[:, :, part])
        assert_same_bits(pieces.dequantize(), case.create_cache(k, v).dequantize())
