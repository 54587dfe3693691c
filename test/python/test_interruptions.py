"""An interrupted edit leaves a cache with its old contents or its new ones."""

import copy
import itertools
import os
import pickle
import signal
import sys
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest

import readkv
from contract import (
    DIM,
    KV_HEADS,
    assert_same_bits,
    create_filled_cache,
    generate_queries,
    generate_tokens,
)

PACKAGE = str(Path(readkv.__file__).parent)
PROFILE = readkv.Profile.rotation(KV_HEADS, DIM)


def run_interrupted(function, line_count, error=KeyboardInterrupt):
    """Raises `error` before the package runs line `line_count`, and returns whether it did."""
    lines = itertools.count()

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(PACKAGE):
            return None
        if event == "line" and next(lines) == line_count:
            raise error
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        function()
    except error:
        pass
    finally:
        sys.settrace(previous)
    return bool(next(lines) > line_count)


def get_contents(cache):
    """Each sequence's [kv_heads, tokens, 2 * dim] keys and values."""
    both = np.concatenate(cache.dequantize(), axis=3)
    return [sequence[:, :length] for sequence, length in zip(both, cache.lengths, strict=True)]


def is_equal(first, second):
    return len(first) == len(second) and all(map(np.array_equal, first, second))


def create_edits(rng):
    k, v = generate_tokens(rng, 140, 3)
    return {
        "one token": lambda cache: cache.append(k[:, :, :1], v[:, :, :1]),
        "growth": lambda cache: cache.append(k, v, counts=[140, 0, 77]),
        "drop within a page": lambda cache: cache.drop(1),
        "drop": lambda cache: cache.drop([260, 130, 0]),
        "crop": lambda cache: cache.crop([20, 200, 100]),
        "select": lambda cache: cache.select([2, 2]),
        "copy": copy.deepcopy,
    }


@pytest.mark.parametrize("name", create_edits(np.random.default_rng()))
def test_edit_is_atomic_at_every_line(rng, name):
    original = create_filled_cache("cpu", *generate_tokens(rng, 300, 2), profile=PROFILE)
    original.select([0, 0, 1])
    original.drop(2)
    if name == "one token":  # The next append then takes the fast path.
        original.append(*generate_tokens(rng, 1, 3))
    check_every_line(original, create_edits(rng)[name], generate_queries(rng, 3, count=1))


def test_profile_change_is_atomic(rng):
    k, v = generate_tokens(rng, 4)
    original = create_filled_cache("cpu", k[:, :, :1] + 100, v[:, :, :1])
    check_every_line(
        original, lambda cache: cache.append(k + 100, v), generate_queries(rng, count=1)
    )


def check_every_line(original, edit, q):
    edited = copy.deepcopy(original)
    edit(edited)
    old, new = (
        [*get_contents(cache), cache.attend(q[: cache.batch], 4)] for cache in (original, edited)
    )
    for line_count in itertools.count():
        cache = copy.deepcopy(original)
        cache.attend(q, 4)  # Initializes the state that persists between calls.
        error = (KeyboardInterrupt, MemoryError)[line_count % 2]
        was_interrupted = run_interrupted(lambda cache=cache: edit(cache), line_count, error)
        result = [*get_contents(cache), cache.attend(q[: cache.batch], 4)]
        if not is_equal(result, new):
            assert was_interrupted
            assert is_equal(result, old), f"corrupt after {line_count} lines"
            edit(cache)
            assert is_equal(get_contents(cache), new[:-1])
        if not was_interrupted:
            assert line_count > 2, "the trace function did not interrupt the edit"
            return


def draw_edit(rng, sequences, vocabulary, dequantized):
    """An edit of the cache, and the sequences after it. A token is an index into `vocabulary`."""
    batch = len(sequences)
    limits = [int(rng.integers(len(sequence) + 2)) for sequence in sequences]
    pairs = list(zip(sequences, limits, strict=True))
    kind = rng.choice(["append", "append", "crop", "drop", "select"])
    if kind == "crop":
        return lambda cache: cache.crop(limits), [sequence[:n] for sequence, n in pairs]
    if kind == "drop":
        return lambda cache: cache.drop(limits), [sequence[n:] for sequence, n in pairs]
    if kind == "select":
        sources = rng.integers(batch, size=rng.integers(1, 4))
        return lambda cache: cache.select(sources), [sequences[source] for source in sources]
    width = int(rng.choice([1, 7, 200]))
    indices = rng.integers(dequantized.shape[1], size=(batch, width))
    counts = rng.integers(width + 1, size=batch) if rng.integers(2) else None
    k, v = (side[0][:, indices].swapaxes(0, 1) for side in vocabulary)
    added = zip(sequences, indices, [width] * batch if counts is None else counts, strict=True)
    after = [sequence + tokens[width - n :].tolist() for sequence, tokens, n in added]
    return lambda cache: cache.append(k, v, counts=counts), after


