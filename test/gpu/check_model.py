"""Runs small random transformers models through ReadKVCache, and compares with eager attention."""

import argparse
import inspect
import sys
from typing import Any

import torch
import transformers

from readkv.transformers import ReadKVCache

VOCABULARY_SIZE = 300
PROMPT_TOKENS = 300
#: The prompt, single tokens, and one speculative step.
CHUNK_TOKENS = (PROMPT_TOKENS, 1, 1, 4, 1)
GENERATED_TOKENS = 8
#: The largest relative error of the logits with each option of ReadKVCache.
ERROR_LIMITS: dict[tuple[str, Any], float] = {
    ("read_bits", 8): 0.05,
    ("read_bits", 4): 0.3,
    ("tolerance", 0.01): 0.05,
    ("stored_bits", "compact"): 0.3,
}
FAMILY_SETTINGS: dict[str, dict[str, Any]] = {
    "llama": {},
    "gemma2": {"sliding_window": 64, "layer_types": ["sliding_attention", "full_attention"]},
}


def create_model(family: str, attention: str, device: str, dtype: Any) -> Any:
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=VOCABULARY_SIZE,
        hidden_size=128,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=8,
        num_key_value_heads=2,
        head_dim=128,
        initializer_range=0.08,  # Large enough for attention to be far from uniform.
        pad_token_id=0,
        bos_token_id=None,
        eos_token_id=None,
        **FAMILY_SETTINGS[family],
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    return model.to(device, dtype).eval()


def check_family(family: str, device: str) -> list[str]:
    """Returns a message for each failed check."""
    model = create_model(family, "readkv", device, torch.bfloat16)
    ids = torch.randint(1, VOCABULARY_SIZE, (2, sum(CHUNK_TOKENS))).to(device)
    # The same rounded weights, in float32.
    reference = create_model(family, "eager", device, torch.bfloat16).float()
    expected = reference(ids).logits[:, PROMPT_TOKENS:]

    # Newer versions of transformers deprecate past_key_values.
    parameters = inspect.signature(model.forward).parameters
    keyword = "cache" if "cache" in parameters else "past_key_values"

    failures, errors = [], {}
    for (name, value), limit in ERROR_LIMITS.items():
        cache = ReadKVCache(model, dense_layers=[], **{name: value})
        chunks = [model(x, **{keyword: cache}).logits for x in ids.split(CHUNK_TOKENS, dim=1)]
        actual = torch.cat(chunks[1:], dim=1).float()
        error = errors[name, value] = float((actual - expected).norm() / expected.norm())
        print(f"{family}, {name}={value}: logit error {error:.2%}, limit {limit:.0%}")
        if not error <= limit:
            failures.append(f"{family}: logit error {error:.2%} at {name}={value}")
    if not errors["read_bits", 8] < errors["read_bits", 4]:
        failures.append(f"{family}: expected a smaller error at read_bits=8 than at 4")

    cache = ReadKVCache(model)
    mask = torch.ones_like(ids)
    mask[0, :3] = 0
    model.generate(ids, attention_mask=mask, max_new_tokens=GENERATED_TOKENS, **{keyword: cache})
    length, expected_length = cache.get_seq_length(), ids.shape[1] + GENERATED_TOKENS - 1
    print(f"{family}: generate() cached {length} tokens, and reads {cache.bits_read:.2f} bits")
    if length != expected_length:
        failures.append(f"{family}: expected {expected_length} cached tokens, got {length}")
    return failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    device = parser.parse_args().device
    print(f"PyTorch {torch.__version__}, transformers {transformers.__version__}, on {device}")
    with torch.no_grad():
        failures = [text for family in FAMILY_SETTINGS for text in check_family(family, device)]
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
