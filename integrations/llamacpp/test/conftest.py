import functools
from collections.abc import Callable
from pathlib import Path

import pytest
from programs import MODEL, calibrate_model


@pytest.fixture(scope="session")
def get_profile(tmp_path_factory: pytest.TempPathFactory) -> Callable[[str], Path]:
    """Calibrates once for each storage, "default" or "compact"."""

    @functools.cache
    def create_profile(storage: str) -> Path:
        path = tmp_path_factory.mktemp("profile") / f"{storage}.safetensors"
        calibrate_model(MODEL, path, *(["--compact"] if storage == "compact" else []))
        return path

    return create_profile


@pytest.fixture(scope="session")
def profile(get_profile: Callable[[str], Path]) -> Path:
    return get_profile("default")
