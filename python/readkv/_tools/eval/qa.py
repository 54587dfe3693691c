"""Question answering over a long context, scored as LongBench scores it."""

import itertools
import re
import string
from collections import Counter
from collections.abc import Sequence

from . import sources
from .documents import Document
from .generation import Question
from .model import Tokenizer

_CONTEXT = "<the context>"
_REQUEST = (
    f"Read the text, and then answer the question in as few words as you can.\n\n{_CONTEXT}\n\n"
    "Question: {}\nAnswer:"
)
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def compute_f1(answer: str, reference: str) -> float:
    """Over words, without case, punctuation and articles."""
    actual, expected = (
        Counter(re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_NO_PUNCTUATION)).split())
        for text in (answer, reference)
    )
    shared = (actual & expected).total()
    return 2 * shared / (actual.total() + expected.total()) if shared else 0.0


def read_questions(
    names: Sequence[str], count: int, tokenizer: Tokenizer, prompt_tokens: int
) -> list[Question]:
    records = list(itertools.islice(sources.read_records(names), count))
    if len(records) < count:
        raise ValueError(
            f"{', '.join(names)}: expected {count} questions, found {len(records)}. "
            "Ask for fewer with --questions"
        )
    return [_create_question(record, tokenizer, prompt_tokens) for record in records]


def _create_question(record: sources.Record, tokenizer: Tokenizer, prompt_tokens: int) -> Question:
    references = _get_reference_answers(record)
    start, request = tokenizer.format_request(_REQUEST.format(record.get_text("input", "question")))
    before, after = map(tokenizer.encode, request.split(_CONTEXT, 1))
    context = tokenizer.encode(record.get_text("context"))
    if (context_tokens := prompt_tokens - len(start + before + after)) <= 0:
        raise ValueError(f"{record.origin}: the question leaves no --tokens for its context")
    if len(context) > context_tokens:  # LongBench removes the middle.
        context = context[: context_tokens // 2] + context[context_tokens // 2 - context_tokens :]
    return Question(
        Document(record.origin, start + before + context + after),
        lambda answer: max(
            compute_f1(answer.lstrip().split("\n")[0], reference) for reference in references
        ),
        lambda answer: "\n" in answer.lstrip(),
    )


def _get_reference_answers(record: sources.Record) -> list[str]:
    answers = record.get_field("answers", "answer")
    references = (
        answers.get("text") if isinstance(answers, dict) else answers
    )  # SQuAD's have offsets too.
    references = references if isinstance(references, list) else [references]
    if not references or not all(
        isinstance(reference, (str, int, float)) for reference in references
    ):
        raise ValueError(
            f"{record.origin}: expected an answer or a list of them, got {answers!r:.60}"
        )
    return list(map(str, references))
