"""What `cmake --install` leaves. test_manual.py builds and runs the examples against it."""

from pathlib import Path

import pytest

from commands import run
from user import BUILD, ROOT

KERNEL = ROOT / "examples/attention.mlir"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after it was installed."""
    directory = tmp_path_factory.mktemp("installation")
    run("cmake", "--install", BUILD, "--prefix", directory / "first")
    return (directory / "first").rename(directory / "moved")


def configure(prefix, request, *options):
    Path("CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.20)\nproject(User NONE)\nfind_package(ReadKV {request})"
    )
    return run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", *options, check=False)


def test_nothing_points_at_the_checkout_or_the_first_prefix(prefix):
    files = [*prefix.rglob("*.cmake"), *prefix.rglob("*.pc")]
    texts = [file.read_text() for file in files]
    texts += [run("readelf", "-d", file).stdout for file in prefix.glob("[bl]i[nb]/*[to]")]
    assert len(texts) > len(files) > 4
    assert not [text for text in texts if str(ROOT) in text or "/first" in text]


def test_c_api_needs_no_llvm(prefix):
    without = ("-DCMAKE_DISABLE_FIND_PACKAGE_LLVM=ON", "-DCMAKE_DISABLE_FIND_PACKAGE_MLIR=ON")
    assert configure(prefix, "REQUIRED", *without).returncode == 0
    message = configure(prefix, "REQUIRED COMPONENTS MLIR", *without).stderr
    assert "The component MLIR needs LLVM and MLIR 22" in message


@pytest.mark.parametrize(
    ("request_", "reason"),
    [("0.1 REQUIRED", 'requested version "0.1"'), ("REQUIRED COMPONENTS CUDA", "got CUDA")],
)
def test_other_versions_and_components_are_rejected(prefix, request_, reason):
    process = configure(prefix, request_)
    assert process.returncode == 1
    assert reason in " ".join(process.stderr.split())


@pytest.mark.parametrize("target", ["sm_90", "host"])
@pytest.mark.parametrize("kinds", [["dialect"], ["dialect", "pass"]])
def test_stock_mlir_opt_lowers_as_readkv_opt_does(prefix, target, kinds):
    pipeline = f"--pass-pipeline=builtin.module(readkv-pipeline{{target={target}}})"
    plugin = [f"--load-{kind}-plugin={prefix}/lib/ReadKVPlugin.so" for kind in kinds]
    lowered = run("mlir-opt-22", *plugin, pipeline, KERNEL).stdout
    assert "llvm.func" in lowered
    assert lowered == run(prefix / "bin/readkv-opt", pipeline, KERNEL).stdout
