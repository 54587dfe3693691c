"""The contract on the AVX-512 and VNNI lowerings, which this machine need not have (avx512.py)."""

import pytest

import avx512
import emulation
from emulation import Case


@pytest.fixture(scope="module")
def intrinsics(tmp_path_factory):
    return avx512.compile_intrinsics(tmp_path_factory.mktemp("simde"))


@pytest.fixture(
    scope="module",
    params=[
        Case("icelake-server", 64, 7, "lloyd", "head"),
        Case("icelake-server", 128, 4, "uniform", "split"),
        Case("alderlake", 64, 7, "uniform", "split"),
    ],
    ids=str,
)
def case(request, tmp_path_factory, intrinsics):
    directory = tmp_path_factory.mktemp(request.param.cpu)
    avx512.compile_kernels(directory, intrinsics, request.param)
    with emulation.load_kernels_from(directory, request.param):
        yield request.param


class TestX86(emulation.Contract):
    pass
