"""Documents whose last tokens can be predicted only from a passage far before them."""

import numpy as np

from .documents import Document
from .model import Tokenizer

_MAX_PASSAGE_TOKENS = 256


def insert_passage(document: Document, tokenizer: Tokenizer, seed: int) -> Document:
    """Overwrites the start of the second quarter, and the end, with the same random tokens."""
    ids, start = list(document.ids), len(document.ids) // 4
    length = min(start, _MAX_PASSAGE_TOKENS)
    passage = np.random.default_rng(seed).choice(tokenizer.list_regular_ids(), length).tolist()
    ids[start : start + length] = ids[-length:] = passage
    return Document(f"{document.origin}, retrieval", ids)
