"""Greedy answers to a prompt that is prefilled once for all configs."""

from collections.abc import Callable
from typing import NamedTuple

from transformers import PreTrainedModel

from .documents import Document
from .model import Tokenizer
from .prefill import Prefill
from .session import Session


class Question(NamedTuple):
    prompt: Document
    #: From 0 to 1, for an answer.
    score: Callable[[str], float]
    #: Whether more tokens would leave the score as it is.
    is_complete: Callable[[str], bool]


class AnswerGenerator:
    """Prefills a prompt densely but for its last token.

    That token is left to each config's own cache, which so gives every token of the answer.
    """

    def __init__(self, model: PreTrainedModel, ids: list[int]) -> None:
        self._prefill, self._last = Prefill(model, ids[:-1]), ids[-1]
        self._ends = model.generation_config.eos_token_id

    def generate_answer(
        self, session: Session, tokenizer: Tokenizer, question: Question, max_tokens: int
    ) -> str:
        self._prefill.fill_cache(session)
        ends = {tokenizer.end, *(self._ends if isinstance(self._ends, list) else [self._ends])}
        token, ids = self._last, list[int]()
        while len(ids) < max_tokens and not question.is_complete(tokenizer.decode(ids)):
            if (token := int(session.run_tokens([token], [0]).argmax())) in ends:
                break
            ids.append(token)
        return tokenizer.decode(ids)
