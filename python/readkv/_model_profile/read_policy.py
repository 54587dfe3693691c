"""How much the layers of a model read, as the integrations with engines choose it."""

import enum
from typing import Literal, NamedTuple, Self

from .._options.reader import (
    RatePair,
    ReadBits,
    StoredPair,
    check_depth_rule,
    check_tolerance,
    resolve_rates,
)
from .model_profile import NOISE_BITS, ModelProfile


class Unset(enum.Enum):
    """Distinguishes an omitted `read_bits` from None, which selects the full reader."""

    UNSET = enum.auto()


UNSET: Literal[Unset.UNSET] = Unset.UNSET
#: For the codes, readers and budgets that take no tolerance, if that many bits are stored.
DEFAULT_RATE = 4


class ReadPolicy(NamedTuple):
    """A rate, a tolerance, or with neither, all stored bits."""

    read_bits: ReadBits
    tolerance: float | None
    reader: str
    budget: str
    code: str
    depth_rule: str | None = None

    @classmethod
    def resolve(
        cls,
        read_bits: ReadBits | Unset,
        tolerance: float | None,
        reader: str,
        budget: str,
        stored_bits: StoredPair,
        code: str,
        depth_rule: str | None = None,
    ) -> Self:
        """Validates the options. With no rate, the default is a tolerance where they allow one."""
        if check_depth_rule(depth_rule, reader, tolerance) and read_bits is None:
            read_bits = stored_bits
        is_default = read_bits is UNSET and tolerance is None and depth_rule is None
        takes_tolerance = (reader, budget, code) == ("adaptive", "split", "uniform")
        if tolerance is not None or reader == "tolerance" or (is_default and takes_tolerance):
            rate = None if read_bits is UNSET else read_bits
            tolerance = check_tolerance(tolerance, rate, reader, budget, code)
            return cls(None, tolerance, "tolerance", budget, code)
        if read_bits is UNSET:
            read_bits = None if reader == "full" else min(DEFAULT_RATE, max(stored_bits))
        resolve_rates(stored_bits, read_bits, reader, budget, code)
        return cls(
            read_bits, None, "full" if read_bits is None else reader, budget, code, depth_rule
        )

    def get_rates(self, profile: ModelProfile, layer: int, stored_bits: StoredPair) -> RatePair:
        """The maximum bits that `layer` reads of a key and of a value, on average."""
        if self.reader == "adaptive":
            return profile.rates(layer, self.read_bits, stored_bits)
        return resolve_rates(stored_bits, self.read_bits, self.reader, self.budget, self.code)

    def get_recent_count(self, profile: ModelProfile) -> int:
        """The `recent` argument of attend."""
        return profile.recent if self.reader == "adaptive" else 0

    def find_sensitive_layers(self, profile: ModelProfile, stored_bits: StoredPair) -> list[int]:
        """The layers whose logits are too large for the key bits read.

        A tolerance has the strictest limit: such a layer misses it even with all stored bits read.
        """

        def get_key_bits(layer: int) -> float:
            is_rate = self.tolerance is None
            return self.get_rates(profile, layer, stored_bits)[0] if is_rate else NOISE_BITS

        return [n for n in range(len(profile.layers)) if profile.needs_dense(n, get_key_bits(n))]

    def __str__(self) -> str:
        if self.tolerance is not None:
            return f"tolerance {self.tolerance:g}"
        return "all bits read" if self.read_bits is None else f"{self.read_bits} bits read"
