"""ReadKVCache with a depth rule, on a small random model."""

import pickle

import pytest

from contract import DIM
from depth_rules import CONSTANT_RULE
from language_models import compute_relative_error, generate_prompt, get_model_pair, run_chunks
from readkv.transformers import ReadKVCache

pytestmark = pytest.mark.torch


def test_rule_replaces_the_rate_and_survives_pickling():
    (model, stock), ids = get_model_pair(), generate_prompt(104)
    cache = ReadKVCache(model, 0, depth_rule=CONSTANT_RULE)
    assert (
        compute_relative_error(
            run_chunks(model, cache, ids, [100, 1, 3])[:, 100:], stock(ids).logits[:, 100:]
        )
        < 0.05
    )
    expected_bits = (8 + 6) / 2 + 16 / DIM
    assert cache.bits_read == pytest.approx(expected_bits)

    restored = pickle.loads(pickle.dumps(cache))
    restored.read_bits = 2
    model(generate_prompt(1), cache=restored)
    assert restored.bits_read == pytest.approx(expected_bits)
    with pytest.raises(ValueError, match="tolerance: expected None with a depth_rule"):
        restored.tolerance = 0.01


def test_default_with_a_rule_is_a_rate():
    cache = ReadKVCache(get_model_pair()[0], depth_rule=CONSTANT_RULE)
    assert (cache.tolerance, cache.read_bits) == (None, 4)
