"""How Kernel passes arguments, shown on the source of the standard dequantize kernel."""

import re

import numpy as np
import pytest

import readkv
from commands import compile_to
from contract import DIM, KV_HEADS, Q_HEADS, assert_same_bits, create_filled_cache, generate_tokens
from foreign import ForeignArray

NO_STARTS = None  # An optional array, left out


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    directory = tmp_path_factory.mktemp("kernel")
    compile_to(directory, "host", KV_HEADS, KV_HEADS, DIM, "--kernels", "dequantize")
    return (directory / "dequantize.mlir").read_text()


def get_profile_arguments(profile):
    return [
        profile.key_mean,
        profile.key_basis.swapaxes(1, 2).copy(),
        profile.value_mean,
        profile.value_basis.swapaxes(1, 2).copy(),
    ]


def test_host_and_device_arrays_are_written(device, rng, source):
    cache = create_filled_cache(device, *generate_tokens(rng, 40))
    gapped = np.full((1, KV_HEADS, 80, DIM), 7, np.float32)
    values = ForeignArray(np.zeros((1, KV_HEADS, 40, DIM), np.float32), device)
    kernel = readkv.Kernel(source, device)
    kernel(
        cache,
        NO_STARTS,
        gapped[:, :, ::2],
        values,
        *get_profile_arguments(cache.profile),
        np.int64(3),
    )
    assert_same_bits([gapped[:, :, ::2], values.read()], cache.dequantize(3))
    assert (gapped[:, :, 1::2] == 7).all()
    assert kernel.describe()["arguments"][-1]["name"] == "bits"


def test_invalid_arguments_are_rejected(device, rng, source):
    k, v = generate_tokens(rng, 4)
    cache, kernel = create_filled_cache(device, k, v), readkv.Kernel(source, device)
    profile = get_profile_arguments(cache.profile)
    with pytest.raises(ValueError, match="arguments"):
        kernel(cache, NO_STARTS, k, v, *profile)
    with pytest.raises(ValueError, match=r"argument 8 \(bits\) must be a whole number"):
        kernel(cache, NO_STARTS, k, v, *profile, 2.5)
    with pytest.raises(ValueError, match=r"argument 2 \(keys\) must have type f32"):
        kernel(cache, NO_STARTS, k.astype(np.float16), v, *profile, 2)
    with pytest.raises(TypeError, match=r"argument 2 \(keys\): expected a NumPy"):
        kernel(cache, NO_STARTS, "keys", v, *profile, 2)
    with pytest.raises(TypeError, match="None can only stand for an optional array"):
        kernel(cache, NO_STARTS, k, v, *profile, None)
    cache.drop(1)
    with pytest.raises(ValueError, match="expected a cache with no dropped tokens"):
        kernel(cache, NO_STARTS, k, v, *profile, 2)
    for options in ({"stored_bits": 4}, {"code": "lloyd"}):
        with pytest.raises(ValueError, match=r"argument 0 .*expected a cache of layout"):
            kernel(create_filled_cache(device, k, v, **options), NO_STARTS, k, v, *profile, 2)


def test_read_only_results_are_rejected_and_read_only_inputs_are_not(device, rng, source):
    cache, kernel = (
        create_filled_cache(device, *generate_tokens(rng, 4)),
        readkv.Kernel(source, device),
    )
    keys, values = np.zeros((2, 1, KV_HEADS, 4, DIM), np.float32)
    profile = get_profile_arguments(cache.profile)
    assert not profile[0].flags.writeable
    values.flags.writeable = False
    with pytest.raises(ValueError, match=r"argument 3 \(values\): expected a writable array"):
        kernel(cache, NO_STARTS, keys, values, *profile, 8)
    assert not keys.any()
    assert not values.any()
    repeated = np.lib.stride_tricks.as_strided(keys, strides=(0, 0, 0, 4))
    with pytest.raises(
        ValueError, match=r"argument 3 \(values\): expected a result with no stride"
    ):
        kernel(cache, NO_STARTS, keys, repeated, *profile, 8)


def test_unnamed_arguments_are_numbered_as_the_caller_passed_them(rng, source):
    kernel = readkv.Kernel(re.sub(r'readkv\.name = "\w+"', "", source))
    k, v = generate_tokens(rng, 4)
    cache = create_filled_cache("cpu", k, v)
    with pytest.raises(ValueError, match=r"^argument 3 must have type f32"):
        kernel(cache, NO_STARTS, k, v.astype(np.float16), *get_profile_arguments(cache.profile), 8)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("append", {"pages"}),
        ("dequantize", {"keys", "values"}),
        ("attend", {"output", "lse", "key_depths", "value_depths", "bits_read"}),
    ],
)
def test_launch_data_lists_the_written_arguments(name, expected):
    plan = readkv.Plan(q_heads=Q_HEADS, kv_heads=KV_HEADS, head_dim=DIM, kernels=[name])
    launch = plan.describe()["kernels"][name]
    assert {launch["arguments"][index]["name"] for index in launch["written"]} == expected


def test_invalid_source_gets_a_diagnostic(device):
    with pytest.raises(readkv.CompileError, match=r"readkv\.nonsense"):
        readkv.Kernel("func.func @f() {\n  readkv.nonsense\n  return\n}", device)
