"""The geometries that tests use beside contract.py's.

Each kernel costs a compile, so a few geometries between them cover the head dimensions, the groups
and every number of stored bits, and each is tried with one reader beside the default. Those with
even stored bits have the uniform code, and the others the Lloyd code.
"""

from dataclasses import dataclass, field

import contract
import readkv
import reference


@dataclass(frozen=True)
class Geometry:
    kv_heads: int
    group: int
    dim: int
    value_dim: int
    stored_bits: tuple[int, int]
    other_reader: dict = field(hash=False)

    def __str__(self):
        key_bits, value_bits = self.stored_bits
        return f"{self.kv_heads}x{self.group}-k{self.dim}x{key_bits}-v{self.value_dim}x{value_bits}"

    @property
    def q_heads(self):
        return self.kv_heads * self.group

    @property
    def code(self):
        return "lloyd" if any(bits % 2 for bits in self.stored_bits) else "uniform"

    def create_cache(self, device, batch=1):
        return readkv.Cache(
            self.kv_heads, self.dim, batch, self.stored_bits, None, device, value_dim=self.value_dim
        )

    def generate_tokens(self, rng, length, batch=1):
        return contract.generate_tokens(rng, length, batch, self.kv_heads, self.dim, self.value_dim)

    def generate_queries(self, rng, batch=1, count=None):
        return contract.generate_queries(rng, batch, self.q_heads, count, self.dim)

    def compute_rates(self, key_fraction, value_fraction, reader="adaptive", **_):
        """Interpolates between the reader's minimum rates and the stored bits."""
        minimum = reference.CODES[self.code].digit_bits * (reader == "restricted")
        fractions = zip((key_fraction, value_fraction), self.stored_bits, strict=True)
        return (
            None
            if reader == "full"
            else tuple(minimum + s * (bits - minimum) for s, bits in fractions)
        )


FULL, POOLED, RESTRICTED = {"reader": "full"}, {"budget": "pooled"}, {"reader": "restricted"}
HEAD = {"budget": "head"}
GEOMETRIES = [
    Geometry(3, 1, 32, 32, (1, 2), RESTRICTED | HEAD),
    Geometry(2, 3, 80, 80, (3, 5), FULL),
    Geometry(2, 5, 192, 48, (7, 1), POOLED),
    Geometry(3, 1, 96, 32, (6, 2), HEAD),
    Geometry(2, 7, 64, 64, (4, 4), RESTRICTED | POOLED),
    Geometry(1, 32, 48, 112, (6, 4), FULL),
    Geometry(2, 6, 192, 144, (8, 6), RESTRICTED),
    Geometry(1, 16, 256, 256, (2, 6), FULL),
    Geometry(1, 64, 512, 512, (8, 8), FULL),
]
#: Those that the simulator runs quickly.
SMALL = [geometry for geometry in GEOMETRIES if geometry.dim < 128]
