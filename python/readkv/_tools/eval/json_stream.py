"""Parses the top-level values of a JSON file one at a time, in memory for one value."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

_CHUNK_CHARACTERS = 1 << 16
# An error further than this from the end of the buffer is not caused by a truncated token.
_MAX_TOKEN_CHARACTERS = 32
_NON_SPACE = re.compile(r"\S")


class _Reader:
    def __init__(self, file: IO[str]) -> None:
        self._file = file
        self._buffer, self._position, self._first_line = "", 0, 1

    def peek(self) -> str:
        """Skips white space, and returns the next character, or "" at the end."""
        while not (match := _NON_SPACE.search(self._buffer, self._position)):
            self._position = len(self._buffer)
            if not self._fill():
                return ""
        self._position = match.start()
        return match[0]

    def consume(self, character: str) -> bool:
        is_next = self.peek() == character
        self._position += is_next
        return is_next

    def read_value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = json.JSONDecoder().raw_decode(self._buffer, self._position)
            except json.JSONDecodeError as error:
                may_continue = self._is_near_end(error.pos) or error.msg.startswith("Unterminated")
                if not (may_continue and self._fill()):
                    raise self.create_error(error.msg, error.pos) from error
            else:
                if not (self._is_near_end(end) and self._fill()):
                    self._position = end
                    return value

    def create_error(self, message: str, position: int | None = None) -> ValueError:
        end = self._position if position is None else position
        line = self._first_line + self._buffer.count("\n", 0, end)
        return ValueError(f"expected JSON: {message}: line {line}")

    def _is_near_end(self, position: int) -> bool:
        return len(self._buffer) - position < _MAX_TOKEN_CHARACTERS

    def _fill(self) -> bool:
        """Doubles the unread text, so that a long value is parsed in linear time."""
        chunk = self._file.read(max(_CHUNK_CHARACTERS, len(self._buffer) - self._position))
        if chunk:
            self._first_line += self._buffer.count("\n", 0, self._position)
            self._buffer, self._position = self._buffer[self._position :] + chunk, 0
        return bool(chunk)


def read_values(file: IO[str]) -> Iterator[Any]:
    """Values one after another, on lines of their own or indented. An array gives its items."""
    reader = _Reader(file)
    while reader.peek():
        if not reader.consume("["):
            yield reader.read_value()
        elif not reader.consume("]"):
            yield reader.read_value()
            while reader.consume(","):
                yield reader.read_value()
            if not reader.consume("]"):
                raise reader.create_error("Expecting ',' or ']'")
