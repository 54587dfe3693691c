"""The kinds of argument that several commands take."""

import argparse
import textwrap
from collections.abc import Callable
from typing import TypeAlias

from ..._options.geometry import StoredBits

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

DESCRIPTION_WIDTH = 96


def add_command(
    commands: Commands,
    name: str,
    run: Callable[[argparse.Namespace], None],
    summary: str,
    description: str = "",
    epilog: str | None = None,
) -> argparse.ArgumentParser:
    """`epilog` is printed with its own line breaks."""
    command = commands.add_parser(
        name,
        help=summary,
        description=textwrap.fill(description, DESCRIPTION_WIDTH),
        epilog=epilog,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    command.set_defaults(run=run)
    return command


def parse_stored_bits(text: str) -> StoredBits:
    if text == "compact":
        return text
    try:
        key, comma, value = text.partition(",")
        return (int(key), int(value)) if comma else int(key)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected BITS, KEY,VALUE or compact, got {text!r}"
        ) from None


def parse_rates(text: str) -> tuple[float, float]:
    try:
        key_bits, value_bits = map(float, text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected KEY,VALUE, got {text!r}") from None
    return key_bits, value_bits


def parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)
