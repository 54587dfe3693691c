"""ReadKV's own candidates: whole calls of Cache.attend."""

import copy
import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ... import Cache
from ..._options.geometry import SCALE_BITS
from ..._options.reader import RatePair
from ..._support.arrays import to_numpy
from .cases import CacheOptions, Case, ReadSetting, Tolerance
from .inputs import Inputs, schedule_calls
from .reference import (
    ValidationResult,
    compute_attention_at_depths,
    validate_codes,
    validate_readkv_output,
)
from .timing import Candidate, Machine


class SettingResult(NamedTuple):
    validation: ValidationResult
    #: The mean key and value bits read, without token scales.
    rates: RatePair


def format_rates(rates: RatePair) -> str:
    return f"({rates[0]:g},{rates[1]:g})"


def format_setting(setting: ReadSetting) -> str:
    return (
        f"tolerance {setting.value:g}" if isinstance(setting, Tolerance) else format_rates(setting)
    )


def bind_attend(cache: Cache, q: Any, setting: ReadSetting, budget: str) -> "partial[Any]":
    if isinstance(setting, Tolerance):
        return partial(cache.attend, q, tolerance=setting.value)
    return partial(cache.attend, q, setting, budget=budget)


def count_bytes_with_scales(case: Case, bits: Sequence[float]) -> int:
    """Of keys and values at these bits a scalar, and of each one's token scale."""
    return case.count_cache_bytes(sum(bits) / 2 + SCALE_BITS / case.head_dim)


def create_cache(inputs: Inputs, machine: Machine, options: CacheOptions) -> Cache:
    case = inputs.case
    geometry = (case.kv_heads, case.head_dim, case.batch, options.stored_bits)
    cache = Cache(*geometry, inputs.profile, machine.device, code=options.code)
    cache.append(*(machine.broadcast_tokens(x, case.batch) for x in (inputs.keys, inputs.values)))
    return cache


def replicate_cache(cache: Cache, count: int) -> list[Cache]:
    """The cache and `count - 1` copies, which share the kernels that it has loaded."""
    return [cache, *(copy.deepcopy(cache) for _ in range(count - 1))]


def _download_info(infos: Sequence[Any], name: str) -> NDArray[Any]:
    """Copies a field to the host, with calls, sequences and query tokens as one axis."""
    arrays = np.stack([to_numpy(getattr(info, name), name) for info in infos])
    return arrays.reshape(-1, *arrays.shape[3:])


def validate_settings(
    cache: Cache, inputs: Inputs, machine: Machine, settings: Sequence[ReadSetting], budget: str
) -> list[SettingResult]:
    """Takes only rates or only tolerances. They share the dequantizing, which takes the longest."""
    queries = machine.convert_queries(inputs.queries)
    calls = [bind_attend(cache, q, setting, budget) for setting in settings for q in queries]
    outputs = np.stack([to_numpy(call(), "output") for call in calls])
    infos = [call(return_info=True)[1] for call in calls]
    if isinstance(settings[0], Tolerance):
        key_depths = _download_info(infos, "page_key_depths").astype(np.int8)
    else:
        key_depths = _download_info(infos, "key_depths").astype(np.int8)[:, :, None]
    value_depths = _download_info(infos, "value_depths").astype(np.int8)
    geometry = (cache.kv_heads, cache.head_dim, 1, cache.stored_bits)
    one_sequence = Cache(*geometry, cache.profile, cache.device, code=cache.code)
    one_sequence.append(inputs.keys[None], inputs.values[None])
    all_queries = np.concatenate([inputs.queries] * len(settings))
    at_depths = compute_attention_at_depths(one_sequence, all_queries, key_depths, value_depths)

    # The reference at the depths read uses the stored codes, so validate those against the inputs.
    codes = validate_codes(one_sequence, inputs.keys, inputs.values)
    budget_axes = (1, 2) if budget == "pooled" else (2,)
    arrays = (
        outputs,
        at_depths,
        _download_info(infos, "bits_read"),
        key_depths[:, :, 0],
        value_depths,
    )
    parts = (np.split(x, len(settings)) for x in list[Any](arrays))
    results = []
    for setting, output, expected, bits_read, *depths in zip(settings, *parts, strict=True):
        error, failure, _ = validate_readkv_output(list(output), expected, inputs.exact)
        if isinstance(setting, Tolerance):
            rates = float(bits_read[..., 0].mean()), float(bits_read[..., 1].mean())
        else:
            rates = setting
            if any(x.mean(budget_axes).max() > rate for x, rate in zip(depths, rates, strict=True)):
                failure = "it read more bits than the rates allow"
        validation = ValidationResult(
            error, codes.failure or failure, inputs.compute_rms_error(output)
        )
        results.append(SettingResult(validation, rates))
    return results


def _generate_reader_entries(
    inputs: Inputs, machine: Machine, options: CacheOptions, settings: Sequence[ReadSetting]
) -> Iterator[Candidate]:
    cache = create_cache(inputs, machine, options)
    # This also compiles the attend kernel, under the current READKV_TUNING, before the copying.
    results = validate_settings(cache, inputs, machine, settings, options.budget)
    sizes = [count_bytes_with_scales(inputs.case, result.rates) for result in results]
    caches = replicate_cache(cache, machine.count_copies(min(sizes)))
    call_sequence = schedule_calls(caches, list(machine.convert_queries(inputs.queries)))
    for replica, q in call_sequence[
        : len(caches)
    ]:  # The first call of each uploads its page table.
        bind_attend(replica, q, settings[0], options.budget)()
    for setting, size, (validation, rates) in zip(settings, sizes, results, strict=True):
        calls = [bind_attend(replica, q, setting, options.budget) for replica, q in call_sequence]
        yield Candidate(
            f"ReadKV {format_setting(setting)}",
            "readkv",
            machine.create_timer(calls),
            validation,
            bytes_moved=size,
            copies=len(caches),
            rates=rates,
        )


def generate_candidates(
    inputs: Inputs, machine: Machine, options: CacheOptions, settings: Sequence[ReadSetting]
) -> Iterator[Candidate]:
    # Each reader has caches of its own, so that no timed call switches a cache's kernel.
    for _, group in itertools.groupby(settings, lambda setting: isinstance(setting, Tolerance)):
        yield from _generate_reader_entries(inputs, machine, options, list(group))
