"""Times generate() on the CPU with ReadKV, and with transformers' default cache and attention.

Each cache takes the prompt once. The two then generate in interleaved rounds, and are cropped back.
A figure is the median of the rounds, and their range follows it.
"""

import argparse
import statistics
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from readkv._tools.bench.text import read_text
from readkv.transformers import ReadKVCache


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or a path")
    parser.add_argument(
        "--tokens", type=int, nargs="+", default=[512, 8192], help="of context, with the new ones"
    )
    parser.add_argument("--new-tokens", type=int, default=32, help="in each round")
    parser.add_argument("--rounds", type=int, default=7, help="of timing")
    parser.add_argument("--threads", type=int, default=2, help="of PyTorch, which ReadKV shares")
    parser.add_argument("--text", type=Path, help="UTF-8; None is Python's language reference")
    parser.add_argument("--profile", type=Path, help="None is the model's default profile")
    reader = parser.add_mutually_exclusive_group()
    reader.add_argument("--tolerance", type=float, help="None is ReadKVCache's default")
    reader.add_argument("--read-bits", type=float, help="a rate, in place of a tolerance")
    parser.add_argument(
        "--dtype", choices=["float32", "bfloat16"], default="float32", help="of the model"
    )
    return parser.parse_args()


@dataclass
class Candidate:
    model: Any
    attention: str
    cache: Any
    prompt_seconds: float = 0
    token_rates: list[float] = field(default_factory=list)
    cpu_seconds: list[float] = field(default_factory=list)

    def generate(self, ids: torch.Tensor, tokens: int) -> tuple[float, float]:
        """The wall and CPU seconds. The cache is left with all but the last of `ids`."""
        self.model.set_attn_implementation(self.attention)
        options = {"max_new_tokens": tokens, "min_new_tokens": tokens, "do_sample": False}
        wall, cpu = time.perf_counter(), time.process_time()
        self.model.generate(ids, attention_mask=torch.ones_like(ids), cache=self.cache, **options)
        seconds = time.perf_counter() - wall, time.process_time() - cpu
        self.cache.crop(-tokens)
        return seconds

    def time_round(self, ids: torch.Tensor, tokens: int) -> None:
        wall, cpu = self.generate(ids, tokens)
        self.token_rates.append(tokens / wall)
        self.cpu_seconds.append(cpu / tokens)

    def print_result(self, nbytes: int) -> None:
        print(
            f"  {self.attention:8}{statistics.median(self.token_rates):6.1f} tokens a second "
            f"({min(self.token_rates):.1f} to {max(self.token_rates):.1f}), "
            f"{statistics.median(self.cpu_seconds) * 1e3:.0f} ms of CPU a token, "
            f"{nbytes / 2**20:.1f} MiB, prompt in {self.prompt_seconds:.1f} s"
        )


def compare_caches(args: argparse.Namespace, model: Any, ids: torch.Tensor) -> None:
    model.set_attn_implementation("readkv")
    rate = {} if args.read_bits is None else {"read_bits": args.read_bits}
    cache = ReadKVCache(model, profile=args.profile, tolerance=args.tolerance, **rate)
    readkv = Candidate(model, "readkv", cache)
    stock = Candidate(model, "sdpa", DynamicCache(config=model.config))
    readkv.generate(ids[:, :2], 2)  # This compiles, and so is not timed.
    readkv.cache.reset()
    for candidate in (stock, readkv):
        candidate.prompt_seconds, _ = candidate.generate(ids, 1)
    for _ in range(args.rounds):
        for candidate in (stock, readkv):
            candidate.time_round(ids, args.new_tokens)
    stock.print_result(sum(layer.keys.nbytes + layer.values.nbytes for layer in stock.cache.layers))
    readkv.print_result(readkv.cache.nbytes)
    ratios = [a / b for a, b in zip(readkv.token_rates, stock.token_rates, strict=True)]
    setting = f"tolerance {cache.tolerance:g}" if cache.tolerance else f"rate {args.read_bits:g}"
    print(
        f"  ReadKV at {setting} reads {cache.bits_read:.2f} bits a scalar, and gives "
        f"{statistics.median(ratios):.2f} times the tokens a second",
        flush=True,
    )


def main() -> None:
    args = parse_arguments()
    text = read_text(args.text, max(args.tokens))
    torch.set_num_threads(args.threads)
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=args.dtype)
    tokenize = AutoTokenizer.from_pretrained(args.model)
    print(f"{args.model}, {args.dtype}, {args.threads} threads")
    for requested in args.tokens:
        tokens = min(requested, model.config.max_position_embeddings)
        print(f"{tokens:,} tokens of context", flush=True)
        length = tokens - args.new_tokens
        ids = tokenize(text, return_tensors="pt", truncation=True, max_length=length).input_ids
        if ids.shape[1] < length:
            raise SystemExit(f"--text: expected at least {length} tokens, got {ids.shape[1]}")
        compare_caches(args, model, ids)


if __name__ == "__main__":
    main()
