"""An interrupted step or edit leaves a ReadKVCache with its old contents or its new ones."""

import copy
import itertools
import signal

import pytest

from language_models import (
    create_model,
    generate_prompt,
    get_model_pair,
    run_chunks,
    run_model,
    torch,
)
from readkv import Cache
from readkv.transformers import ReadKVCache
from test_interruptions import run_interrupted

pytestmark = pytest.mark.torch


@pytest.mark.parametrize(
    ("family", "cached_count", "count", "line_stride"),
    [("gemma2", 20, 3, 5), ("gemma2", 0, 12, 23), ("qwen3_next", 20, 1, 13)],
)
@torch.no_grad()
def test_step_is_atomic(family, cached_count, count, line_stride):
    model, ids = get_model_pair(family)[0], generate_prompt(cached_count + count + 1)
    original, stop = ReadKVCache(model), cached_count + count
    if cached_count:
        run_chunks(model, original, ids, [cached_count - 1, 1])

    def run_step(cache):
        return run_model(model, ids[:, cached_count:stop], cache)

    run_step(reference := copy.deepcopy(original))
    expected, lengths = run_model(model, ids[:, stop:], reference), set()
    for line in itertools.count(0, line_stride):
        cache = copy.deepcopy(original)
        was_interrupted = run_interrupted(lambda cache=cache: run_step(cache), line)
        lengths.add(cache.get_seq_length())
        if line % 2:
            cache.crop(0)  # An edit rolls back, as a step does.
        if cache.get_seq_length() == cached_count:
            run_step(cache)
        assert torch.equal(run_model(model, ids[:, stop:], cache), expected), line
        if not was_interrupted:
            break
    assert lengths == {cached_count, stop}


@pytest.mark.parametrize("method", ["crop", "select"])
def test_signal_waits_for_an_edit_of_all_layers(method, monkeypatch):
    model, ids = get_model_pair()[0], generate_prompt(20, batch=2)
    cache, edit_layer = ReadKVCache(model), getattr(Cache, method)
    run_model(model, ids, cache)

    def edit(cache):
        cache.crop(-5) if method == "crop" else cache.reorder_cache(torch.tensor([1, 0]))

    def edit_layer_and_signal(*args):
        edit_layer(*args)
        signal.raise_signal(signal.SIGINT)

    edit(reference := copy.deepcopy(cache))
    monkeypatch.setattr(Cache, method, edit_layer_and_signal)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            edit(cache)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous)
    actual, expected = (run_model(model, ids[:, :1], each) for each in (cache, reference))
    assert torch.equal(actual, expected)


def test_step_that_stops_in_a_recurrent_layer_after_the_last_attention_is_rolled_back():
    model, ids = get_model_pair("bamba")[0], generate_prompt(22)
    expected, cache = run_chunks(model, ReadKVCache(model), ids, [20, 2]), ReadKVCache(model)
    run_model(model, ids[:, :20], cache)
    last_layer = model.model.layers[2]
    with last_layer.register_forward_pre_hook(lambda *_: 1 / 0), pytest.raises(ZeroDivisionError):
        run_model(model, ids[:, :1], cache)
    assert cache.get_seq_length() == 20
    actual = run_model(model, ids[:, 20:], cache, position_ids=torch.tensor([[20, 21]]))
    assert torch.equal(actual, expected[:, 20:])


def test_edit_that_fails_in_a_layer_is_rejected_until_reset(monkeypatch):
    model, ids = get_model_pair()[0], generate_prompt(20)
    cache = ReadKVCache(model)
    expected = run_model(model, ids, cache)

    def fail(lengths):
        raise MemoryError

    monkeypatch.setattr(cache.layers[1].store, "crop", fail)
    with pytest.raises(MemoryError):
        cache.crop(-5)
    for call in (lambda: run_model(model, ids[:, :1], cache), lambda: cache.crop(-1)):
        with pytest.raises(ValueError, match="call the cache's reset"):
            call()
    cache.reset()
    assert torch.equal(run_model(model, ids, cache), expected)


def test_step_that_cannot_reach_the_last_layer_is_rejected():
    """It would be taken for an interrupted step, and rolled back every time."""
    with pytest.raises(ValueError, match="the cache belongs to another model"):
        run_model(
            create_model(num_hidden_layers=1), generate_prompt(5), ReadKVCache(get_model_pair()[0])
        )
    pruned = create_model()
    del pruned.model.layers[1]
    with pytest.raises(ValueError, match="its config has a layer 1"):
        ReadKVCache(pruned)
