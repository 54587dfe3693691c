"""The cache that users pass to generate()."""

import functools
import logging
import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import torch
from transformers import PreTrainedModel

from .._cache import cache_file
from .._cache.cache_file import State
from .._model_profile.model_profile import ModelProfile, resolve_layer_indices
from .._model_profile.read_policy import UNSET, ReadPolicy, Unset
from .._options.geometry import StoredBits, resolve_code, resolve_stored_bits
from .._options.reader import ReadBits
from .._support.files import FilePath
from . import _cache_state, _model
from ._compressed import CompressedStore
from ._default_profile import default_profile
from ._dense import DenseStore
from ._fingerprint import hash_attention_weights
from ._layer_state import Placement
from ._long_rope import keep_cache_across_rope_switch
from ._options import CacheOptions
from ._positions import describe_rope
from ._store_cache import StoreCache

_FILE_FORMAT = "readkv-transformers-cache"
_log = logging.getLogger("readkv")
_KEPT_DENSE = (
    "ReadKV keeps layers %s dense, because their logits are too large for the key bits read. "
    "Pass dense_layers to override this."
)
_ALREADY_COMPRESSED = (
    "The logits of layers %s are too large for the key bits now read, and the layers stay "
    "compressed. Pass them as dense_layers when creating the cache."
)


