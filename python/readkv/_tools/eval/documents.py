"""Divides text into documents of one length, and checks that sets of them are disjoint."""

import argparse
import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from . import sources
from .model import Tokenizer

#: Texts overlap if they share this many consecutive tokens.
PASSAGE_TOKENS = 64


class Document(NamedTuple):
    origin: str
    ids: list[int]


def read_documents(
    names: Sequence[str], count: int, tokenizer: Tokenizer, args: argparse.Namespace
) -> list[Document]:
    """A record gives its first tokens. A plain file, and joined records, are cut into pieces."""
    start, documents, short_count = tokenizer.start, list[Document](), 0
    size, ids = tokenizer.tokens - len(start), list[int]()
    for record in sources.read_records(names, count * size * sources.MAX_CHARACTERS_PER_TOKEN):
        text = record.get_document(args.field, tokenizer.format_chat)
        pieces = count - len(documents) if record.is_whole_file or args.join else 1
        text = text[: pieces * size * sources.MAX_CHARACTERS_PER_TOKEN]
        ids = ids + tokenizer.encode(text + "\n") if args.join else tokenizer.encode(text)
        short_count += len(ids) < size and not args.join
        for piece in range(min(pieces, len(ids) // size)):
            origin = f"{record.origin}, piece {piece + 1}" if pieces > 1 else record.origin
            documents.append(Document(origin, start + ids[:size]))
            del ids[:size]
        if len(documents) == count:
            return documents
    raise ValueError(
        f"{', '.join(names)}: expected {count} documents of {tokenizer.tokens} tokens, found "
        f"{len(documents)}. Give more text, or ask for fewer documents or --tokens"
        + (f"; --join would use the {short_count} texts that are too short" if short_count else "")
    )


def compute_fingerprints(documents: Iterable[Document]) -> list[str]:
    """Of consecutive passages. The text cannot be read back from them."""
    return [
        fingerprint
        for document in documents
        for fingerprint in _hash_passages(document.ids, PASSAGE_TOKENS)
    ]


def check_disjoint(documents: Iterable[Document], used: Iterable[str], purpose: str) -> None:
    """Rejects a document that holds, at any offset, a passage with one of these fingerprints."""
    fingerprints = set(used)
    for document in documents:
        if not fingerprints.isdisjoint(_hash_passages(document.ids, 1)):
            raise ValueError(
                f"{document.origin} overlaps {purpose}: they share {PASSAGE_TOKENS} consecutive "
                "tokens. Calibration, tuning and test text must be disjoint"
            )


def _hash_passages(ids: Sequence[int], step: int) -> list[str]:
    array = np.array(ids, "<u4")
    return [
        hashlib.blake2b(array[start : start + PASSAGE_TOKENS].tobytes(), digest_size=8).hexdigest()
        for start in range(0, len(array) - PASSAGE_TOKENS + 1, step)
    ]
