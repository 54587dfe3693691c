"""The options that users pass under "readkv" in vLLM's additional_config."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from vllm.config import VllmConfig

from .._model_profile.model_profile import resolve_layer_indices
from .._model_profile.read_policy import UNSET, ReadPolicy
from .._options.geometry import resolve_code, resolve_stored_bits
from .._options.reader import StoredPair
from .._profile import profile_file
from .._support import checks
from ._names import SECTION

_OPTIONS = (
    *("profile", "read_bits", "tolerance", "stored_bits"),
    *("dense_layers", "prefill", "code", "budget"),
)


@dataclass(frozen=True)
class Settings:
    #: None selects the default profile.
    profile: Path | None
    policy: ReadPolicy
    stored_bits: StoredPair
    #: None selects those that the profile found too sensitive.
    dense_layers: list[int] | None
    prefill: str
    #: "uniform" or "lloyd".
    code: str

    @classmethod
    def from_config(cls, config: VllmConfig) -> Self:
        additional = config.additional_config
        section: Any = additional.get(SECTION, {}) if isinstance(additional, dict) else {}
        if not isinstance(section, dict):
            raise TypeError(f'"{SECTION}" in additional_config: expected a dict, got {section!r}')
        for name in section:
            checks.require_choice(f'an option of "{SECTION}"', name, _OPTIONS)
        stored_bits = resolve_stored_bits(section.get("stored_bits", 8))
        prefill = checks.require_choice(
            "prefill", section.get("prefill", "full"), ("full", "compressed")
        )
        # Pooled budgets would make results depend on tensor parallelism.
        budget = checks.require_choice("budget", section.get("budget", "split"), ("split", "head"))
        options = section.get("read_bits", UNSET), section.get("tolerance"), "adaptive", budget
        if (dense_layers := section.get("dense_layers")) is not None:
            dense_layers = resolve_layer_indices(
                dense_layers, config.model_config.get_total_num_hidden_layers()
            )
        if not isinstance(profile := section.get("profile"), str | None):
            raise TypeError(f"profile: expected a path as a string, got {profile!r}")
        path = None if profile is None else Path(profile).expanduser()
        has_token_scales = path is None or profile_file.has_token_scales(path)
        code = resolve_code(section.get("code"), stored_bits, has_token_scales)
        policy = ReadPolicy.resolve(*options, stored_bits, code)
        return cls(path, policy, stored_bits, dense_layers, prefill, code)
