"""The command `readkv`, and what importing the package does."""

import json
import sys

import pytest

import readkv
from commands import compile_to, run, run_readkv
from contract import (
    DIM,
    KV_HEADS,
    Q_HEADS,
    assert_same_bits,
    attend_with_info,
    create_filled_cache,
    generate_queries,
    generate_tokens,
)
from engine import Engine
from readkv._tools.cli import OPT

KERNELS = ("append", "attend", "dequantize")


def test_compile_writes_the_ptx_that_readkv_opt_prints(tmp_path):
    compile_to(tmp_path, "sm_90", 32, 8, 128, READKV_CUDA_DRIVER="absent.so")
    assert {path.name for path in tmp_path.iterdir()} == {
        f"{name}.{kind}" for name in KERNELS for kind in ("mlir", "ptx", "json")
    }
    for name in KERNELS:
        printed = run(
            OPT, tmp_path / f"{name}.mlir", "--readkv-pipeline=target=sm_90", "--emit=ptx"
        )
        assert printed.stdout == (tmp_path / f"{name}.ptx").read_text()


def test_runtime_loads_what_compile_wrote(device, rng, tmp_path):
    target = "host" if device == "cpu" else readkv.info()["cuda"]["devices"][0]["target"]
    flags = ["--code", "lloyd", "--budget", "pooled", "--kernels", "append", "attend"]
    compile_to(tmp_path, target, Q_HEADS, KV_HEADS, DIM, *flags)
    options = {"code": "lloyd", "budget": "pooled", "kernels": ["append", "attend"]}
    engine = Engine(device, [[0]], kernel_dir=tmp_path, **options)
    assert {kernel["origin"] for kernel in engine.plan.describe()["kernels"].values()} == {"folder"}
    (k, v), q = generate_tokens(rng, 100), generate_queries(rng)
    engine.append(k, v)
    expected = attend_with_info(
        create_filled_cache(device, k, v, code="lloyd"), q, 4, budget="pooled"
    )
    assert_same_bits(engine.attend(q, 4), expected)


def test_runtime_loads_a_compact_tolerance_reader(rng, tmp_path):
    flags = ["--reader", "tolerance", "--stored-bits", "compact", "--kernels", "append", "attend"]
    compile_to(tmp_path, "host", Q_HEADS, KV_HEADS, DIM, *flags)
    options = {"reader": "tolerance", "stored_bits": "compact", "kernels": ["append", "attend"]}
    engine = Engine("cpu", [[0, 1, 2]], kernel_dir=tmp_path, **options)
    assert {kernel["origin"] for kernel in engine.plan.describe()["kernels"].values()} == {"folder"}
    (k, v), q = generate_tokens(rng, 300), generate_queries(rng)
    engine.append(k, v)
    expected = attend_with_info(
        create_filled_cache("cpu", k, v, stored_bits="compact"), q, None, tolerance=0.1
    )
    assert_same_bits(engine.attend(q, None, tolerance=0.1), expected)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (("sm_75", 8, 2, 64), "sm_75"),
        (("sm_90", 7, 2, 64), "7"),
        (("sm_90", 8, 2, 50), "50"),
        (("sm_90", 8, 2, 64, "--stored-bits", "8,9"), "9"),
        (("sm_90", 8, 2, 64, "--stored-bits", "7", "--code", "uniform"), "even"),
        (("sm_90", 8, 2, 64, "--stored-bits", "compact", "--code", "lloyd"), "compact"),
        (("sm_90", 8, 2, 64, "--reader", "tolerance", "--code", "lloyd"), "uniform"),
        (("sm_90", 8, 2, 64, "--reader", "tolerance", "--budget", "head"), "split"),
        (("sm_90", 8, 2, 64, "--query-block", "4"), "query_block"),
    ],
)
def test_compile_names_the_invalid_option(tmp_path, arguments, named):
    process = compile_to(tmp_path, *arguments, check=False)
    assert process.returncode == 1
    assert process.stderr.startswith("readkv: error: ")
    assert named in process.stderr
    assert not list(tmp_path.iterdir())


def test_info_lists_the_devices_and_the_cache(tmp_path):
    text = run_readkv("info", READKV_CACHE_DIR=str(tmp_path)).stdout
    labels = [line.split()[0] for line in text.splitlines()]
    assert {"readkv", "cpu", "cuda:0", "cache", "compiler"} <= set(labels)
    assert str(tmp_path) in text
    assert json.loads(run_readkv("info", "--json").stdout)["version"] == readkv.__version__


def test_without_a_driver_only_cuda_fails():
    assert "unavailable" in run_readkv("info", READKV_CUDA_DRIVER="absent.so").stdout
    script = "import readkv; readkv.Cache(2, 64); print('cpu'); readkv.Cache(2, 64, device='cuda')"
    process = run(sys.executable, "-c", script, check=False, READKV_CUDA_DRIVER="absent.so")
    assert process.stdout == "cpu\n"
    assert "UnavailableError" in process.stderr
    assert "absent.so" in process.stderr


def test_importing_loads_no_driver_compiler_or_torch():
    script = "import readkv; print(open('/proc/self/maps').read())"
    loaded = run(sys.executable, "-c", script).stdout
    assert "libreadkv.so" in loaded
    assert not [n for n in ("libcuda", "ptxsim.so", "compiler.so", "libtorch") if n in loaded]
