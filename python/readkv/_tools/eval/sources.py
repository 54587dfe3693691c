"""Streams records from the user's files, directories and Hugging Face data sets."""

import csv
import gzip
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..commands import require_package
from . import json_stream

#: Far above any tokenizer's mean. It avoids reading and tokenizing all of a huge file.
MAX_CHARACTERS_PER_TOKEN = 32

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_COLUMNAR_SUFFIXES = (".parquet", ".arrow")

#: Each has a "role" and a "content".
Messages = list[dict[str, str]]


def join_messages(messages: Messages) -> str:
    return "\n".join(f"{message['role']}: {message['content']}" for message in messages)


class Record(NamedTuple):
    #: Where it is, for messages.
    origin: str
    content: Any
    is_whole_file: bool = False

    def get_field(self, *names: str) -> Any:
        """The value under the first of these names that the record has."""
        fields = self.content if isinstance(self.content, dict) else {}
        for name in names:
            if name in fields:
                return fields[name]
        actual = ", ".join(map(repr, fields)) or "no fields"
        expected = " or ".join(map(repr, names))
        raise ValueError(f"{self.origin}: expected the field {expected}, got {actual}")

    def get_text(self, *names: str) -> str:
        return self._check_text(self.get_field(*names), names[0])

    def get_document(
        self, name: str, format_chat: Callable[[Messages], str] = join_messages
    ) -> str:
        """The record if it is a string, and else the text or chat in `name` or in "messages"."""
        if isinstance(self.content, str):
            return self._check_text(self.content, name)
        if isinstance(self.content, dict) and name not in self.content:
            name = "messages" if "messages" in self.content else name
        value = self.get_field(name)
        if not isinstance(value, list):
            return self._check_text(value, name)
        messages = [self._read_message(message) for message in value]
        try:
            return format_chat(messages) if messages else ""
        except Exception as error:  # A chat template may raise anything.
            raise ValueError(f"{self.origin}: the chat template failed: {error}") from error

    def _read_message(self, fields: Any) -> dict[str, str]:
        message = Record(self.origin, fields)
        content = message.get_field("content") or ""  # None beside a tool call.
        if isinstance(content, list):  # Parts, of which images have no text.
            content = "".join(
                self._check_text(part.get("text") or "" if isinstance(part, dict) else part, "text")
                for part in content
            )
        return {"role": message.get_text("role"), "content": self._check_text(content, "content")}

    def _check_text(self, value: Any, name: str) -> str:
        if not isinstance(value, str):
            raise ValueError(f"{self.origin}: expected text in {name!r}, got {value!r:.40}")
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise ValueError(
                f"{self.origin}: expected Unicode text in {name!r}, got the lone surrogate "
                f"{value[error.start]!a} at character {error.start}"
            ) from error
        return value


def read_records(sources: Sequence[str], max_characters: int = -1) -> Iterator[Record]:
    """Opens each source only when it is reached, but misses no mistyped file name.

    A plain text file is one record, of at most `max_characters`.
    """
    for source in sources:
        if not source.startswith("hf:") and not Path(source).exists():
            raise ValueError(
                f"expected a file, a directory or hf:NAME[:CONFIG[:SPLIT]], got {source!r}"
            )
    for source in sources:
        if source.startswith("hf:"):
            yield from _read_data_set(source)
        else:
            for name in _list_files(source):
                yield from _read_file(name, max_characters)


def _list_files(source: str) -> list[str]:
    root = Path(source)
    if not root.is_dir():
        return [source]
    paths = [
        path
        for path in sorted(root.rglob("*"))
        if path.is_file() and not any(part[0] == "." for part in path.relative_to(root).parts)
    ]
    if not paths:
        raise ValueError(f"{source}: expected a directory with files, got an empty one")
    # Beside columnar files, the others describe the data set.
    columnar = [path for path in paths if path.suffix.lower() in _COLUMNAR_SUFFIXES]
    return list(map(str, columnar or paths))


def _number_records(name: str, contents: Iterable[Any]) -> Iterator[Record]:
    for number, content in enumerate(contents, 1):
        yield Record(f"{name}, record {number}", content)


def _read_file(name: str, max_characters: int) -> Iterator[Record]:
    is_gzipped = name.lower().endswith(".gz")
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    try:
        if suffix in _COLUMNAR_SUFFIXES:
            contents = _stream_records(name, suffix[1:], None, split="train", data_files=name)
            yield from _number_records(name, contents)
            return
        with (gzip.open if is_gzipped else open)(name, "rt", encoding="utf-8-sig") as file:
            if suffix in _JSON_SUFFIXES:
                yield from _number_records(name, json_stream.read_values(file))
            elif suffix in _DELIMITERS:
                csv.field_size_limit(2**31 - 1)  # A field may hold a whole book.
                yield from _number_records(
                    name, csv.DictReader(file, delimiter=_DELIMITERS[suffix])
                )
            else:
                yield Record(name, file.read(max_characters), is_whole_file=True)
    except (UnicodeDecodeError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(
            f"{name}: expected {'gzipped ' * is_gzipped}UTF-8 text: {error}"
        ) from error
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{name}: {error}") from error


def _read_data_set(source: str) -> Iterator[Record]:
    name, config, split, *rest = [*source.split(":")[1:], "", ""]
    if not name or any(rest):
        raise ValueError(f"expected hf:NAME[:CONFIG[:SPLIT]], got {source!r}")
    return _number_records(
        source, _stream_records(source, name, config or None, split=split or "train")
    )


def _stream_records(source: str, name: str, config: str | None, **options: str) -> Iterator[Any]:
    require_package("datasets", source)
    import datasets

    yield from datasets.load_dataset(name, config, streaming=True, **options)
