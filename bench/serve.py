"""Times vLLM with ReadKV and with its own backend, at the end of the model's longest context.

Each engine has a process, and prefills once. The two then decode in interleaved rounds. A figure
is the median of the rounds, and their range follows it.
"""

import argparse
import functools
import json
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pydoc_data.topics import topics
from typing import Any

from readkv._tools.commands import format_table

# OpenMP's threads spin for a while after their last work.
_PAUSE_SECONDS = 0.3
# Requests already decode while later ones take their prompts.
_STEPS_PER_PROMPT = 8


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or a path")
    parser.add_argument("--tokens", type=int, help="of context, if not the model's maximum")
    parser.add_argument("--batch", type=int, nargs="+", default=[4, 1], help="requests at once")
    parser.add_argument("--steps", type=int, default=12, help="in each round")
    parser.add_argument("--rounds", type=int, default=9, help="of timing")
    parser.add_argument("--readkv", type=json.loads, default={}, help="ReadKV's options, as JSON")
    parser.add_argument("--kv-cache-dtype", default="auto", help="of the stock cache")
    parser.add_argument("--dtype", default="bfloat16", help="of the model")
    parser.add_argument("--cache-gib", type=float, default=2, help="for each engine")
    parser.add_argument("--options", type=json.loads, default={}, help="more for LLM(), as JSON")
    return parser.parse_args()


class Engine:
    """It runs in the calling process, and so only while it is stepped."""

    def __init__(self, args: argparse.Namespace, backend: dict[str, Any]) -> None:
        from vllm import LLM

        self._args = args
        self._llm = LLM(
            args.model,
            dtype=args.dtype,
            max_model_len=args.tokens,
            kv_cache_memory_bytes=int(args.cache_gib * 2**30),
            enable_prefix_caching=False,
            **backend | args.options,
        )
        self._llm.generate("Hello", use_tqdm=False)
        self._engine = self._llm.llm_engine
        self._requests = [str(number) for number in range(max(args.batch))]

    def get_capacity(self) -> int:
        cache = self._engine.vllm_config.cache_config
        return int(cache.num_gpu_blocks * cache.block_size)

    def time_prefill(self) -> float:
        """Returns the tokens a second."""
        from vllm import SamplingParams

        args, count = self._args, len(self._requests)
        new_tokens = args.rounds * args.steps * len(args.batch) + count * _STEPS_PER_PROMPT
        length: int = self._engine.model_config.max_model_len - new_tokens
        text = self._llm.get_tokenizer().encode(" ".join(" ".join(topics.values()).split()))
        sampling = SamplingParams(temperature=0, max_tokens=new_tokens, ignore_eos=True)
        for index, request in enumerate(self._requests):
            prompt = [text[(index * length + n) % len(text)] for n in range(length)]
            self._engine.add_request(request, {"prompt_token_ids": prompt}, sampling)
        start = time.perf_counter()
        while len(self._engine.step()) < count:
            if not self._engine.has_unfinished_requests():
                raise RuntimeError("the requests never ran together: raise --cache-gib")
        return count * length / (time.perf_counter() - start)

    def time_decode(self, batch: int) -> float:
        """Returns the tokens a second. Batches must come in descending order."""
        self._engine.abort_request(self._requests[batch:])
        del self._requests[batch:]
        time.sleep(_PAUSE_SECONDS)
        start = time.perf_counter()
        tokens = sum(len(self._engine.step()) for _ in range(self._args.steps))
        seconds = time.perf_counter() - start
        if tokens != batch * self._args.steps:
            raise RuntimeError("a request ended early or was preempted: raise --cache-gib")
        return tokens / seconds


_engine: Engine


def start_engine(args: argparse.Namespace, backend: dict[str, Any]) -> None:
    global _engine
    _engine = Engine(args, backend)


def call_engine(method: str, *arguments: Any) -> Any:
    return getattr(_engine, method)(*arguments)


def format_figure(values: list[float], digits: int) -> str:
    median, low, high = (f"{f(values):,.{digits}f}" for f in (statistics.median, min, max))
    return median if len(values) == 1 else f"{median} ({low} to {high})"


def main() -> None:
    args = parse_arguments()
    os.environ |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_NO_USAGE_STATS": "1"}
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
    readkv = {"attention_backend": "READKV", "additional_config": {"readkv": args.readkv}}
    create_process = functools.partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"))
    lines = [["", "Stock", "ReadKV", "Ratio"]]
    with create_process() as stock, create_process() as readkv_engine:

        def compare_engines(label: str, digits: int, rounds: int, *call: Any) -> None:
            pairs = [
                [engine.submit(call_engine, *call).result() for engine in (stock, readkv_engine)]
                for _ in range(rounds)
            ]
            sides = (format_figure(list(side), digits) for side in zip(*pairs, strict=True))
            lines.append([label, *sides, format_figure([b / a for a, b in pairs], 2)])

        stock.submit(start_engine, args, {"kv_cache_dtype": args.kv_cache_dtype}).result()
        readkv_engine.submit(start_engine, args, readkv).result()
        compare_engines(f"Tokens in {args.cache_gib:g} GiB", 0, 1, "get_capacity")
        compare_engines("Prompt tokens a second", 0, 1, "time_prefill")
        for batch in sorted(args.batch, reverse=True):
            compare_engines(
                f"New tokens a second, batch {batch}", 1, args.rounds, "time_decode", batch
            )
    print(format_table(lines))


if __name__ == "__main__":
    main()
