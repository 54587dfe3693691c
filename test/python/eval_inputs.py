"""A small random model with a tokenizer of whole words, and text for it."""

import json
from argparse import Namespace

import numpy as np

from language_models import VOCABULARY, create_model, transformers
from readkv._tools.eval.model import Tokenizer

TOKENS = 160


def generate_words(seed, count=TOKENS + 10):
    return " ".join(f"w{n}" for n in np.random.default_rng(seed).integers(12, VOCABULARY, count))


def format_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def get_token_ids(text):
    return [11] + [int(word[1:]) for word in text.split()[: TOKENS - 1]]


def save_model(directory):
    import tokenizers

    names = [*"0123456789", "<unk>", "<s>", *(f"w{n}" for n in range(12, VOCABULARY))]
    vocabulary = {name: index for index, name in enumerate(names)}
    inner = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Split(
        tokenizers.Regex(r"\d|\S+"), "removed", invert=True
    )
    inner.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", 11)]
    )
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=inner, bos_token="<s>")
    tokenizer.save_pretrained(directory)
    create_model(num_hidden_layers=5, max_position_embeddings=TOKENS).save_pretrained(directory)


def create_tokenizer(directory):
    save_model(directory)
    return Tokenizer(Namespace(model=directory, tokens=None), 1)
