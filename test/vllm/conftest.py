"""Real vLLM engines, on whichever device the installed vLLM is built for."""

import functools
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "test/python"))

os.environ |= {
    # An engine in this process starts in seconds, and its layers can be looked at.
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    # There may be fewer cores than ranks.
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_WAIT_POLICY": "passive",
    "OMP_NUM_THREADS": "2",
    "OPENBLAS_NUM_THREADS": "1",
}


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="use a real GPU, not the simulator")
    parser.addoption(
        "--runner-v2", action="store_true", help="use Model Runner V2, the GPU's default, on a CPU"
    )


def enable_runner_v2():
    """It needs Triton's CPU backend, which is not on PyPI. Triton's interpreter can stand in."""
    os.environ |= {"TRITON_INTERPRET": "1", "VLLM_USE_V2_MODEL_RUNNER": "1"}
    from triton.backends import backends

    backends["cpu"] = backends["nvidia"]
    try:
        from vllm.triton_utils import HAS_TRITON
    finally:
        del backends["cpu"]
    assert HAS_TRITON


def pytest_configure(config):
    # vLLM and what it imports warn a great deal.
    config.addinivalue_line("filterwarnings", "ignore")
    if "READKV_CACHE_DIR" not in os.environ:
        directory = os.environ["READKV_CACHE_DIR"] = tempfile.mkdtemp(prefix="readkv-tests-")
        config.add_cleanup(lambda: shutil.rmtree(directory))
    if config.getoption("--runner-v2"):
        enable_runner_v2()
    if not config.getoption("--gpu"):
        os.environ.setdefault("READKV_CUDA_DRIVER", str(ROOT / "build/lib/libreadkv-ptxsim.so"))
        return
    from vllm.platforms import current_platform

    os.environ.pop("READKV_CUDA_DRIVER", None)
    if not current_platform.is_cuda():
        raise pytest.UsageError("--gpu needs an NVIDIA GPU and vLLM's CUDA build")


def pytest_collection_modifyitems(config, items):
    import torch

    def is_absent(item):
        if not config.getoption("--gpu"):
            return False
        needs_more_gpus = "parallel" in item.name and torch.cuda.device_count() < 2
        return needs_more_gpus or item.get_closest_marker("simulator") is not None

    config.hook.pytest_deselected(items=list(filter(is_absent, items)))
    items[:] = [item for item in items if not is_absent(item)]


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """Saves a family's small random model with its profile, once."""
    from served import ServedModel

    @functools.cache
    def save(family, **settings):
        return ServedModel.create_small(tmp_path_factory.mktemp(family), family, **settings)

    return save


@pytest.fixture(scope="session")
def distilgpt2(tmp_path_factory):
    from served import ServedModel

    return ServedModel.create_real(tmp_path_factory.mktemp("distilgpt2"), "distilbert/distilgpt2")
