"""The means and bases that a layer's keys and values are coded in."""

import functools
import os
import weakref
from typing import Any, Self

import numpy as np

from .. import _core
from .._options.geometry import COMPACT, Geometry, StoredBits, get_max_depths, resolve_stored_bits
from .._options.reader import StoredPair
from .._support import checks
from .._support.arrays import to_numpy
from .._support.device import open_device
from .._support.files import add_path_to_errors
from . import calibration, profile_file
from .calibration import Floats
from .profile_file import TENSOR_NAMES

# From this many tokens, a channel's deviation has a standard error of an eighth.
_MIN_PAPER_TOKENS = 32


class Profile:
    """For each KV head, a mean m and an invertible basis B for keys, and another two for values.

    A vector x is stored as the codes of B^-1 (x - m) / s. With `token_scales`, s is stored with
    each token. Without, a Cache uses the Lloyd code with s = 1, which clips magnitudes above 4.2.

    A profile is immutable, and can be pickled. Its means and bases are read-only float32 arrays.
    """

    def __init__(
        self,
        key_mean: Any,
        key_basis: Any,
        value_mean: Any,
        value_basis: Any,
        token_scales: bool = True,
        stored_bits: StoredBits | None = None,
    ) -> None:
        """Means are [kv_heads, dim] and bases [kv_heads, dim, dim]. They are copied.

        `stored_bits` records what they were fitted for.
        """
        self._stored_bits = None if stored_bits is None else resolve_stored_bits(stored_bits)
        self._token_scales = checks.require_bool("token_scales", token_scales)
        self._key_mean = _copy_read_only("key_mean", key_mean, "kv_heads", "dim")
        heads, key_dim = self._key_mean.shape
        self._key_basis = _copy_read_only("key_basis", key_basis, heads, key_dim, key_dim)
        self._value_mean = _copy_read_only("value_mean", value_mean, heads, "dim")
        value_dim = self._value_mean.shape[1]
        self._value_basis = _copy_read_only("value_basis", value_basis, heads, value_dim, value_dim)
        load_to_device(
            open_device("cpu"), self
        )  # The runtime checks that the bases are invertible.

    @classmethod
    def fit(
        cls,
        k: Any,
        v: Any,
        queries: Any = None,
        method: str = "auto",
        seed: int = 0,
        *,
        stored_bits: StoredBits = 8,
    ) -> Self:
        """Calibrates on [batch, kv_heads, tokens, dim] keys (after RoPE) and values.

        Each sequence must start at its first token. About 2,000 tokens are enough, but their
        positions must cover those that the cache will hold, because keys change with position.
        readkv.transformers.calibrate ensures that for a whole model.

        Args:
            queries: [batch, q_heads, tokens, dim] after RoPE, with any number of tokens. "auto"
                then fits the keys' mean and basis to them, which lowers the error considerably.
                The mean is that of the first keys if they are attention sinks. The basis whitens
                the keys and follows the queries' principal axes, and channels with long tails are
                widened.
            method: Both methods use the mean, a seeded rotation and each rotated channel's
                deviation. "paper" does no more: it ignores `queries`, has no token scales and
                needs at least 32 tokens. "auto" adds token scales, and tolerates few tokens and
                constant channels.
            seed: Of the rotation.
            stored_bits: The storage to fit to `queries` for. A direction whose weight would need
                more bits is shared among several channels. "compact" needs `queries`, and orders
                the key channels by weight, since the first channels store the most bits.
        """
        keys = require_finite("k", k, "batch", "kv_heads", "tokens", "dim")
        values = require_finite("v", v, *keys.shape[:3], "dim")
        if queries is not None:
            queries = require_finite(
                "queries", queries, "batch", "q_heads", "tokens", keys.shape[3]
            )
            checks.require_head_multiple(queries.shape[1], keys.shape[1])
        stored = resolve_stored_bits(stored_bits)
        check_method(method, stored)
        if stored == COMPACT and queries is None:
            raise ValueError('stored_bits: "compact" needs queries to rank key channels, got None')
        token_count = keys.shape[0] * keys.shape[2]
        if method == "paper" and token_count < _MIN_PAPER_TOKENS:
            raise ValueError(
                f'k: expected at least {_MIN_PAPER_TOKENS} tokens for method="paper", which clips '
                f"what lies outside their range, got {token_count}"
            )
        key_bits = get_max_depths(stored)[0]
        heads, key_dim, value_dim = keys.shape[1], keys.shape[3], values.shape[3]
        key_rotation, value_rotation = calibration.compute_rotations(
            heads, key_dim, value_dim, seed
        )
        is_fitted_to_queries = method == "auto" and queries is not None
        if (
            is_fitted_to_queries
        ):  # The keys use no rotation, so the values take the seed's first signs.
            value_rotation, _ = calibration.compute_rotations(heads, value_dim, 1, seed)
        key_mean, key_basis = calibration.calibrate(keys, method, key_rotation, queries, key_bits)
        value_mean, value_basis = calibration.calibrate(values, method, value_rotation)
        if stored == COMPACT:
            key_basis = calibration.sort_by_importance(key_basis, queries)
            value_basis = calibration.stretch_toward_sink(value_basis, value_mean, values)
        # Only a basis that follows the queries depends on the stored bits.
        fitted_for = stored if is_fitted_to_queries else None
        return cls(key_mean, key_basis, value_mean, value_basis, method == "auto", fitted_for)

    @classmethod
    def rotation(
        cls, kv_heads: int, head_dim: int, *, value_dim: int | None = None, seed: int = 0
    ) -> Self:
        """A seeded rotation with zero means and token scales: the default profile of a Plan.

        The rotation is random signs and then a Hadamard matrix, or a Hartley matrix if the
        dimension is not a power of two.
        """
        geometry = Geometry.from_options(kv_heads, head_dim, value_dim, 8)
        sizes = geometry.kv_heads, geometry.key_dim, geometry.value_dim
        key_basis, value_basis = calibration.compute_rotations(*sizes, seed)
        key_mean, value_mean = np.zeros(key_basis.shape[:2]), np.zeros(value_basis.shape[:2])
        return cls(key_mean, key_basis, value_mean, value_basis)

    @classmethod
    def load(cls, path: str | os.PathLike[str], layer: int | None = None) -> Self:
        """Opens a saved profile. A file with several layers needs `layer`."""
        layers = profile_file.read_file(path).layers
        with add_path_to_errors(path):
            if layer is None and len(layers) == 1:
                (layer,) = layers
            if layer is None or layer not in layers:
                raise ValueError(f"layer: expected one of {sorted(layers)}, got {layer!r}")
            return cls._import_layer(layers[layer])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a safetensors file, with this profile as layer 0. Later releases can open it."""
        profile_file.write_file(path, {0: self._export_layer()})

    @classmethod
    def _import_layer(cls, stored: profile_file.Layer) -> Self:
        key_mean, key_basis, value_mean, value_basis = (
            np.asarray(stored.tensors[name]) for name in TENSOR_NAMES
        )
        settings = stored.settings["token_scales"], stored.settings.get("stored_bits")
        return cls(key_mean, key_basis, value_mean, value_basis, *settings)

    def _export_layer(self, **settings: Any) -> profile_file.Layer:
        tensors = dict(zip(TENSOR_NAMES, self._get_tensors(), strict=True))
        profile_settings = {"token_scales": self._token_scales, "stored_bits": self._stored_bits}
        return profile_file.Layer(tensors, profile_settings | settings)

    @property
    def key_mean(self) -> Floats:
        """[kv_heads, dim]"""
        return self._key_mean

    @property
    def key_basis(self) -> Floats:
        """[kv_heads, dim, dim]"""
        return self._key_basis

    @property
    def value_mean(self) -> Floats:
        """[kv_heads, dim]"""
        return self._value_mean

    @property
    def value_basis(self) -> Floats:
        """[kv_heads, dim, dim]"""
        return self._value_basis

    @property
    def token_scales(self) -> bool:
        return self._token_scales

    @property
    def stored_bits(self) -> StoredPair | None:
        """The (key, value) bits that the profile was fitted to queries for, or None.

        Storage with fewer key bits rejects the profile.
        """
        return self._stored_bits

    def _get_tensors(self) -> tuple[Floats, Floats, Floats, Floats]:
        return self._key_mean, self._key_basis, self._value_mean, self._value_basis

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), (*self._get_tensors(), self._token_scales, self._stored_bits)

    def __repr__(self) -> str:
        sizes = _describe_sizes(*_get_sizes(self))
        return f"<readkv.Profile for {sizes}, token_scales={self.token_scales}>"


def check_method(method: str, stored_bits: StoredPair) -> None:
    if (
        checks.require_choice("method", method, ("auto", "paper")) != "auto"
        and stored_bits == COMPACT
    ):
        raise ValueError(f"method: expected 'auto' for stored_bits=\"compact\", got {method!r}")


def require_finite(name: str, array: Any, *shape: int | str) -> Floats:
    numbers = to_numpy(array, name)
    checks.require_shape(name, numbers.shape, *shape)
    if numbers.size == 0:
        raise ValueError(f"{name}: expected some numbers, got shape {list(numbers.shape)}")
    if not np.isfinite(numbers).all():
        raise ValueError(f"{name}: expected finite numbers, got NaN or infinity")
    return numbers


def _copy_read_only(name: str, array: Any, *shape: int | str) -> Floats:
    copy = np.array(require_finite(name, array, *shape), order="C")
    copy.flags.writeable = False
    return copy


def _get_sizes(profile: Profile) -> tuple[int, int, int]:
    kv_heads, key_dim = profile.key_mean.shape
    return kv_heads, key_dim, profile.value_mean.shape[1]


def _describe_sizes(kv_heads: int, key_dim: int, value_dim: int) -> str:
    return f"{kv_heads} KV heads with keys of {key_dim} and values of {value_dim}"


_device_profiles = weakref.WeakKeyDictionary[Profile, dict[_core.Device, _core.Profile]]()


def load_to_device(device: _core.Device, profile: Profile) -> _core.Profile:
    """The profile in a device's memory, where all caches that use it share one copy."""
    copies = _device_profiles.setdefault(profile, {})
    if device not in copies:
        settings = profile.token_scales, profile.stored_bits
        copies[device] = _core.Profile(device, *profile._get_tensors(), *settings)
    return copies[device]


@functools.lru_cache(maxsize=16)
def _get_default_profile(kv_heads: int, key_dim: int, value_dim: int) -> Profile:
    return Profile.rotation(kv_heads, key_dim, value_dim=value_dim)


def resolve_profile(geometry: Geometry, profile: Profile | None) -> Profile:
    """Checks that `profile` matches `geometry`. None selects the default profile."""
    sizes = geometry.kv_heads, geometry.key_dim, geometry.value_dim
    if profile is None:
        return _get_default_profile(*sizes)
    if not isinstance(profile, Profile):
        raise TypeError(f"profile: expected a readkv.Profile, got {type(profile).__name__}")
    if _get_sizes(profile) != sizes:
        expected, actual = _describe_sizes(*sizes), _describe_sizes(*_get_sizes(profile))
        raise ValueError(f"profile: expected one for {expected}, got one for {actual}")
    if profile.stored_bits is not None:
        _core.check_fitted_bits(profile.stored_bits, geometry.stored_bits)
    return profile
