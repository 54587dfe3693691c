"""The validated options of a ReadKVCache, and their saved form."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import torch

from .. import _core
from .._cache.cache import Cache
from .._cache.cache_file import State
from .._model_profile.model_profile import ModelProfile, resolve_layer_indices
from .._model_profile.read_policy import UNSET, ReadPolicy
from .._options.geometry import resolve_code, resolve_stored_bits
from .._options.reader import StoredPair
from .._profile.profile_file import Contents, Layer
from .._support.openmp import open_openmp_device
from ._compressed import CompressedStore
from ._dense import DenseStore
from ._store import Store


def select_kernel_device(device: torch.device) -> _core.Device | torch.device:
    return open_openmp_device() if device.type == "cpu" else device


@dataclass(frozen=True)
class CacheOptions:
    profile: ModelProfile
    stored_bits: StoredPair
    dense_layers: list[int]
    has_default_dense_layers: bool
    policy: ReadPolicy
    #: "adaptive" or "restricted": the reader that setting a rate selects.
    rate_reader: str

    def create_store(self, layer: int, keys: torch.Tensor, values: torch.Tensor) -> Store:
        if layer in self.dense_layers:
            return DenseStore(keys, values)
        batch, heads, _, dim = keys.shape
        cache = Cache(
            heads,
            dim,
            batch,
            self.stored_bits,
            self.profile[layer],
            select_kernel_device(keys.device),
            value_dim=values.shape[3],
            code=self.policy.code,
        )
        return CompressedStore(cache, self.profile, layer, self.policy)

    def export_sections(self) -> dict[str, State]:
        read_bits, contents = self.policy.read_bits, self.profile._export_contents()
        settings = {
            "stored_bits": self.stored_bits,
            "code": self.policy.code,
            "dense_layers": self.dense_layers,
            "has_default_dense_layers": self.has_default_dense_layers,
            "read_bits": read_bits and torch.tensor(read_bits, dtype=torch.float64).tolist(),
            "tolerance": self.policy.tolerance,
            "reader": self.rate_reader,
            "budget": self.policy.budget,
            "depth_rule": self.policy.depth_rule,
        }
        sections = {"options": State({}, settings), "profile": State({}, contents.metadata)}
        for index, layer in contents.layers.items():
            sections[f"profile.{index}"] = State(layer.tensors, layer.settings)
        return sections

    @classmethod
    def import_sections(cls, sections: Mapping[str, State]) -> Self:
        layers = {
            int(name.removeprefix("profile.")): Layer(*state)
            for name, state in sections.items()
            if name.startswith("profile.")
        }
        profile = ModelProfile._import_contents(Contents(layers, sections["profile"].settings))
        settings = sections["options"].settings
        stored, reader = resolve_stored_bits(settings["stored_bits"]), settings["reader"]
        read_bits, tolerance = settings["read_bits"], settings["tolerance"]
        read_bits = tuple(read_bits) if isinstance(read_bits, list) else read_bits
        policy = ReadPolicy.resolve(
            read_bits if tolerance is None else UNSET,
            tolerance,
            reader,
            settings["budget"],
            stored,
            resolve_code(settings["code"], stored, profile.token_scales),
            settings.get("depth_rule"),
        )
        dense_layers = resolve_layer_indices(settings["dense_layers"], len(profile.layers))
        has_default = settings["has_default_dense_layers"]
        return cls(profile, stored, dense_layers, has_default, policy, reader)
