"""The profiles of all layers of one model, and the rates chosen for them."""

import dataclasses
import json
import math
import os
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from .. import _core
from .._options.geometry import MAX_STORED_BITS, StoredBits, resolve_stored_bits
from .._options.reader import RatePair, ReadBits, StoredPair, resolve_rates
from .._profile import profile_file
from .._profile.profile import Profile
from .._support import checks
from .._support.arrays import to_numpy
from .._support.files import add_path_to_errors

#: Stored bits, and the mean rate that a user asks for.
Setting = tuple[StoredPair, float]

_SIGNATURE_SIDE = 16
# Well above the effect of rounding the weights to 16 bits, and well below that of retraining.
_SIGNATURE_TOLERANCE = 0.02
#: The key rate that `logit_noise` is stated for.
NOISE_BITS = _core.NOISE_BITS


@dataclasses.dataclass(frozen=True)
class ModelIdentity:
    """The model that a profile was fitted for, independent of its dtype, device and path."""

    #: Only for messages.
    name: str
    architecture: str
    layers: int
    #: A grid of samples from the token embeddings.
    signature: tuple[float, ...] = dataclasses.field(repr=False)

    @classmethod
    def of(cls, name: str, architecture: str, layers: int, embeddings: Any) -> Self:
        """`embeddings` is the whole [vocabulary, width] table."""
        # From the first rows, so that tokens added to the vocabulary change nothing.
        grid = embeddings[: _SIGNATURE_SIDE**2 : _SIGNATURE_SIDE, :_SIGNATURE_SIDE]
        return cls(name, architecture, layers, tuple(to_numpy(grid, "embeddings").ravel().tolist()))

    def find_difference(self, other: "ModelIdentity") -> str | None:
        """Returns "architectures" or "weights" if those differ, and otherwise None."""
        if (self.architecture, self.layers) != (other.architecture, other.layers):
            return "architectures"
        signature, other_signature = np.array(self.signature), np.array(other.signature)
        limit = _SIGNATURE_TOLERANCE * np.linalg.norm(signature)
        is_close = (
            signature.shape == other_signature.shape
            and np.linalg.norm(signature - other_signature) <= limit
        )
        return None if is_close else "weights"

    def __str__(self) -> str:
        return f"{self.name or 'an unnamed model'} ({self.architecture}, {self.layers} layers)"


@dataclasses.dataclass(frozen=True)
class PositionRange:
    """The positions that a profile was fitted for. RoPE makes key statistics depend on them."""

    count: int
    #: The parameters that decide RoPE's angles, as text.
    rope: str


