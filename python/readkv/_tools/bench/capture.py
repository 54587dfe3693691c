"""A model's captured activations, and their safetensors file, in float16 or float32.

Tensors:
    keys, values: [layers, kv_heads, tokens, dim], after RoPE.
    queries: [layers, q_heads, n, dim], those of the last n tokens.
    key_mean, value_mean, key_basis, value_basis: Optional. Each layer's profile, stacked.
    calibration_keys, calibration_values, calibration_queries: Optional. Without a profile, one is
        fitted to them.

The optional metadata are `model`, a name; `layers`, comma-separated indices; and `profile`, JSON
with `token_scales` and `stored_bits`.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from ... import Profile
from ..._options.geometry import StoredBits
from ..._profile.profile_file import TENSOR_NAMES
from ..._support import checks
from .cases import Case
from .inputs import MIN_QUERY_COUNT, Inputs, create_inputs

_ACTIVATIONS = ("keys", "values", "queries")
#: Each query is used as the last token's. An earlier one would attend to tokens that are not
#: among the tolerance reader's anchors, which no decode step does.
_RECENT_QUERY_COUNT = 8


@dataclass(frozen=True)
class Capture:
    """The first axis of each tensor is the layer. A benchmark folds it into the head axis."""

    tensors: dict[str, NDArray[Any]]
    #: The index of each layer in its model.
    layers: Sequence[int]
    #: One for each layer, or None to fit them to the calibration tensors, if there are any.
    profiles: Sequence[Profile] | None = None
    model: str = ""

    def __post_init__(self) -> None:
        k, v, q = (self.tensors[name] for name in _ACTIVATIONS)
        checks.require_shape("keys", k.shape, len(self.layers), "kv_heads", "tokens", "dim")
        checks.require_shape("values", v.shape, *k.shape)
        checks.require_shape("queries", q.shape, len(k), "q_heads", "tokens", k.shape[3])
        for name, tensor in self.tensors.items():
            checks.require_shape(name, tensor.shape, len(k), "heads", "tokens", k.shape[3])
            if not (tensor.size and np.isfinite(tensor).all()):
                raise ValueError(f"expected finite numbers in {name}")
        checks.require_head_multiple(q.shape[1], k.shape[1])
        for profile in self.profiles or ():
            for mean in (profile.key_mean, profile.value_mean):
                checks.require_shape("the profile's means", mean.shape, k.shape[1], k.shape[3])

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with safetensors.safe_open(path, framework="numpy") as file:
                metadata, names = file.metadata() or {}, file.keys()
                tensors = {name: file.get_tensor(name) for name in names}
            samples = [name for name in _ACTIVATIONS if f"calibration_{name}" in tensors]
            used = [*_ACTIVATIONS, *(f"calibration_{name}" for name in samples)]
            activations = {name: tensors[name] for name in used}
            layers = list(range(len(tensors["keys"])))
            if listed := metadata.get("layers", metadata.get("layer")):
                layers = [int(layer) for layer in listed.split(",")]
            profiles = None
            if any(name in tensors for name in TENSOR_NAMES):
                stacks = [tensors[name] for name in TENSOR_NAMES]
                options = json.loads(metadata.get("profile", "{}"))
                profiles = [
                    Profile(*arrays, **options) for _, *arrays in zip(layers, *stacks, strict=True)
                ]
            return cls(activations, layers, profiles, metadata.get("model", ""))
        except KeyError as error:
            raise ValueError(f"{path}: expected a tensor named {error}") from error
        except (safetensors.SafetensorError, AttributeError, TypeError, ValueError) as error:
            raise ValueError(f"{path}: {error}") from error

    def save(self, path: Path) -> None:
        tensors = {name: np.ascontiguousarray(tensor) for name, tensor in self.tensors.items()}
        metadata = {"model": self.model, "layers": ",".join(map(str, self.layers))}
        if self.profiles:
            for name in TENSOR_NAMES:
                tensors[name] = np.stack([getattr(profile, name) for profile in self.profiles])
            first = self.profiles[0]
            options = {"token_scales": first.token_scales, "stored_bits": first.stored_bits}
            metadata["profile"] = json.dumps(options)
        path.write_bytes(safetensors.numpy.save(tensors, metadata))

    @property
    def case(self) -> Case:
        layer_count, kv_heads, token_count, dim = self.tensors["keys"].shape
        q_heads = self.tensors["queries"].shape[1]
        return Case(token_count, 1, layer_count * q_heads, layer_count * kv_heads, dim)

    def select_layers(self, layers: Sequence[int]) -> Self:
        if missing := [layer for layer in layers if layer not in self.layers]:
            raise ValueError(f"layer: expected one of {list(self.layers)}, got {missing[0]}")
        indices = [self.layers.index(layer) for layer in layers]
        tensors = {name: tensor[indices] for name, tensor in self.tensors.items()}
        profiles = self.profiles and [self.profiles[index] for index in indices]
        return replace(self, tensors=tensors, layers=layers, profiles=profiles)

    def fit_profiles(self, stored_bits: StoredBits) -> Self:
        """Fits each layer's profile to the calibration tensors, unless it has one already."""
        k, v, q = (self.tensors.get(f"calibration_{name}") for name in _ACTIVATIONS)
        if self.profiles or k is None or v is None:
            return self
        profiles = [
            Profile.fit(k[[i]], v[[i]], None if q is None else q[[i]], stored_bits=stored_bits)
            for i in range(len(k))
        ]
        return replace(self, profiles=profiles)

    def fold_profiles(self) -> Profile | None:
        """One profile with the KV heads of all layers."""
        if not self.profiles:
            return None
        key_mean, key_basis, value_mean, value_basis = (
            np.concatenate([getattr(profile, name) for profile in self.profiles])
            for name in TENSOR_NAMES
        )
        options = self.profiles[0].token_scales, self.profiles[0].stored_bits
        return Profile(key_mean, key_basis, value_mean, value_basis, *options)

    def create_inputs(self, case: Case) -> Inputs:
        """Tiles the capture to `case.batch` sequences, which cycle through the last queries.

        A shorter case keeps the first token, which is an attention sink, and the last ones.
        """
        k, v, q = (np.concatenate(self.tensors[name], dtype=np.float32) for name in _ACTIVATIONS)
        checks.require_integer("tokens", case.tokens, 1, self.case.tokens)
        checks.require_integer("query_tokens", case.query_tokens, 1, q.shape[1])
        if case.tokens < self.case.tokens:
            k, v = (np.delete(x, np.s_[1 : x.shape[1] - case.tokens + 1], 1) for x in (k, v))
        query_count = min(max(_RECENT_QUERY_COUNT, -(-MIN_QUERY_COUNT // len(q))), q.shape[1])
        start_count = max(query_count - case.query_tokens + 1, 1)
        step_count = math.ceil(start_count / case.batch)
        offsets = np.arange(step_count * case.batch)[::-1] % start_count
        positions = np.arange(-case.query_tokens, 0) - offsets[:, None]
        return create_inputs(case, k, v, q.swapaxes(0, 1)[positions.ravel()], self.fold_profiles())

    def __str__(self) -> str:
        layers = f"layer{'s' * (len(self.layers) > 1)} {', '.join(map(str, self.layers))}"
        return f"{layers} of {self.model or 'an unnamed model'}"
