"""Creates the cache of each config."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from transformers import PreTrainedModel

from ..._analysis.accounting import footprint
from ..._model_profile.model_profile import ModelProfile
from ..._options.geometry import MAX_STORED_BITS
from ...transformers import DenseStore, ReadKVCache, Store, StoreCache, default_profile
from . import baselines, rate_pairs
from .calibration_file import CalibrationFile
from .configs import DENSE, FAMILIES, TOLERANCE_FAMILIES, Config
from .fixed_keys import FixedKeys
from .rate_pairs import LayerRates
from .session import Session, create_dense_cache, create_simulated_cache, wrap_stores

_BASELINES: dict[str, Callable[..., Store]] = {
    "fp8": baselines.create_fp8_store,
    "kivi": baselines.Kivi,
    "turboquant": baselines.create_turboquant_store,
    "sparq": baselines.SparQ,
    "q8_0": partial(baselines.create_ggml_store, bits=8),
    "q4_0": partial(baselines.create_ggml_store, bits=4),
}
_TUNED_FAMILIES = ("calibrated", "paper", "pooled", "fixed-keys")
#: The paper's code and budget. All configs but those of _DEFAULT_CODE_FAMILIES use them.
PAPER_OPTIONS = {"code": "lloyd", "budget": "head"}
_DEFAULT_CODE_FAMILIES = ("default", "calibrated", "rule")
# At each end of the model.
_TURBOQUANT_DENSE_LAYERS = 2


class Candidate(NamedTuple):
    config: Config
    create_cache: Callable[[], StoreCache]
    #: Recorded in the results.
    properties: dict[str, Any]


def check_config(config: Config, files: Mapping[str, CalibrationFile]) -> None:
    """Rejects a config that the profiles cannot serve. This needs no model."""
    if (method := FAMILIES[config.family].method) is None:
        return
    remedy = f"readkv calibrate --method {method}"
    if method not in files:
        raise ValueError(f"{config} needs a --profile from `{remedy}`")
    file, stored_bits = files[method], int(config.numbers[0])
    if config.family == "fixed-keys" and not (file.key_weights and stored_bits == MAX_STORED_BITS):
        raise ValueError(
            f"{config} needs {MAX_STORED_BITS} stored bits and a profile from `{remedy}`"
        )
    is_tuned = config.family in _TUNED_FAMILIES and len(config.numbers) == 2
    if is_tuned and ((stored_bits, stored_bits), config.numbers[1]) not in file.profile.splits:
        raise ValueError(
            f"{file.path} has no split for {config}: run `{remedy} --settings "
            f"{stored_bits},{config.numbers[1]:g}`, or give one as in "
            f"{config.family}:{stored_bits},KEY+VALUE"
        )


def create_candidate(
    model: PreTrainedModel,
    config: Config,
    files: Mapping[str, CalibrationFile],
    dense_layers: Sequence[int],
    depth_rule: str | None = None,
) -> Candidate:
    """Also runs two tokens, so that an invalid config fails before any long evaluation."""
    try:
        if config == DENSE:
            return Candidate(config, partial(create_dense_cache, model), {})
        if config.family in _BASELINES:
            candidate = _create_baseline(model, config)
        elif config.family in TOLERANCE_FAMILIES:
            candidate = _create_tolerance_candidate(model, config, dense_layers)
        else:
            candidate = _create_rate_candidate(model, config, files, dense_layers, depth_rule)
        Session(model, cache := candidate.create_cache()).run_tokens([0, 0], [])
        if len(candidate.properties["dense_layers"]) == len(cache.layers):
            raise ValueError("every layer would stay dense")
    except ValueError as error:
        raise ValueError(f"{config}: {error}") from error
    return candidate


def create_cache_at_rates(
    model: PreTrainedModel,
    profile: ModelProfile,
    stored_bits: int,
    layer_rates: LayerRates,
    dense_layers: Sequence[int] = (),
    **options: Any,
) -> ReadKVCache:
    """A ReadKVCache that reads every token at these rates."""
    # Any single rate can serve as the key of these rate pairs.
    profile = profile.with_split(stored_bits, layer_rates, stored_bits)
    options = {"read_bits": stored_bits} | options
    return ReadKVCache(
        model,
        stored_bits=stored_bits,
        profile=profile,
        dense_layers=dense_layers,
        prefill="compressed",
        **options,
    )


def _create_baseline(model: PreTrainedModel, config: Config) -> Candidate:
    layers = range(len(create_dense_cache(model).layers))
    end_layer_count = _TURBOQUANT_DENSE_LAYERS if config.family == "turboquant" else 0
    dense = [layer for layer in layers if min(layer, layers[-1] - layer) < end_layer_count]

    def make_store(layer: int, keys: torch.Tensor, values: torch.Tensor) -> Store:
        if layer in dense:
            return DenseStore(keys, values)
        return _BASELINES[config.family](keys, values, *map(int, config.numbers))

    return Candidate(
        config, partial(create_simulated_cache, model, make_store), {"dense_layers": dense}
    )


def _create_tolerance_candidate(
    model: PreTrainedModel, config: Config, dense_layers: Sequence[int]
) -> Candidate:
    stored_bits = TOLERANCE_FAMILIES[config.family]
    create_cache = partial(
        ReadKVCache,
        model,
        stored_bits=stored_bits,
        profile=default_profile(model, stored_bits),
        tolerance=config.numbers[0],
        dense_layers=dense_layers,
        prefill="compressed",
    )
    cache = create_cache()
    return Candidate(
        config, create_cache, _describe_cache(cache, [stored_bits[0]] * len(cache.layers))
    )


def _describe_cache(cache: ReadKVCache, key_bits: Sequence[float]) -> dict[str, Any]:
    """`key_bits` is the highest mean key rate of each layer."""
    profile, dense = cache.profile, cache.dense_layers
    compressed = [n for n, layer in enumerate(profile.layers) if layer and n not in dense]
    return {
        "code": cache.code,
        "dense_layers": dense,
        "sensitive_layers": [n for n in compressed if profile.needs_dense(n, key_bits[n])],
        "profile_bytes": sum(footprint(profile[n], 0).profile for n in compressed),
    }


def _create_rate_candidate(
    model: PreTrainedModel,
    config: Config,
    files: Mapping[str, CalibrationFile],
    dense_layers: Sequence[int],
    depth_rule: str | None,
) -> Candidate:
    method = FAMILIES[config.family].method
    stored_bits, rates = int(config.numbers[0]), config.numbers[1:] or config.numbers
    profile = files[method].profile if method else default_profile(model, stored_bits)
    if config.family in ("full", "restricted") or len(rates) == 2:
        layer_rates: LayerRates = ((rates[0], rates[-1]),) * len(profile.layers)
    else:
        layer_rates = rate_pairs.get_default_rates(profile, stored_bits, rates[0])
    options: dict[str, Any] = {} if config.family in _DEFAULT_CODE_FAMILIES else PAPER_OPTIONS

    def create_cache(layer_rates: LayerRates, **overrides: Any) -> ReadKVCache:
        return create_cache_at_rates(
            model, profile, stored_bits, layer_rates, dense_layers, **options | overrides
        )

    def create_fixed_keys_cache() -> StoreCache:
        cache, weights = (
            create_cache(tuple((stored_bits, v) for _, v in layer_rates)),
            files["paper"].key_weights,
        )
        dense = cache.dense_layers
        wrap_stores(
            cache,
            lambda n, store: (
                store if n in dense else FixedKeys(store, profile[n], weights[n], layer_rates[n])
            ),
        )
        return cache

    readers: dict[str, Callable[[], StoreCache]] = {
        "full": partial(create_cache, layer_rates, read_bits=None),
        "restricted": partial(
            create_cache, layer_rates, read_bits=layer_rates[0], reader="restricted"
        ),
        "pooled": partial(create_cache, layer_rates, budget="pooled"),
        "fixed-keys": create_fixed_keys_cache,
        "rule": partial(create_cache, layer_rates, depth_rule=depth_rule),
    }
    properties = {"split": rate_pairs.format_rates(layer_rates), "rates": layer_rates}
    properties |= _describe_cache(
        create_cache(layer_rates), [key_bits for key_bits, _ in layer_rates]
    )
    return Candidate(
        config, readers.get(config.family, partial(create_cache, layer_rates)), properties
    )
