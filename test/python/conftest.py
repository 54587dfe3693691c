"""Chooses what "cuda" means, and holds the fixtures that all tests share.

"cuda" is the PTX simulator, or with --gpu a real GPU. One process can load only one driver.
"""

import os
import re
import shutil
import tempfile
from pathlib import Path

# The reference's matrices are small, and idle BLAS threads would spin beside the kernels' own.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import hypothesis
import numpy as np
import pytest

pytest.register_assert_rewrite("contract")

SIMULATOR = Path(__file__).parents[2] / "build/lib/libreadkv-ptxsim.so"

#: The helper modules that import PyTorch.
TORCH_HELPERS = re.compile("language_models|eval_inputs")

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="use a real GPU, not the simulator")
    parser.addoption("--no-skips", action="store_true", help="fail tests that would be skipped")


def pytest_configure(config):
    if "READKV_CACHE_DIR" not in os.environ:
        directory = os.environ["READKV_CACHE_DIR"] = tempfile.mkdtemp(prefix="readkv-tests-")
        config.add_cleanup(lambda: shutil.rmtree(directory))
    if not config.getoption("--gpu"):
        os.environ.setdefault("READKV_CUDA_DRIVER", str(SIMULATOR))
        return
    import readkv

    os.environ.pop("READKV_CUDA_DRIVER", None)
    cuda = readkv.info()["cuda"]
    if not cuda["devices"]:
        raise pytest.UsageError(f"--gpu needs an NVIDIA GPU: {cuda.get('error', 'none found')}")


def pytest_collection_modifyitems(config, items):
    excluded_mark = "simulator" if config.getoption("--gpu") else "gpu"
    config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker(excluded_mark)])
    items[:] = [item for item in items if not item.get_closest_marker(excluded_mark)]


def pytest_ignore_collect(collection_path, config):
    """The tests of language models need PyTorch before their marks can be read."""
    if collection_path.match("test_*.py") and TORCH_HELPERS.search(collection_path.read_text()):
        return "not torch" in config.getoption("markexpr") or None
    return None


def fail_if_skipped(report, config):
    if report.skipped and config.getoption("--no-skips"):
        report.outcome = "failed"
        report.longrepr = f"{report.longrepr[2]} (and --no-skips was given)"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return fail_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return fail_if_skipped((yield), collector.config)


@pytest.fixture(params=["cpu", "cuda"])
def device(request, monkeypatch):
    """A device name. `contract.every_target` adds the CPU's other lowerings."""
    name, _, cpu = request.param.partition("-")
    if cpu:
        monkeypatch.setenv("READKV_CPU", cpu)
    return name


@pytest.fixture
def rng():
    return np.random.default_rng(20261)


@pytest.fixture
def simulator():
    from ptxsim import Simulator

    simulator = Simulator(os.environ["READKV_CUDA_DRIVER"])
    yield simulator
    simulator.watch(0, 0)
