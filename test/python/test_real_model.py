"""Activations of SmolLM2, through the CPU code and the PTX."""

import runpy

import numpy as np
import pytest
import safetensors.numpy

import contract
import readkv
from contract import ACTIVATIONS_PATH, create_filled_cache


@pytest.mark.parametrize("method", [None, "auto", "paper"])
def test_contract_holds_and_more_bits_lower_the_error(device, method):
    data = safetensors.numpy.load_file(ACTIVATIONS_PATH)
    k, v, q = data["keys"], data["values"], data["queries"][:, :, -16:]
    samples = [data[f"calibration_{name}"] for name in ("keys", "values", "queries")]

    def measure_errors(stored_bits, *rates):
        profile = method and readkv.Profile.fit(*samples, method, stored_bits=stored_bits)
        cache = create_filled_cache(device, k, v, stored_bits=stored_bits, profile=profile)
        options = {"dtype": "float16", "coded": contract.recover_codes(cache)}
        return [
            contract.check_attend(cache, k, v, q, rate, **options).compute_error() for rate in rates
        ]

    at_8, at_4, at_2 = measure_errors(8, (8, 8), (4, 4), (3, 1))
    (plain_4,) = measure_errors(4, (4, 4))
    assert at_8 < at_4 < at_2
    assert at_4 < plain_4, "choosing 4 of 8 bits must beat storing 4"


# At 6 bits of the uniform code, which clips nothing, a rotation is as good.
@pytest.mark.parametrize(("code", "stored_bits"), [("lloyd", 3), ("uniform", 4), ("lloyd", 6)])
def test_basis_fitted_for_few_stored_bits_outperforms_a_rotation_at_full_depth(code, stored_bits):
    data = safetensors.numpy.load_file(ACTIVATIONS_PATH)
    k, v, q = data["keys"], data["values"], data["queries"][:, :, -16:]
    samples = [data[f"calibration_{name}"] for name in ("keys", "values", "queries")]

    def measure_error(profile):
        cache = create_filled_cache(
            "cpu", k, v, stored_bits=stored_bits, profile=profile, code=code
        )
        return contract.check_attend(cache, k, v, q, stored_bits, dtype="float16").compute_error()

    fitted = readkv.Profile.fit(*samples, stored_bits=stored_bits)
    assert measure_error(fitted) < measure_error(readkv.Profile.fit(*samples[:2]))


def test_demo_rounds_to_fp8_as_ml_dtypes_does():
    ml_dtypes = pytest.importorskip("ml_dtypes")
    round_to_fp8 = runpy.run_path(str(ACTIVATIONS_PATH.parents[1] / "demo.py"))["round_to_fp8"]
    numbers = np.arange(2**16, dtype=np.uint16).view(np.float16)
    numbers = numbers[np.isfinite(numbers)].astype(np.float32)
    expected = numbers.clip(-448, 448).astype(ml_dtypes.float8_e4m3fn).astype(np.float64)
    np.testing.assert_array_equal(round_to_fp8(numbers), expected)
