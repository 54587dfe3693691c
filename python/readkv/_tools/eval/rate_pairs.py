"""Divides a total rate between token scales, keys and values."""

import functools
from collections.abc import Callable

from ..._analysis.accounting import footprint
from ..._model_profile.model_profile import ModelProfile
from ..._options.reader import RatePair
from ..._profile.profile import Profile

LayerRates = tuple[RatePair, ...]

# How far the keys' rate lies above the mean: where the search starts, and how it moves.
_FIRST_LEAD, _STEP = 0.75, 0.5


def _list_layers(profile: ModelProfile) -> list[Profile]:
    """A layer without keys gets the rates of the first layer with keys, and never uses them."""
    first = next(filter(None, profile.layers))
    return [layer or first for layer in profile.layers]


def _get_dims(layer: Profile) -> tuple[int, int]:
    return layer.key_mean.shape[1], layer.value_mean.shape[1]


def _count_bits_read(layer: Profile, rates: RatePair) -> float:
    """Read of each scalar, with the token scales."""
    return 8 * footprint(layer, 1, rates).read / (len(layer.key_mean) * sum(_get_dims(layer)))


def _subtract_scale_bits(layer: Profile, rate: float) -> float:
    """What the token scales leave of a total rate."""
    scales = _count_bits_read(layer, (0, 0))
    if rate <= scales:
        raise ValueError(f"expected a rate above the {scales:g} bits of metadata, got {rate:g}")
    return rate - scales


def get_default_rates(profile: ModelProfile, stored_bits: int, rate: float) -> LayerRates:
    """The rate pairs that ReadKVCache uses for `rate`, scaled to include the token scales."""
    layer_rates = []
    for index, layer in enumerate(_list_layers(profile)):
        keys, values = rates = profile.rates(index, rate, stored_bits)
        factor = min(
            _subtract_scale_bits(layer, rate)
            / _subtract_scale_bits(layer, _count_bits_read(layer, rates)),
            1,
        )
        layer_rates.append((keys * factor, values * factor))
    return tuple(layer_rates)


def compute_rates_for_lead(
    profile: ModelProfile, stored_bits: int, rate: float, lead: float
) -> LayerRates:
    """Keys get `lead` bits above the mean, as far as both sides stay from 0 to `stored_bits`."""
    layer_rates = []
    for layer in _list_layers(profile):
        mean, (key_dim, value_dim) = _subtract_scale_bits(layer, rate), _get_dims(layer)
        exchange = key_dim / value_dim
        values = min(
            max(mean - min(max(lead, -mean), stored_bits - mean) * exchange, 0), stored_bits
        )
        layer_rates.append((min(max(mean + (mean - values) / exchange, 0), stored_bits), values))
    return tuple(layer_rates)


def search_rates(
    profile: ModelProfile, stored_bits: int, rate: float, loss: Callable[[LayerRates], float]
) -> tuple[LayerRates, float]:
    """Descends in fixed steps, and then tries half a step. It assumes a single minimum."""
    compute_rates, cached_loss = (
        functools.partial(compute_rates_for_lead, profile, stored_bits, rate),
        functools.cache(loss),
    )

    def compute_loss(lead: float) -> float:
        return cached_loss(compute_rates(lead))

    lead = _FIRST_LEAD
    for step in (_STEP, -_STEP):
        while compute_loss(lead + step) < compute_loss(lead):
            lead += step
    between = (lead + min(lead - _STEP, lead + _STEP, key=compute_loss)) / 2
    lead = min(lead, between, key=compute_loss)
    return compute_rates(lead), compute_loss(lead)


def format_rates(layer_rates: LayerRates) -> str:
    """Key and value rates, averaged over the layers."""
    return "+".join(f"{sum(side) / len(side):.3g}" for side in zip(*layer_rates, strict=True))
