"""The configs that `readkv eval --rows` compares. Nothing here needs PyTorch."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ... import _core
from ..._options.geometry import COMPACT, MAX_STORED_BITS
from ..._options.reader import MIN_TOLERANCE, StoredPair
from ..._support import checks

SETTINGS = ("8,4", "8,2", "4,2")
_DEFAULT_TOLERANCE = f"{_core.DEFAULT_TOLERANCE:g}"
#: What `readkv eval` compares without --rows.
DEFAULT_NAMES = (f"tolerance:{_DEFAULT_TOLERANCE}", "fp8")
#: What --depth-rule adds to those: the rule, and the standard allocation at the same rate.
DEPTH_RULE_NAMES = ("rule", f"default:{SETTINGS[0]}")
#: The families that read to a tolerance, and the bits that they store.
TOLERANCE_FAMILIES: dict[str, StoredPair] = {
    "tolerance": (MAX_STORED_BITS, MAX_STORED_BITS),
    "compact": COMPACT,
}


class Family(NamedTuple):
    #: What follows the name and a colon.
    form: str
    default_settings: tuple[str, ...]
    #: The method of the saved profile that it needs.
    method: str | None = None


FAMILIES = {
    "tolerance": Family("E", ("0.003", _DEFAULT_TOLERANCE, "0.03")),
    "compact": Family("E", (_DEFAULT_TOLERANCE,)),
    "default": Family("W,R", SETTINGS),
    "calibrated": Family("W,R", SETTINGS[:2], "auto"),
    "lloyd": Family("W,R", SETTINGS),
    "paper": Family("W,R", SETTINGS, "paper"),
    "full": Family("BITS", ("4",), "paper"),
    "restricted": Family("W,R", SETTINGS[:2], "paper"),
    "pooled": Family("W,R", SETTINGS[:2], "paper"),
    "fixed-keys": Family("W,R", SETTINGS[:2], "paper"),
    "fp8": Family("", ("",)),
    "kivi": Family("BITS", ("4", "2")),
    "turboquant": Family("BITS", ("4",)),
    "sparq": Family("CHANNELS,TOKENS", ("32,128", "16,64")),
    "q8_0": Family("", ("",)),
    "q4_0": Family("", ("",)),
    "rule": Family("W,R", SETTINGS[:1]),
}
GROUPS = {
    "headline": ("tolerance", "compact", "default", "calibrated", "lloyd", "paper"),
    "readers": ("full", "restricted", "pooled", "fixed-keys"),
    "baselines": ("fp8", "kivi", "turboquant", "sparq", "q8_0", "q4_0"),
    "all": tuple(name for name in FAMILIES if name != "rule"),
}
USAGE = ", ".join(f"{name}:{family.form}".rstrip(":") for name, family in FAMILIES.items())

_COUNT, _RATE = r"([1-9]\d*)", r"(\d*\.?\d+)"
_PATTERNS = {
    "": "",
    "N": _COUNT,
    "E": r"(\d*\.?\d+(?:e[-+]?\d+)?)",
    "BITS": _COUNT,
    "CHANNELS,TOKENS": f"{_COUNT},{_COUNT}",
    "W,R": rf"{_COUNT},{_RATE}(?:\+{_RATE})?",
}


class Config(NamedTuple):
    family: str
    #: As the family's form has them. With W,K+V there are three.
    numbers: tuple[float, ...] = ()

    def __str__(self) -> str:
        numbers = "".join(
            f"{separator}{n:g}" for separator, n in zip(":,+", self.numbers, strict=False)
        )
        return self.family + numbers


DENSE = Config("dense")
FP8 = Config("fp8")


def parse_configs(names: Iterable[str]) -> dict[Config, int | None]:
    """Maps each config of these names to the N of its NAME@N. The last occurrence applies."""
    limits: dict[Config, int | None] = {}
    for text in names:
        name, at, count = text.lower().partition("@")
        limit = int(_parse_numbers(f"--rows {name}@", "N", count)[0]) if at else None
        limits |= dict.fromkeys(_expand_name(name), limit)
    return limits


def parse_setting(text: str) -> tuple[int, float]:
    """W,R as the bits stored and read."""
    numbers = _parse_numbers("--settings", "W,R", text)
    if len(numbers) != 2:
        raise ValueError(f"--settings: expected W,R, got {text!r}")
    return int(numbers[0]), numbers[1]


def _expand_name(name: str) -> Iterator[Config]:
    family, colon, settings = name.partition(":")
    if name in GROUPS:
        yield from parse_configs(GROUPS[name])
    elif family in FAMILIES:
        for text in [settings] if colon else FAMILIES[family].default_settings:
            yield Config(family, _parse_numbers(f"--rows {family}", FAMILIES[family].form, text))
    else:
        raise ValueError(f"--rows: expected {USAGE} or {', '.join(GROUPS)}, got {name!r}")


def _parse_numbers(option: str, form: str, text: str) -> tuple[float, ...]:
    if not (match := re.fullmatch(_PATTERNS[form], text)):
        raise ValueError(f"{option}: expected {form or 'no settings'}, got {text!r}")
    numbers = tuple(float(number) for number in match.groups() if number)
    if form == "E":
        checks.require_number(f"{option}: tolerance", numbers[0], MIN_TOLERANCE, checks.FLOAT32_MAX)
    if form in ("BITS", "W,R"):
        stored = checks.require_integer(
            f"{option}: bits stored", int(numbers[0]), 1, MAX_STORED_BITS
        )
        for rate in numbers[1:]:
            checks.require_number(f"{option}: bits read", rate, 0, stored)
    return numbers
