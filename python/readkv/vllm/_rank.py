"""Decides how each attention layer of one rank is stored, and holds what the layers share."""

import weakref
from typing import Any, ClassVar, NamedTuple

import torch
from vllm.config import VllmConfig
from vllm.distributed import get_tensor_model_parallel_rank, get_tensor_model_parallel_world_size
from vllm.logger import init_logger
from vllm.model_executor.layers.attention import Attention
from vllm.model_executor.models.utils import extract_layer_index

from .._model_profile.read_policy import ReadPolicy
from .._options.geometry import Geometry
from .._plan.plan import Plan
from .._profile.profile import Profile, resolve_profile
from ._block_sizes import BlockSizes, has_several_groups
from ._default_profile import find_or_fit_profile
from ._kernels import Kernels
from ._names import SECTION
from ._profiles import load_checked_profile, select_rank_heads
from ._read_log import ReadLog
from ._settings import Settings

_log = init_logger("vllm.readkv")
_KEPT_DENSE = (
    "ReadKV keeps layers %s dense, because their logits are too large for the key bits read. "
    "Set dense_layers to override this."
)


class Storage(NamedTuple):
    """How a compressed layer is stored and read."""

    geometry: Geometry
    profile: Profile
    kernels: Kernels
    #: The arguments of Plan.attend that decide what decoding reads.
    read_options: dict[str, Any]
    bits_read: torch.Tensor | None


class Rank:
    #: The rank of the most recently loaded model. vLLM's page size queries identify no model.
    latest: ClassVar["Rank"]

    def __init__(self, config: VllmConfig) -> None:
        self.settings = settings = Settings.from_config(config)
        self.profile_path = settings.profile or find_or_fit_profile(config, settings.stored_bits)
        self.profile = load_checked_profile(self.profile_path, config)
        self.profile.check_stored_bits(settings.stored_bits)
        self.dense_layers = settings.dense_layers or []
        if settings.dense_layers is None:
            self.dense_layers = settings.policy.find_sensitive_layers(
                self.profile, settings.stored_bits
            )
            if self.dense_layers:
                _log.warning(_KEPT_DENSE, self.dense_layers)
        # Dense layers change the compiled model, which vLLM caches by its configuration.
        resolved = config.additional_config.get(SECTION, {}) | {"dense_layers": self.dense_layers}
        config.additional_config = config.additional_config | {SECTION: resolved}
        _log.info(
            "Using ReadKV: %s code, %s bits stored for keys and values, %s, profile %s",
            *(settings.code, settings.stored_bits, settings.policy, self.profile_path),
        )
        self.read_log = ReadLog(config.scheduler_config.max_num_batched_tokens)
        self.block_sizes = BlockSizes(config)
        # A strong reference would keep the model and its cache alive after the engine shuts down.
        self._get_config = weakref.ref(config)
        self._kernels: dict[tuple[int, Geometry, ReadPolicy], Kernels] = {}
        self._layers: dict[str, Storage | None] = {}

    @classmethod
    def get_or_create(cls, config: VllmConfig) -> "Rank":
        if not hasattr(cls, "latest") or cls.latest._get_config() is not config:
            cls.latest = cls(config)
        return cls.latest

    def add_layer(self, layer: Attention, is_draft: bool) -> Storage | None:
        """Returns None for a layer that stays on vLLM's own backend."""
        storage = self._select_storage(layer, is_draft)
        self._layers[layer.layer_name] = storage
        if storage is not None and layer.kv_sharing_target_layer_name is None:
            self.block_sizes.add_compressed_layer(storage.geometry, storage.kernels.token_bytes)
        return storage

    def get_any_plan(self) -> Plan:
        return next(iter(self._kernels.values())).plan

    def get_layout_ids(self) -> list[str]:
        return sorted({kernels.plan.layout_id for kernels in self._kernels.values()})

    def _select_storage(self, layer: Attention, is_draft: bool) -> Storage | None:
        settings = self.settings
        dims = layer.num_kv_heads, layer.head_size, layer.head_size_v
        geometry = Geometry.from_options(*dims, settings.stored_bits, settings.code)
        if is_draft:
            return self._select_draft_storage(layer, geometry)
        owner = layer.kv_sharing_target_layer_name
        index = extract_layer_index(owner or layer.layer_name)
        if owner is not None:
            if (shared := self._layers[owner]) is None:
                return None
            profile = shared.profile
        elif index in self.dense_layers or (
            # Its old blocks are freed, so compression would save little.
            layer.sliding_window is not None and has_several_groups(self._get_config())
        ):
            return None
        else:
            rank_count = get_tensor_model_parallel_world_size()
            heads = geometry.kv_heads, get_tensor_model_parallel_rank(), rank_count
            profile = resolve_profile(
                geometry, select_rank_heads(self.profile.layers[index], *heads)
            )
        kernels = self._get_kernels(layer.num_heads, geometry, settings.policy)
        bits_read = self.read_log.add_layer(layer.layer_name, geometry.kv_heads)
        return Storage(geometry, profile, kernels, self._get_read_options(index), bits_read)

    def _select_draft_storage(self, layer: Attention, geometry: Geometry) -> Storage | None:
        """A drafter has no profile, so it stays dense wherever it can join the model's group.

        With several groups, one dense layer would make vLLM put every layer in a group of its own.
        """
        is_same_shape = any(shape == geometry for _, shape, _ in self._kernels)
        if not (
            is_same_shape
            and layer.sliding_window is None
            and has_several_groups(self._get_config())
        ):
            return None
        policy = ReadPolicy(None, None, "full", "split", geometry.code)
        kernels = self._get_kernels(layer.num_heads, geometry, policy)
        return Storage(geometry, resolve_profile(geometry, None), kernels, {}, None)

    def _get_read_options(self, index: int) -> dict[str, Any]:
        policy = self.settings.policy
        if policy.tolerance is not None:
            return {"tolerance": policy.tolerance}
        rates = policy.get_rates(self.profile, index, self.settings.stored_bits)
        return {"read_bits": rates, "recent": policy.get_recent_count(self.profile)}

    def _get_kernels(self, q_heads: int, geometry: Geometry, policy: ReadPolicy) -> Kernels:
        key = q_heads, geometry, policy._replace(read_bits=None)
        if key not in self._kernels:
            self._kernels[key] = Kernels(self._get_config(), q_heads, geometry, policy)
        return self._kernels[key]
