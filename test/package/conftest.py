"""These tests use the wheel and the installation from outside the checkout: ./dev test-package."""

import pytest

pytest.register_assert_rewrite("user")

from user import ROOT, SIMULATOR, create_environment  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--full-install", action="store_true", help="also compile all, through pip")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full-install"):
        slow = [item for item in items if item.get_closest_marker("full_install")]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if item not in slow]


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("PYTHONPATH", "LD_LIBRARY_PATH", "CC", "CXX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # Idle threads would spin beside the other tests.
    monkeypatch.setenv("READKV_CACHE_DIR", str(tmp_path / "kernel-cache"))
    monkeypatch.setenv("READKV_CUDA_DRIVER", str(SIMULATOR))


@pytest.fixture(scope="session")
def wheel():
    wheels = list(ROOT.glob("dist/readkv-*.whl"))
    assert len(wheels) == 1, "expected one wheel in dist/: run ./dev wheel"
    return wheels[0]


@pytest.fixture(scope="session")
def python(wheel, tmp_path_factory):
    """That of a new environment with the wheel."""
    return create_environment(tmp_path_factory.mktemp("environment"), wheel)