class ModelProfile:
    """One Profile for each layer of a model that stores keys of its own.

    readkv.transformers.calibrate creates it. It is immutable, can be pickled, and needs neither
    PyTorch nor transformers.
    """

    def __init__(
        self,
        layers: Sequence[Profile | None],
        model: ModelIdentity,
        splits: Mapping[Setting, Sequence[RatePair]] | None = None,
        logit_noise: Sequence[float] | None = None,
        recent: int = 0,
        key_lead: float | None = None,
        positions: PositionRange | None = None,
    ) -> None:
        """Collects the profiles and the read settings of a model.

        Args:
            layers: None for each layer with no attention, or with another layer's keys.
            model: As from `ModelIdentity.of(name, architecture, layers, embeddings)`.
            splits: Maps (stored_bits, read_bits) to one (key, value) rate pair for each layer.
            logit_noise: Each layer's typical logit error at 4 key bits, or 0 if it is unknown.
            recent: For the adaptive reader, as in Cache.attend.
            key_lead: For a setting that `splits` lacks, keys get this many bits more than the mean
                rate. None selects the default rate pair of Cache.attend.
            positions: The position `count` and the `rope` parameters that calibration covered.
        """
        self._recent = checks.require_integer("recent", recent, 0, _core.MAX_RECENT)
        if key_lead is not None:
            key_lead = checks.require_number("key_lead", key_lead, 0, MAX_STORED_BITS)
        self._key_lead = key_lead
        self._layers, self._model, self._positions = tuple(layers), model, positions
        self._profiles = {index: p for index, p in enumerate(self._layers) if p is not None}
        if not self._profiles:
            raise ValueError("layers: expected at least one readkv.Profile, got none")
        for layer in self._profiles.values():
            if not isinstance(layer, Profile):
                raise TypeError(f"layers: expected readkv.Profile, got {type(layer).__name__}")
        checks.require_shape("layers", [len(self._layers)], model.layers)
        noise = [0.0] * model.layers if logit_noise is None else logit_noise
        checks.require_shape("logit_noise", [len(noise)], model.layers)
        self._logit_noise = tuple(
            checks.require_number("logit_noise", n, 0, math.inf) for n in noise
        )
        self._splits: dict[Setting, tuple[RatePair, ...]] = {}
        for (stored_bits, read_bits), rates in (splits or {}).items():
            setting = _create_setting(stored_bits, read_bits)
            checks.require_shape("rates", [len(rates)], model.layers)
            self._splits[setting] = tuple(resolve_rates(setting[0], r, "adaptive") for r in rates)

    @property
    def layers(self) -> tuple[Profile | None, ...]:
        return self._layers

    def __getitem__(self, layer: int) -> Profile:
        """The profile of a layer, by the model's own index."""
        profile = self._layers[layer]
        if profile is None:
            raise ValueError(
                f"layer: expected one of {list(self._profiles)}, which store keys, got {layer}"
            )
        return profile

    @property
    def positions(self) -> PositionRange | None:
        return self._positions

    @property
    def model(self) -> ModelIdentity:
        return self._model

    @property
    def token_scales(self) -> bool:
        """Whether every layer has token scales, which the uniform code requires."""
        return all(layer.token_scales for layer in self._profiles.values())

    @property
    def stored_bits(self) -> StoredPair | None:
        """The (key, value) bits that every layer was fitted for, if they all record the same."""
        recorded = {layer.stored_bits for layer in self._profiles.values()}
        return recorded.pop() if len(recorded) == 1 else None

    @property
    def splits(self) -> dict[Setting, tuple[RatePair, ...]]:
        return dict(self._splits)

    @property
    def logit_noise(self) -> tuple[float, ...]:
        return self._logit_noise

    @property
    def recent(self) -> int:
        return self._recent

    def needs_dense(self, layer: int, key_bits: float) -> bool:
        """Whether the layer's logits are too large for keys read at this rate.

        The limit is a `logit_noise` of 1 at 4 bits, and doubles with each further bit. Rates
        under 4 count as 4, since they increase the noise in every layer.
        """
        return self._get_policy().is_sensitive(range(len(self._layers))[layer], float(key_bits))

    def with_split(
        self, read_bits: float, rates: RatePair | Sequence[RatePair], stored_bits: StoredBits = 8
    ) -> Self:
        """Returns a profile that maps `read_bits` to a (key, value) pair, or to one per layer."""
        pairs: Any = [rates] * len(self._layers) if np.ndim(rates) == 1 else rates
        splits = self._splits | {_create_setting(stored_bits, read_bits): pairs}
        reading = self._recent, self._key_lead, self._positions
        return type(self)(self._layers, self._model, splits, self._logit_noise, *reading)

    def rates(self, layer: int, read_bits: ReadBits, stored_bits: StoredBits = 8) -> RatePair:
        """The adaptive reader's (key, value) rates for `layer`.

        A single rate is looked up in `splits`, or else divided by `key_lead` or by the default
        rule. A pair is returned as it is.
        """
        layer = checks.require_integer("layer", layer, 0, len(self._layers) - 1)
        stored = resolve_stored_bits(stored_bits)
        default_rates = resolve_rates(stored, read_bits, "adaptive")
        if read_bits is None or isinstance(read_bits, (tuple, list)):
            return default_rates
        return self._get_policy().get_rates(layer, float(read_bits), stored)

    def _get_policy(self) -> _core.ProfileFile:
        """The runtime's view of the reading policy: a file with settings and no bases."""
        if self not in _policies:
            # safetensors 0.4.0 writes an invalid header for a file with no tensors.
            tensors = {"padding": np.zeros(1, np.uint8)}
            layers = {
                index: profile_file.Layer(
                    tensors, {"token_scales": True, **self._export_policy(index)}
                )
                for index in range(len(self._layers))
            }
            contents = profile_file.Contents(layers, {"reading": self._export_reading()})
            _policies[self] = profile_file.create_in_memory(contents)
        return _policies[self]

    def check(self, model: ModelIdentity) -> None:
        """Raises ValueError unless the profile was fitted for `model`.

        The architecture and the layer count must be equal, and 256 samples of the token embeddings
        must agree within 2%. The name, path and dtype of the weights do not matter.
        """
        if difference := self._model.find_difference(model):
            raise ValueError(
                f"profile: expected one fitted for {model}, got one for {self._model}; "
                f"their {difference} differ"
            )

    def check_stored_bits(self, stored_bits: StoredBits) -> None:
        """Raises ValueError for fewer key bits than the layers were fitted for.

        "compact" is rejected unless they were fitted for it.
        """
        for layer in self._profiles.values():
            _core.check_fitted_bits(layer.stored_bits, resolve_stored_bits(stored_bits))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Opens a file that `save` wrote."""
        contents = profile_file.read_file(path)
        with add_path_to_errors(path):
            return cls._import_contents(contents)

    @classmethod
    def _import_contents(cls, contents: profile_file.Contents) -> Self:
        if "model" not in contents.metadata:
            raise ValueError("expected a model's profile, got one that names no model")
        fields = json.loads(contents.metadata["model"])
        signature = tuple(map(float, fields["signature"]))
        model = ModelIdentity(fields["name"], fields["architecture"], fields["layers"], signature)
        stored, indices = contents.layers, range(model.layers)
        if not stored or not stored.keys() <= set(indices):
            raise ValueError(f"expected layers below {model.layers}, got {sorted(stored)}")
        splits: dict[Setting, list[RatePair]] = {}
        # The rates of a layer without keys are never used.
        for layer in (stored.get(index, stored[min(stored)]) for index in indices):
            for split in layer.settings.get("splits", []):
                setting = _create_setting(split["stored_bits"], split["read_bits"])
                splits.setdefault(setting, []).append(split["rates"])
        layers = [stored.get(index) for index in indices]
        noise = [layer.settings.get("logit_noise", 0) if layer else 0 for layer in layers]
        profiles = [Profile._import_layer(layer) if layer else None for layer in layers]
        reading = json.loads(contents.metadata["reading"])
        recent, key_lead = reading["recent"], reading["key_lead"]
        positions = json.loads(contents.metadata.get("positions", "null"))
        positions = positions and PositionRange(**positions)
        return cls(profiles, model, splits, noise, recent, key_lead, positions)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one safetensors file, from which Profile.load can also take a layer."""
        contents = self._export_contents()
        profile_file.write_file(path, contents.layers, **contents.metadata)

    def _export_policy(self, layer: int) -> dict[str, Any]:
        splits = [
            {"stored_bits": stored_bits, "read_bits": read_bits, "rates": rates[layer]}
            for (stored_bits, read_bits), rates in self._splits.items()
        ]
        return {"logit_noise": self._logit_noise[layer], "splits": splits}

    def _export_reading(self) -> str:
        return json.dumps({"recent": self._recent, "key_lead": self._key_lead})

    def _export_contents(self) -> profile_file.Contents:
        layers = {
            index: layer._export_layer(**self._export_policy(index))
            for index, layer in self._profiles.items()
        }
        metadata = {
            "model": json.dumps(dataclasses.asdict(self._model)),
            "reading": self._export_reading(),
            "positions": json.dumps(self._positions and dataclasses.asdict(self._positions)),
        }
        return profile_file.Contents(layers, metadata)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<readkv.ModelProfile for {self._model}>"


# Kept outside the instances, which must stay picklable.
_policies = weakref.WeakKeyDictionary[ModelProfile, _core.ProfileFile]()


def resolve_layer_indices(layers: Iterable[int], count: int) -> list[int]:
    if not isinstance(layers, Iterable):
        raise TypeError(f"dense_layers: expected a list of layer numbers, got {layers!r}")
    return sorted(
        {checks.require_integer("dense_layers", n, -count, count - 1) % count for n in layers}
    )


def _create_setting(stored_bits: StoredBits, read_bits: float) -> Setting:
    return resolve_stored_bits(stored_bits), checks.require_number(
        "read_bits", read_bits, 0, MAX_STORED_BITS
    )
