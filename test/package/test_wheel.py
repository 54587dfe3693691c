"""The wheel that ./dev wheel leaves."""

import importlib.util
import json
import re
import shlex
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from commands import run
from user import (
    LATER_PYTHON,
    ROOT,
    TORCH_PYTHON,
    check_decodes_and_emits_ptx,
    create_environment,
    pip,
)

DECODE = """
def decode():
    import numpy as np, readkv
    v = np.random.default_rng(0).standard_normal((1, 2, 300, 64), np.float32)
    cache = readkv.Cache(2, 64)
    cache.append(v, v)
    out = cache.attend(4 * v[:, :, 7:8], read_bits=4)
    assert np.abs(out - v[:, :, 7:8]).max() < 0.1
"""


@pytest.fixture(scope="module")
def package(python):
    (directory,) = python.parents[1].glob("lib/python3*/site-packages/readkv")
    return directory


def test_wheel_is_small_and_satisfies_its_platform_tag(wheel):
    assert wheel.stat().st_size < 30e6
    report = json.loads(run(sys.executable, "-m", "auditwheel", "show", "--json", wheel).stdout)
    required, claimed = (
        int(re.fullmatch(r".*manylinux_2_(\d+)_\w+", tag)[1])
        for tag in (report["overall_tag"], wheel.stem)
    )
    assert required <= claimed


def test_wheel_has_the_licenses_of_what_it_embeds(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if ".dist-info/licenses/" in name]
        texts = {Path(name).stem: archive.read(name).decode() for name in names}
    assert "LLVM Exceptions to the Apache 2.0 License" in texts["LLVM"]
    assert "TERMS AND CONDITIONS" in texts["Apache-2.0"]
    assert "GCC RUNTIME LIBRARY EXCEPTION" in texts["libstdc++"]
    linked = ("MLIR", "zstd", "zlib", "nanobind")
    for library in (*linked, "Eigen", "fmt", "xxHash", "nlohmann-json", "robin-map"):
        assert "Copyright" in texts[library]


def test_wheel_needs_only_numpy_and_safetensors(python, package):
    installed = json.loads(pip(python, "list", "--format=json").stdout)
    assert {entry["name"] for entry in installed} == {"readkv", "numpy", "safetensors"}
    (metadata,) = package.parent.glob("readkv-*/METADATA")
    extras = re.findall(r"Provides-Extra: (\w+)", metadata.read_text())
    assert {"torch", "transformers", "plot"} <= set(extras)


def test_wheel_binaries_need_only_the_c_library_and_export_only_their_entries(package):
    binaries = [*package.rglob("*.so"), package / "bin/readkv-opt"]
    assert len(binaries) == 5
    for binary in binaries:
        needed = re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "-d", binary).stdout)
        stems = {re.sub(r"(-x86-64|-aarch64)?\.so.*", "", name) for name in needed}
        assert "libc" in stems
        assert stems <= {"libc", "libm", "libgcc_s", "ld-linux", "libreadkv", "libreadkv-compiler"}
        exported = run("nm", "-Dj", "--defined-only", binary).stdout.split()
        assert [name for name in exported if not name.startswith(("readkv_", "PyInit_"))] == []


def test_wheel_decodes_and_emits_ptx(python):
    check_decodes_and_emits_ptx(python)


def test_c_program_builds_against_it(python, package):
    flags = shlex.split(run(python.with_name("readkv"), "info", "--cflags", "--libs").stdout)
    run("cc", ROOT / "examples/c/attend.c", "-o", "attend", *flags, "-lm")
    assert f"{package}/lib/libreadkv.so.0" in run("ldd", "attend").stdout
    assert "closest to token 42" in run("./attend", "cpu").stdout


def test_wheel_works_in_a_later_python(wheel, tmp_path):
    check_decodes_and_emits_ptx(create_environment(tmp_path / "later", wheel, python=LATER_PYTHON))


def test_type_checker_sees_its_types(python):
    Path("program.py").write_text("import readkv\nreadkv.Cache(8, '128')\n")
    mypy = (sys.executable, "-m", "mypy", "--python-executable", python)
    report = run(*mypy, "program.py", check=False).stdout
    assert 'Argument 2 to "Cache" has incompatible type "str"; expected "int"' in report
    assert "Found 1 error" in report


def test_plot_names_its_missing_extra(python):
    process = run(python.with_name("readkv"), "explain", "--plot", "depths.png", check=False)
    assert (process.returncode, process.stdout) == (1, "")
    assert "--plot needs the package matplotlib" in process.stderr


@pytest.mark.parametrize("order", ["triton(); decode(); triton()", "decode(); triton()"])
def test_wheel_works_with_tritons_llvm_loaded(python, order):
    """Triton's symbols are made global, which is the worst case."""
    Path("triton").symlink_to(Path(importlib.util.find_spec("triton").origin).parent)
    script = """
import os, sys
sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)

def triton():
    from triton._C.libtriton import ir, llvm
    ir.load_dialects(ir.context())
    llvm.init_targets()
    source, triple = "define ptx_kernel void @empty() { ret void }", "nvptx64-nvidia-cuda"
    ptx = llvm.translate_to_asm(source, triple, "sm_90", "", [], False, False, False)
    assert ".entry empty" in ptx
"""
    emit = "from readkv._tools.cli import main; main('compile --target sm_90 --q-heads 2 "
    emit += "--kv-heads 2 --head-dim 64 --kernels attend -o kernels'.split())"
    run(python, "-c", f"{script}{DECODE}\n{order}\n{emit}")
    assert "mma.sync" in Path("kernels/attend.ptx").read_text()


def test_pytorch_imports_after_it_in_a_conda_environment(package):
    """Such an environment has a newer libstdc++ and libgcc than the system."""
    shutil.copytree(package, "readkv")
    script = "import sys; sys.path.insert(0, 'readkv'); import _core; sys.path.pop(0); import torch"
    maps = run(TORCH_PYTHON, "-c", f"{script}; print(open('/proc/self/maps').read())").stdout
    loaded = {Path(path).parent for path in re.findall(r"/\S*lib(?:stdc\+\+|gcc_s)\S*", maps)}
    assert loaded == {(TORCH_PYTHON.parents[1] / "lib").resolve()}
