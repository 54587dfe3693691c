"""Checks a profile against the model that vLLM serves, and finds a rank's part of it."""

from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import try_to_load_from_cache
from safetensors import safe_open
from vllm.config import VllmConfig
from vllm.logger import init_logger

from .._model_profile.model_profile import ModelIdentity, ModelProfile
from .._profile.profile import Profile

_log = init_logger("vllm.readkv")


def load_checked_profile(path: Path, config: VllmConfig) -> ModelProfile:
    profile, model = ModelProfile.load(path), config.model_config
    description = model.model, model.hf_text_config.model_type, model.get_total_num_hidden_layers()
    candidates = [ModelIdentity.of(*description, table) for table in _find_embedding_tables(config)]
    if not candidates:
        _log.warning("ReadKV found no safetensors embeddings to check the profile's weights by.")
        candidates = [ModelIdentity(*description, profile.model.signature)]
    profile.check(min(candidates, key=lambda other: bool(profile.model.find_difference(other))))
    return profile


def _find_embedding_tables(config: VllmConfig) -> Iterator[object]:
    """The checkpoint's token embeddings, and whatever has their shape. Nothing is read yet.

    A rank holds a part of the table at most, and models give it many names.
    """
    model = config.model_config
    directory = Path(model.model)
    if not directory.is_dir():
        download_directory = config.load_config.download_dir
        cached_files = (
            try_to_load_from_cache(model.model, name, download_directory, model.revision)
            for name in ("model.safetensors", "model.safetensors.index.json")
        )
        directory = next(
            (Path(file).parent for file in cached_files if isinstance(file, str)), directory
        )
    shape = [model.get_vocab_size(), model.get_hidden_size()]
    for file in sorted(directory.glob("*.safetensors")):
        with safe_open(file, "pt") as tensors:
            for table in map(tensors.get_slice, tensors.keys()):
                # A quantized table cannot be compared without its scales.
                if table.get_shape() == shape and table.get_dtype() in ("F32", "F16", "BF16"):
                    yield table


def select_rank_heads(profile: Profile, head_count: int, rank: int, rank_count: int) -> Profile:
    """The KV heads of a tensor-parallel rank. With fewer heads than ranks, ranks share one."""
    total_head_count = len(profile.key_mean)
    if head_count != max(total_head_count // rank_count, 1):
        raise ValueError(
            f"profile: expected one that gives each of {rank_count} ranks {head_count} KV heads, "
            f"got one with {total_head_count}"
        )
    first = rank * total_head_count // rank_count
    key_mean, key_basis, value_mean, value_basis = (
        tensor[first : first + head_count] for tensor in profile._get_tensors()
    )
    return Profile(
        key_mean, key_basis, value_mean, value_basis, profile.token_scales, profile.stored_bits
    )
