"""The profile of a model that was given none: fitted to text that the model samples itself."""

import functools
import hashlib
import json
import logging
import threading
import weakref
from pathlib import Path
from typing import Any, NamedTuple

from transformers import PreTrainedModel

from .._model_profile.model_profile import ModelProfile
from .._options.geometry import StoredBits, resolve_stored_bits
from .._options.reader import StoredPair
from .._support.cache_directory import create_profile_directory
from . import _fingerprint, _model
from ._calibrate import fit_documents
from ._sampling import sample_documents

_IGNORED_CONFIG_KEYS = ("dtype", "torch_dtype", "_name_or_path", "use_cache")
# Several times the change in the sum of log norms from rounding all weights to 16 bits.
_LOG_NORM_TOLERANCE = 0.03


class _Key(NamedTuple):
    digest: str
    #: Summed over the parameters. It is compared with a tolerance, so it cannot be hashed.
    log_norm: float


_log = logging.getLogger("readkv")
_lock = threading.Lock()
_fitted = weakref.WeakKeyDictionary[PreTrainedModel, tuple[_Key, ModelProfile]]()


def default_profile(model: PreTrainedModel, stored_bits: StoredBits = 8) -> ModelProfile:
    """Returns the profile that ReadKVCache(model) uses. It depends on no prompt.

    The model samples 32 texts of 32 tokens under a private seed, and is calibrated on two documents
    that join them in different orders. That takes as long as 31 steps at a batch of 32 and a prompt
    of 2,048 tokens, and shows a progress bar.

    One fit serves all dtypes. It is kept in memory, and under `profiles/` in ReadKV's cache
    directory, where files may be deleted at any time. It is fitted again when the config, a sample
    of each parameter or ReadKV changes. Another device or dtype may sample other text, so save the
    profile if results must be equal on several machines.
    """
    model = _model.unwrap_model(model)
    stored = resolve_stored_bits(stored_bits)
    key = _compute_key(model, stored)
    with _lock:
        if model not in _fitted or _fitted[model][0] != key:
            _fitted[model] = key, _load_profile(key) or _fit_and_save_profile(model, stored, key)
        return _fitted[model][1]


def _load_profile(key: _Key) -> ModelProfile | None:
    try:
        for path in sorted(create_profile_directory().glob(f"{key.digest}_*.safetensors")):
            if abs(float(path.stem.partition("_")[2]) - key.log_norm) < _LOG_NORM_TOLERANCE:
                return ModelProfile.load(path)
    except (OSError, ValueError) as error:
        _log.info("Fitting the default profile, which could not be loaded: %s", error)
    return None


def _fit_and_save_profile(model: PreTrainedModel, stored: StoredPair, key: _Key) -> ModelProfile:
    if model.get_output_embeddings() is None:
        raise ValueError(
            f"profile: expected one from calibrate(), since {type(model).__name__} has no language "
            "model head with which to sample its own calibration text"
        )
    profile = fit_documents(model, sample_documents(model), "auto", stored, shows_progress=True)
    try:
        profile.save(create_profile_directory() / f"{key.digest}_{key.log_norm:.3f}.safetensors")
    except OSError as error:
        _log.warning("The next process must fit the default profile again: %s", error)
    return profile


def _compute_key(model: PreTrainedModel, stored: StoredPair) -> _Key:
    """Changes with the model's settings, with its weights and with the code that fits."""

    def remove_ignored_keys(fields: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in fields.items() if name not in _IGNORED_CONFIG_KEYS}

    settings = json.loads(
        model.config.to_json_string(use_diff=False), object_hook=remove_ignored_keys
    )
    digest, log_norm = hashlib.sha256(_hash_sources() + f"{settings}:{stored}".encode()), 0.0
    for name, parameter in model.named_parameters():
        digest.update(f"{name}:{list(parameter.shape)}".encode())
        if not parameter.is_meta:  # An offloaded one has no values here.
            sample = _fingerprint.sample_parameter(parameter)
            digest.update(_fingerprint.hash_signs(sample).encode())
            log_norm += _fingerprint.compute_log_norm(sample)
    return _Key(digest.hexdigest(), log_norm)


@functools.cache
def _hash_sources() -> bytes:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()
