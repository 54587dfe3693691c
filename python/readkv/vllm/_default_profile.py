"""Finds or fits the default profile of a model that is served with none."""

import hashlib
import importlib.metadata
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

from filelock import FileLock
from vllm.config import VllmConfig
from vllm.logger import init_logger
from vllm.platforms import current_platform

from .._options.geometry import COMPACT
from .._options.reader import StoredPair
from .._support.cache_directory import create_profile_directory

_log = init_logger("vllm.readkv")


def find_or_fit_profile(config: VllmConfig, stored_bits: StoredPair) -> Path:
    """One rank of each node fits it, in a process of its own, and the others wait."""
    arguments = _create_arguments(config, stored_bits)
    path = create_profile_directory() / f"vllm-{_compute_key(config, arguments)}.safetensors"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            device = "cpu" if current_platform.is_cpu() else "auto"
            command = [sys.executable, "-m", __package__, *arguments, "--device", device]
            _log.info("ReadKV is fitting the model's default profile, once, into %s", path)
            # The child must not join this engine's process group.
            environment = {k: v for k, v in os.environ.items() if k not in ("RANK", "WORLD_SIZE")}
            if subprocess.run([*command, "-o", path], env=environment, check=False).returncode:
                raise RuntimeError(
                    "ReadKV could not fit the model's default profile; the cause is printed above. "
                    f"Make one with\n    {shlex.join(command)} -o FILE\n"
                    """and pass --additional-config '{"readkv": {"profile": "FILE"}}'"""
                )
    return path


def _create_arguments(config: VllmConfig, stored_bits: StoredPair) -> list[str]:
    model = config.model_config
    bits = "compact" if stored_bits == COMPACT else ",".join(map(str, stored_bits))
    arguments = [model.model, "--stored-bits", bits]
    if model.revision:
        arguments += ["--revision", model.revision]
    if model.trust_remote_code:
        arguments += ["--trust-remote-code"]
    if config.load_config.download_dir:
        arguments += ["--download-dir", config.load_config.download_dir]
    if isinstance(model.hf_overrides, dict) and model.hf_overrides:
        arguments += ["--hf-overrides", json.dumps(model.hf_overrides, sort_keys=True)]
    return arguments


def _compute_key(config: VllmConfig, arguments: list[str]) -> str:
    """Changes with the arguments, the checkpoint and ReadKV's version, and reads no weights."""
    model = config.model_config
    files = sorted(file for file in Path(model.model).glob("*") if file.is_file())
    versions = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime) for file in files]
    commit = getattr(model.hf_config, "_commit_hash", None)
    fields = arguments, versions, commit, importlib.metadata.version("readkv")
    return hashlib.sha256(json.dumps(fields).encode()).hexdigest()