class ReadKVCache(StoreCache):
    """A compressed cache for a model that is enabled or has attn_implementation="readkv".

    It supports pickle and torch.save, which restore the same devices. Import readkv.transformers
    before torch.load. StoreCache documents `nbytes`, `bits_read` and the edits.
    """

    #: What `load` compares, beside the profile's identity.
    _model_settings: dict[str, Any]

    def __init__(
        self,
        model: PreTrainedModel,
        read_bits: ReadBits | Unset = UNSET,
        stored_bits: StoredBits = 8,
        profile: ModelProfile | str | os.PathLike[str] | None = None,
        *,
        tolerance: float | None = None,
        dense_layers: Iterable[int] | None = None,
        prefill: str = "dense",
        reader: str = "adaptive",
        budget: str = "split",
        code: str | None = None,
        depth_rule: str | None = None,
    ) -> None:
        """With neither `read_bits` nor `tolerance`, the cache reads to a tolerance of 0.01.

        With reader="full" it reads all stored bits instead. With the Lloyd code, another budget,
        the restricted reader or a depth rule, which support no tolerance, it reads 4 bits, or the
        stored bits if fewer.

        Args:
            read_bits: One rate, which the profile divides between keys and values, or a (key,
                value) pair, which is used as it is. None reads all stored bits. With one rate and
                the uniform code, the queries of a sequence's first 32 tokens read all stored bits,
                except in a layer with a window of 32 or less.
            stored_bits: 1 to 8, a (key, value) pair, or "compact", which needs a profile that was
                fitted for it.
            profile: The model's profile or its file; by default, `default_profile(model)`.
            tolerance: The RMS error to aim for in each head's output, as for Cache.attend.
            dense_layers: Layers that stay uncompressed. Negative numbers count from the last.
                By default, those for which ModelProfile.needs_dense holds, which are usually none.
            prefill: With "dense", the first call attends densely, and later calls of 128 tokens or
                more attend densely over the dequantized cache. Logits thus depend slightly on how
                a prompt is chunked. "full" also reads all stored bits in calls of 2 to 127 tokens.
                "compressed" uses the reader from the first token on, as perplexity runs need.
            reader, budget, code: As for Cache and Cache.attend.
            depth_rule: MLIR text, as for Cache.attend, for all compressed layers. `bits_read` is
                then measured as with a tolerance. The first call that reads compiles it.
        """
        stored = resolve_stored_bits(stored_bits)
        options = read_bits, tolerance, reader, budget, stored
        if profile is None:  # Fitting the default profile is slow, so validate the options first.
            ReadPolicy.resolve(*options, resolve_code(code, stored), depth_rule)
        super().__init__(model, lambda _, keys, values: DenseStore(keys, values), prefill)
        model = _model.unwrap_model(model)
        identity = _model.get_identity(model)
        dense = resolve_layer_indices(() if dense_layers is None else dense_layers, identity.layers)

        model_profile = _resolve_model_profile(model, profile, stored)
        code = resolve_code(code, stored, model_profile.token_scales)
        policy = ReadPolicy.resolve(*options, code, depth_rule)
        model_profile.check_stored_bits(stored)
        if dense_layers is None and (dense := policy.find_sensitive_layers(model_profile, stored)):
            _log.warning(_KEPT_DENSE, dense)
        # "full" and "tolerance" only select the initial policy, which the setters replace.
        rate_reader = "restricted" if reader == "restricted" else "adaptive"
        self._set_options(
            CacheOptions(model_profile, stored, dense, dense_layers is None, policy, rate_reader)
        )
        self._bind_model(model)

    def save(self, path: FilePath) -> None:
        """Atomically writes the tokens, the options and the profile to a safetensors file."""
        cache_file.write_sections(path, _FILE_FORMAT, self._export_sections())

    @classmethod
    def load(cls, path: FilePath, model: PreTrainedModel) -> Self:
        """Opens a saved cache, with each layer on the device that it has in `model`.

        The model may have any dtype. The cache does not record its past until
        `activate_past_recording` is called again.

        Raises:
            ValueError: The file is damaged, or was saved for another architecture, other RoPE
                parameters or windows, or other weights in the embeddings or in the first or last
                attention layer.
        """
        model, cache = _model.unwrap_model(model), object.__new__(cls)
        with cache_file.open_sections(path, _FILE_FORMAT) as sections:
            options = CacheOptions.import_sections(sections)
            prefill = sections["cache"].settings["prefill"]
            StoreCache.__init__(cache, model, options.create_store, prefill)
            cache._set_options(options)
            cache._bind_model(model)
            _check_saved_model(sections, options.profile, model, cache._model_settings)
            is_converted = sections["model"].settings["dtype"] != cache._model_settings["dtype"]
            modules = _model.find_layer_modules(model)

            def get_placement(index: int) -> Placement:
                device = _model.get_module_device(modules.get(index, model))
                return Placement(device, model.dtype if is_converted else None)

            _cache_state.import_contents(cache, sections, options, get_placement)
        return cache

    def __getstate__(self) -> dict[str, Any]:
        state = _cache_state.pack_sections(self._export_sections())
        return state | {"devices": _cache_state.get_layer_devices(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        sections, devices = _cache_state.unpack_sections(state), state["devices"]
        options, settings = CacheOptions.import_sections(sections), sections["cache"].settings
        layers = _cache_state.create_stock_layers(sections), _cache_state.get_windows(sections)
        self._create_layers(
            *layers, options.create_store, settings["prefill"], settings["shares_keys"]
        )
        self._set_options(options)
        self._model_settings = dict(sections["model"].settings)
        _cache_state.import_contents(
            self, sections, options, lambda index: Placement(torch.device(devices[index]))
        )

    @property
    def tolerance(self) -> float | None:
        """None while the cache reads at a rate.

        Setting it clears `read_bits` and applies from the next call. No token is encoded again,
        and the dense layers do not change. An invalid value changes nothing.
        """
        return self._options.policy.tolerance

    @tolerance.setter
    def tolerance(self, tolerance: float) -> None:
        if tolerance is None:
            raise TypeError("tolerance: expected a number, got None; set read_bits to use a rate")
        self._set_policy(UNSET, tolerance)

    @property
    def read_bits(self) -> ReadBits:
        """None with a tolerance, or if all stored bits are read. Setting it clears `tolerance`."""
        return self._options.policy.read_bits

    @read_bits.setter
    def read_bits(self, read_bits: ReadBits) -> None:
        self._set_policy(read_bits, None)

    @property
    def code(self) -> str:
        """The code of the compressed layers: "uniform" or "lloyd"."""
        return self._options.policy.code

    @property
    def profile(self) -> ModelProfile:
        return self._options.profile

    @property
    def dense_layers(self) -> list[int]:
        return list(self._options.dense_layers)

    def _set_policy(self, read_bits: ReadBits | Unset, tolerance: float | None) -> None:
        options = self._options
        stored, budget, code = options.stored_bits, options.policy.budget, options.policy.code
        policy = ReadPolicy.resolve(
            read_bits,
            tolerance,
            options.rate_reader,
            budget,
            stored,
            code,
            options.policy.depth_rule,
        )
        if options.has_default_dense_layers:
            sensitive = policy.find_sensitive_layers(options.profile, stored)
            if compressed := [layer for layer in sensitive if layer not in options.dense_layers]:
                _log.warning(_ALREADY_COMPRESSED, compressed)
        self._set_options(replace(options, policy=policy))

    def _set_options(self, options: CacheOptions) -> None:
        self._options = options
        if options.profile.positions is not None:
            self._steps.position_limit = options.profile.positions.count
        for index, layer in self.store_layers.items():
            layer.make_store = functools.partial(options.create_store, index)
            if isinstance(layer.store, CompressedStore):
                layer.store.set_policy(options.policy)

    def _bind_model(self, model: PreTrainedModel) -> None:
        self._model_settings = {
            "dtype": str(model.dtype).removeprefix("torch."),
            "rope": describe_rope(_model.get_decoder_config(model)),
            "weights": hash_attention_weights(model),
        }
        keep_cache_across_rope_switch(model)

    def _export_sections(self) -> dict[str, State]:
        sections = _cache_state.export_contents(self) | self._options.export_sections()
        return sections | {"model": State({}, self._model_settings)}


# torch.load then opens a cache with its default, weights_only=True.
torch.serialization.add_safe_globals([ReadKVCache])


def _check_saved_model(
    sections: dict[str, State],
    profile: ModelProfile,
    model: PreTrainedModel,
    settings: dict[str, Any],
) -> None:
    saved, identity = sections["model"].settings, _model.get_identity(model)
    difference = profile.model.find_difference(identity)
    # Only common names are compared: adapters, offloading and transformers' versions change them.
    if any(
        settings["weights"].get(name, digest) != digest for name, digest in saved["weights"].items()
    ):
        difference = difference or "weights"
    if saved["rope"] != settings["rope"]:
        difference = difference or "RoPE parameters"
    if _cache_state.get_windows(sections) != _model.get_layer_windows(model):
        difference = difference or "layer types or windows"
    if difference:
        raise ValueError(
            f"expected a cache of {identity}, got one of {profile.model}; their {difference} differ"
        )


def _resolve_model_profile(
    model: PreTrainedModel, profile: object, stored_bits: StoredBits
) -> ModelProfile:
    if profile is None:
        return default_profile(model, stored_bits)
    if isinstance(profile, (str, os.PathLike)):
        profile = ModelProfile.load(profile)
    if not isinstance(profile, ModelProfile):
        raise TypeError(
            f"profile: expected a readkv.ModelProfile or its path, got {type(profile).__name__}"
        )
    profile.check(_model.get_identity(model))
    rope = describe_rope(_model.get_decoder_config(model))
    if profile.positions is not None and profile.positions.rope != rope:
        raise ValueError(
            f"profile: expected one fitted for the model's RoPE parameters, {rope}, got one for "
            f"{profile.positions.rope}. Fit it again"
        )
    return profile