@pytest.mark.parametrize(
    ("device", "options", "step_count"),
    [
        ("cpu", {}, 400),
        ("cpu", {"stored_bits": "compact", "profile": PROFILE}, 200),
        ("cpu", {"code": "lloyd", "profile": PROFILE}, 200),
        ("cuda", {"profile": PROFILE}, 40),
    ],
    ids=["default", "compact", "lloyd", "cuda"],
)
def test_edits_interruptions_saves_and_loads_follow_a_model(
    rng, tmp_path, device, options, step_count
):
    vocabulary = generate_tokens(rng, 2000 if device == "cpu" else 100)
    (dequantized,) = get_contents(create_filled_cache(device, *vocabulary, **options))
    cache, sequences = readkv.Cache(KV_HEADS, DIM, 2, device=device, **options), [[], []]
    path, saved = tmp_path / "cache", sequences
    cache.save(path)
    outcomes = set()

    def find_match(cache, *candidates):
        contents = get_contents(cache)
        matches = [c for c in candidates if is_equal(contents, [dequantized[:, s] for s in c])]
        assert matches, "the contents are neither the old nor the new"
        return matches[0]

    for _ in range(step_count):
        action = rng.choice(["edit"] * 6 + ["save", "load", "pickle", "copy"])
        error = (KeyboardInterrupt, MemoryError)[rng.integers(2)]
        line_count = rng.integers(120)
        if action == "edit":
            edit, after = draw_edit(rng, sequences, vocabulary, dequantized)
            was_interrupted = run_interrupted(lambda e=edit, c=cache: e(c), line_count, error)
            sequences = find_match(cache, after, *[sequences] * was_interrupted)
            outcomes.add((was_interrupted, sequences is after))
        elif action == "save":
            was_interrupted = run_interrupted(lambda c=cache: c.save(path), line_count % 4, error)
            saved = find_match(
                readkv.Cache.load(path, device), sequences, *[saved] * was_interrupted
            )
        elif action == "load":
            cache, sequences = readkv.Cache.load(path, device), saved
        else:
            cache = copy.deepcopy(cache) if action == "copy" else pickle.loads(pickle.dumps(cache))
        find_match(cache, sequences)
    assert outcomes >= {(True, False), (False, True)}


@pytest.mark.simulator
@pytest.mark.parametrize("function", ["cuMemAlloc_v2", "cuMemcpyDtoDAsync_v2"])
def test_driver_failure_during_growth_keeps_the_contents(rng, simulator, function):
    k, v = generate_tokens(rng, 200)
    cache = create_filled_cache("cuda", k[:, :, :100], v[:, :, :100], profile=PROFILE)
    before = cache.dequantize()
    simulator.fail_next(function, 2)
    with pytest.raises(MemoryError):
        cache.append(k, v)
    assert_same_bits(cache.dequantize(), before)


def test_child_forked_during_an_edit_can_use_the_cache(rng):
    k, v = generate_tokens(rng, 4096)
    cache, q = create_filled_cache("cpu", k, v), generate_queries(rng, count=1)
    expected = cache.attend(q, 4)
    stop = threading.Event()

    def attend_and_edit():
        while not stop.is_set():
            cache.attend(q, 4)
            cache.append(k, v)
            cache.crop(4096)

    thread = threading.Thread(target=attend_and_edit)
    thread.start()
    try:
        for _ in range(10):
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                child = os.fork()
            if child == 0:
                try:
                    signal.alarm(10)
                    cache.crop(4096)
                    os._exit(not np.array_equal(cache.attend(q, 4), expected))
                finally:
                    os._exit(2)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        stop.set()
        thread.join()
