"""Loads the tokenizer and the model. The weights come last, after the input has been checked."""

import argparse

import torch
import transformers

from ..._support import checks
from ..._support.device import open_device
from ...transformers._attention import NAME
from .sources import Messages, join_messages

_DEFAULT_TOKEN_COUNT = 2048


class Tokenizer:
    def __init__(self, args: argparse.Namespace, min_tokens: int) -> None:
        config = transformers.AutoConfig.from_pretrained(args.model).get_text_config(decoder=True)
        max_tokens = getattr(config, "max_position_embeddings", None)
        tokens = args.tokens or min(_DEFAULT_TOKEN_COUNT, max_tokens or _DEFAULT_TOKEN_COUNT)
        #: The length of a document, and the maximum for a prompt with its answer.
        self.tokens = checks.require_integer("--tokens", tokens, min_tokens, max_tokens)
        self._inner = inner = transformers.AutoTokenizer.from_pretrained(args.model)
        #: What the tokenizer puts before any text.
        self.start: list[int] = [n for n in inner.encode("") if n == inner.bos_token_id][:1]
        self.end: int | None = inner.eos_token_id

    def encode(self, text: str) -> list[int]:
        return list(self._inner.encode(text, add_special_tokens=False, verbose=False))

    def decode(self, ids: list[int]) -> str:
        return str(self._inner.decode(ids, skip_special_tokens=True))

    def list_regular_ids(self) -> list[int]:
        """The vocabulary without its special tokens."""
        return sorted(set(range(self._inner.vocab_size)) - set(self._inner.all_special_ids))

    def format_chat(self, messages: Messages) -> str:
        """A conversation in the model's chat template, if it has one, without `start`."""
        if not self._inner.chat_template:
            return join_messages(messages)
        text: str = self._inner.apply_chat_template(messages, tokenize=False)
        return text.removeprefix(self._inner.bos_token) if self.start else text

    def format_request(self, text: str) -> tuple[list[int], str]:
        """A request as the model expects one: the tokens to put first, and the text."""
        if not self._inner.chat_template:
            return self.start, text
        turns = [{"role": "user", "content": text}]
        return [], self._inner.apply_chat_template(
            turns, tokenize=False, add_generation_prompt=True
        )


def load_model(args: argparse.Namespace) -> transformers.PreTrainedModel:
    open_device(args.device)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        args.model, attn_implementation=NAME, dtype=getattr(torch, args.dtype)
    )
    return model.to(args.device).eval().requires_grad_(False)
