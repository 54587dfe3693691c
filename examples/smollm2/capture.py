"""Captures one attention layer's queries, keys and values from a language model, after RoPE.

Needs torch, transformers and safetensors. README.md beside this file gives the command.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer
from transformers.integrations.sdpa_attention import sdpa_attention_forward

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYER = 15  # The middle one of 30, fixed before any error was measured.
TOKENS = 1536
QUERY_TOKENS = 64
OPENING = "My Design in this Book"


def capture_layer(text: str) -> list[torch.Tensor]:
    """Returns the layer's queries, keys and values for the first TOKENS tokens of `text`."""
    captured: list[torch.Tensor] = []

    def record_attention(module: Any, *arguments: Any, **options: Any) -> Any:
        if module.layer_idx == LAYER:
            captured.extend(arguments[:3])
        return sdpa_attention_forward(module, *arguments, **options)

    AttentionInterface.register("record", record_attention)
    model = AutoModelForCausalLM.from_pretrained(
        MODEL, attn_implementation="record", dtype=torch.float32
    )
    tokenize = AutoTokenizer.from_pretrained(MODEL)
    ids = tokenize(text, return_tensors="pt", truncation=True, max_length=TOKENS).input_ids
    if ids.shape[1] < TOKENS:
        raise ValueError(f"expected at least {TOKENS} tokens of text, got {ids.shape[1]}")
    with torch.no_grad():
        model(ids, logits_to_keep=1)
    return captured


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("opticks", type=Path, help="the text of Newton's Opticks")
    book = parser.parse_args().opticks.read_text(encoding="utf-8")
    queries, keys, values = capture_layer(" ".join(book[book.index(OPENING) :].split()))
    other_queries, other_keys, other_values = capture_layer(" ".join(topics["execmodel"].split()))
    tensors = {
        "queries": queries[:, :, -QUERY_TOKENS:],
        "keys": keys,
        "values": values,
        # Subsampled rather than truncated, because RoPE makes the statistics depend on position.
        "calibration_queries": other_queries[:, :, 11::12],
        "calibration_keys": other_keys[:, :, ::3],
        "calibration_values": other_values[:, :, ::3],
    }
    save_file(
        {name: tensor.half().contiguous() for name, tensor in tensors.items()},
        Path(__file__).with_name("activations.safetensors"),
        metadata={"model": MODEL, "layer": str(LAYER)},
    )


if __name__ == "__main__":
    main()
