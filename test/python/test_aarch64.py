"""The contract on images that were cross-compiled for AArch64, under qemu (aarch64.py)."""

import contextlib
import platform
import re
import shutil

import pytest

import aarch64
import emulation
from emulation import Case

pytestmark = pytest.mark.simulator


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    assert platform.machine() == "x86_64", "the images that forward to qemu are x86 code"
    return aarch64.compile_runner(tmp_path_factory.mktemp("runner"))


@pytest.fixture(
    scope="module",
    params=[
        Case("neoverse-n1", 128, 4, "uniform", "split"),
        Case("cortex-a72", 64, 3, "uniform", "split"),
        Case("neoverse-n1", 64, 4, "lloyd", "head"),
    ],
    ids=str,
)
def compiled(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param.cpu)
    request.param.compile_to(directory)
    return request.param, directory


@pytest.fixture(scope="module")
def case(compiled, runner, tmp_path_factory):
    case, original = compiled
    directory = shutil.copytree(original, tmp_path_factory.mktemp("forwarded"), dirs_exist_ok=True)
    with contextlib.ExitStack() as stack:
        for name in emulation.KERNELS:
            stack.enter_context(aarch64.forward_to_qemu(directory / name, runner, case.cpu))
        with emulation.load_kernels_from(directory, case):
            yield case


class TestAArch64(emulation.Contract):
    dequantized_token_count = 70  # qemu is slow at floating point.


def test_attend_uses_table_lookups_and_dot_product_instructions(compiled):
    case, directory = compiled
    assembly = aarch64.disassemble(directory / "attend.bin")
    # A table's bytes may happen to read as an instruction, but not as many.
    tbl, dot = (len(re.findall(rf"\t{name}\t", assembly)) >= 8 for name in ("tbl", "[su]dot"))
    assert tbl or case.code == "uniform"
    assert dot == (case.cpu == "neoverse-n1")
