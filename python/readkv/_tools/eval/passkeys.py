"""Passkey retrieval: a five-digit number, hidden in filler text."""

import itertools

import numpy as np

from .documents import Document
from .generation import Question
from .model import Tokenizer

_OPENING = "A pass key is hidden in the text below. Keep it in mind, as you will be asked for it.\n"
_FILLER = " The river runs to the sea. The hills are far away. A day goes by, and then another."
_SECRET = " The pass key is {0}. Do not forget it. {0} is the pass key."
_REQUEST = "\nWhat is the pass key? The pass key is"
# How far into the filler the keys lie, in turn.
_DEPTHS = (0.1, 0.3, 0.5, 0.7, 0.9)


def generate_questions(count: int, tokenizer: Tokenizer, prompt_tokens: int) -> list[Question]:
    keys = np.random.default_rng(0).integers(10_000, 100_000, count).tolist()
    return [
        _create_question(str(key), depth, tokenizer, prompt_tokens)
        for key, depth in zip(keys, itertools.cycle(_DEPTHS))
    ]


def _create_question(key: str, depth: float, tokenizer: Tokenizer, prompt_tokens: int) -> Question:
    opening, filler, secret, request = map(
        tokenizer.encode, (_OPENING, _FILLER, _SECRET.format(key), _REQUEST)
    )
    needed = len(tokenizer.start + opening + secret + request)
    if needed > prompt_tokens:
        raise ValueError(f"--passkeys needs {needed} of --tokens beside the --answer-tokens")
    repeats = (prompt_tokens - needed) // len(filler)
    before = round(depth * repeats)
    hidden = filler * before + secret + filler * (repeats - before)
    prompt = Document(f"{key} at {depth:.0%}", tokenizer.start + opening + hidden + request)

    def has_key(answer: str) -> bool:
        return key in answer

    return Question(prompt, has_key, has_key)
