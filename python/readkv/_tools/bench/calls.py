"""The costs other than attention: appending, a call's overhead, compiling, and memory."""

import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from tempfile import TemporaryDirectory

from ... import Plan
from ..._options.reader import RatePair
from . import candidates, results
from .cases import SHORT, CacheOptions, Case
from .inputs import Inputs, schedule_calls
from .reference import validate_codes
from .timing import Candidate, Machine, Timer, run_interleaved, time_call


def _time_plan_creation(case: Case, options: CacheOptions, directory: str, origin: str) -> float:
    os.environ["READKV_CACHE_DIR"] = directory
    start = time.perf_counter()
    plan = Plan(
        q_heads=case.q_heads,
        kv_heads=case.kv_heads,
        head_dim=case.head_dim,
        stored_bits=options.stored_bits,
        code=options.code,
        budget=options.budget,
        kernels=("append", "attend"),
    )
    elapsed = time.perf_counter() - start
    origins = {kernel["origin"] for kernel in plan.describe()["kernels"].values()}
    if origins != {origin}:
        raise RuntimeError(f"expected kernels from the {origin}, got them from {sorted(origins)}")
    return elapsed


def _create_plan_timers(case: Case, options: CacheOptions) -> tuple[Timer, Timer]:
    """The first compiles into an empty directory, and the second loads from that."""
    directories = []

    def time_in_new_process(origin: str) -> float:
        if origin == "compiler":
            directories.append(TemporaryDirectory())
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            timed = process.submit(_time_plan_creation, case, options, directories[-1].name, origin)
            elapsed = timed.result()
        if origin == "cache":
            directories.pop().cleanup()
        return elapsed

    return partial(time_in_new_process, "compiler"), partial(time_in_new_process, "cache")


def measure_costs(
    case: Case,
    make_inputs: Callable[[Case], Inputs],
    machine: Machine,
    options: CacheOptions,
    rates: RatePair,
    rounds: int,
) -> results.Record:
    inputs = make_inputs(case)
    fill = partial(candidates.create_cache, inputs, machine, options)
    full = fill()
    bulk = Candidate(
        f"append {case.tokens:,} tokens to a new cache",
        "readkv",
        partial(time_call, fill),
        validate_codes(full, inputs.keys, inputs.values),
    )

    short = make_inputs(replace(case, tokens=min(case.tokens, SHORT.tokens)))
    length = short.case.tokens
    copies = machine.count_copies(candidates.count_bytes_with_scales(short.case, rates))
    first = candidates.create_cache(short, machine, options)
    (setting_result,) = candidates.validate_settings(first, short, machine, [rates], options.budget)
    caches = candidates.replicate_cache(first, copies)
    call_sequence = schedule_calls(caches, list(short.queries))
    attend = Candidate(
        f"attend to {length:,} tokens at {candidates.format_rates(rates)}",
        "readkv",
        machine.create_timer(
            [partial(c.attend, q, rates, budget=options.budget) for c, q in call_sequence]
        ),
        setting_result.validation,
    )

    token = [x[:, :1].copy() for x in (short.keys, short.values)]
    appends = [
        partial(c.append, *(machine.broadcast_tokens(x, case.batch) for x in token)) for c in caches
    ]
    for append in appends:  # Allocates the next page, which few steps do.
        append()
    validation = validate_codes(caches[0], *token)
    time_appends = machine.create_timer(appends)

    def time_append_round() -> float:
        elapsed = time_appends()
        for cache in caches:
            cache.crop(length)
        return elapsed

    one_token = Candidate("append one token", "readkv", time_append_round, validation)
    empty_query = inputs.queries[0, :, :, :0]
    no_query = machine.create_timer(
        [partial(full.attend, empty_query, rates, budget=options.budget)]
    )
    compiled, cached = _create_plan_timers(case, options)
    all_candidates = [
        bulk,
        one_token,
        attend,
        Candidate("overhead: attend with no query", "readkv", no_query),
        Candidate("first plan: append and attend", "readkv", compiled),
        Candidate("cached plan, in a new process", "readkv", cached),
    ]
    machine.wait_until_idle()
    run_interleaved(all_candidates, rounds)
    return results.describe_case(case) | {
        "contenders": list(map(results.describe_timing, all_candidates)),
        "scalars_appended_per_second": case.count_cache_bytes(8) / bulk.seconds,
        "append_over_attend": one_token.seconds / attend.seconds,
        "cache_bytes": full.nbytes,
        "payload_and_scale_bytes": candidates.count_bytes_with_scales(case, full.stored_bits),
    }
