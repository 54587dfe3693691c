"""The options that select a plan's kernels: heads, dimensions, stored bits, code and variant."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

from .. import _core
from .._support import checks
from .reader import BUDGETS, CODES, READERS, StoredPair, check_depth_rule

KERNELS = {
    "append": _core.APPEND,
    "attend": _core.ATTEND,
    "dequantize": _core.DEQUANTIZE,
    "merge": _core.MERGE,
}
CODE_NAMES = {value: name for name, value in CODES.items()}
DEFAULT_KERNELS = ("append", "attend", "dequantize")
MAX_STORED_BITS = 8
#: The size of a token scale. A key and a value have one each.
SCALE_BITS = 16
#: The size of an uncompressed scalar in comparisons, whatever the model's dtype.
DENSE_BITS = 16
# Coarse bounds; the compiler checks the exact limits. They keep a mistyped size from allocating a
# default profile of many gigabytes.
MAX_HEADS = 4096
MAX_DIM = 1024

StoredBits = int | StoredPair | str
#: The mean bits that "compact" stores. Key channels store 8, 6 or 4 bits, the first ones the most.
COMPACT: StoredPair = _core.COMPACT_BITS


def resolve_stored_bits(stored_bits: StoredBits) -> StoredPair:
    if isinstance(stored_bits, str):
        if stored_bits != "compact":
            raise ValueError(
                f"stored_bits: expected an integer, a pair or 'compact', got {stored_bits!r}"
            )
        return COMPACT
    if isinstance(stored_bits, (tuple, list)) and tuple(stored_bits) == COMPACT:
        return COMPACT
    if not isinstance(stored_bits, (tuple, list)):
        stored_bits = (stored_bits, stored_bits)
    key_bits, value_bits = (
        checks.require_integer("stored_bits", bits, 1, MAX_STORED_BITS)
        for bits in checks.require_pair("stored_bits", stored_bits)
    )
    return key_bits, value_bits


def get_max_depths(stored_bits: StoredPair) -> tuple[int, int]:
    """The most bits that any channel of a key, and of a value, stores."""
    return MAX_STORED_BITS if stored_bits == COMPACT else int(stored_bits[0]), stored_bits[1]


def resolve_code(code: str | None, stored_bits: StoredPair, token_scales: bool = True) -> str:
    """Validates `code`. None selects the uniform code where it is supported, and else Lloyd's."""
    requested = (
        _core.CODE_AUTO if code is None else CODES[checks.require_choice("code", code, CODES)]
    )
    return CODE_NAMES[_core.resolve_code(requested, stored_bits, token_scales)]


def get_kernel_mask(names: Iterable[str]) -> int:
    names = [names] if isinstance(names, str) else names
    return sum({KERNELS[checks.require_choice("kernels", name, KERNELS)] for name in names})


class Variant(NamedTuple):
    """The options that need a kernel of their own."""

    reader: int = _core.ADAPTIVE
    budget: int = _core.BUDGET_SPLIT
    query_block: int = 1
    mask: bool = False
    slots: bool = False
    rope: bool = False
    depth_rule: str | None = None

    @classmethod
    def from_options(
        cls,
        reader: str,
        budget: str,
        query_block: int,
        mask: bool,
        slots: bool,
        rope: bool,
        depth_rule: str | None = None,
    ) -> Self:
        kind = READERS[checks.require_choice("reader", reader, READERS)]
        if checks.require_choice("budget", budget, BUDGETS) == "head" and kind == _core.FULL:
            budget = "split"  # The full reader allocates nothing, so both share one kernel.
        return cls(
            kind,
            BUDGETS[budget],
            checks.require_integer("query_block", query_block, 1, _core.MAX_TOKENS),
            checks.require_bool("mask", mask),
            checks.require_bool("slots", slots),
            checks.require_bool("rope", rope),
            check_depth_rule(depth_rule, reader),
        )


DEFAULT_VARIANT = Variant()


@dataclass(frozen=True, slots=True)
class Geometry:
    kv_heads: int
    key_dim: int
    value_dim: int
    stored_bits: StoredPair
    code: str

    @classmethod
    def from_options(
        cls,
        kv_heads: int,
        head_dim: int,
        value_dim: int | None,
        stored_bits: StoredBits,
        code: str | None = None,
    ) -> Self:
        stored = resolve_stored_bits(stored_bits)
        return cls(
            checks.require_integer("kv_heads", kv_heads, 1, MAX_HEADS),
            checks.require_integer("head_dim", head_dim, 1, MAX_DIM),
            checks.require_integer(
                "value_dim", head_dim if value_dim is None else value_dim, 1, MAX_DIM
            ),
            stored,
            resolve_code(code, stored),
        )

    def resolve_prefix_bits(self, bits: int | None) -> int:
        """Validates the number of bits to dequantize of each code. None means all."""
        max_bits = max(get_max_depths(self.stored_bits))
        return max_bits if bits is None else checks.require_integer("bits", bits, 0, max_bits)

    def create_plan_options(
        self,
        q_heads: int,
        dtype: str,
        kernels: int,
        variant: Variant = DEFAULT_VARIANT,
        workspace_limit: int | None = None,
        kernel_dir: str | os.PathLike[str] | None = None,
    ) -> _core.PlanOptions:
        q_heads = checks.require_integer("q_heads", q_heads, 1, MAX_HEADS)
        checks.require_head_multiple(q_heads, self.kv_heads)
        if workspace_limit is not None:
            workspace_limit = checks.require_integer("workspace_limit", workspace_limit, 0, 2**63)
        return _core.PlanOptions(
            q_heads,
            self.kv_heads,
            self.key_dim,
            self.value_dim,
            *get_max_depths(self.stored_bits),
            self.stored_bits == COMPACT,
            CODES[self.code],
            checks.require_choice("dtype", dtype, checks.FLOAT_TYPES),
            kernels,
            variant,
            workspace_limit,
            None if kernel_dir is None else os.fspath(kernel_dir),
        )
