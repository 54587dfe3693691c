"""The losses, costs, answers and intervals that `readkv eval` computes."""

import numpy as np
import pytest

from eval_inputs import create_tokenizer
from language_models import compute_kl, create_model, generate_prompt, torch
from readkv._tools.eval import configs, documents, results
from readkv._tools.eval.generation import AnswerGenerator, Question
from readkv._tools.eval.prefill import Prefill
from readkv._tools.eval.scoring import Losses, Scorer
from readkv._tools.eval.session import Cost, Session, create_dense_cache
from readkv.transformers import ReadKVCache

pytestmark = pytest.mark.torch


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_bytes_read_are_the_mean_over_decode_steps(family):
    model, ids = create_model(family), generate_prompt(40)[0].tolist()
    chunked, stepwise = (
        Session(model, ReadKVCache(model, tolerance=0.3, prefill="compressed")) for _ in range(2)
    )
    chunked.run_tokens(ids[:30], [])
    chunked.run_tokens(ids[30:], [])
    step_bytes = []
    for position, token in enumerate(ids):
        stepwise.run_tokens([token], [])
        for layer in stepwise.cache.layers:
            token_count = min(position + 1, layer.window or len(ids))
            token_scalars = layer.scalar_count / layer.store.lengths[0]
            step_bytes.append(token_count * token_scalars * layer.store.bits_read / 8)
    assert chunked.compute_cost().bytes_read == pytest.approx(sum(step_bytes) / len(ids), rel=0.002)
    assert chunked.compute_cost().bits_read != pytest.approx(chunked.cache.bits_read, rel=0.002)


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_losses_after_a_prefill_match_a_dense_prompt(family):
    model, ids = create_model(family), generate_prompt(60)
    dense = create_model(family, "eager")(ids).logits[0, 49:-1]
    cache = ReadKVCache(model, tolerance=0.1)
    model(ids[:, :49], cache=cache)
    logits = model(ids[:, 49:], cache=cache).logits[0, :-1]
    score = Scorer(ids[0].tolist(), 1, 0, Prefill(model, ids[0, :49].tolist()))
    score(Session(model, create_dense_cache(model)))
    session = Session(model, ReadKVCache(model, tolerance=0.1, prefill="compressed"))
    losses = score(session)
    assert losses.positions.tolist() == list(range(49, 59))
    assert losses.compute_means()["kl"] == pytest.approx(compute_kl(logits, dense), rel=0.02)


@pytest.mark.parametrize("stride", [1, 3, 290])
def test_losses_are_those_of_one_plain_call(stride):
    model, ids = create_model("gemma2"), generate_prompt(300)
    dense = create_model("gemma2", "eager")(ids).logits[0, :-1]

    def create_cache():
        return ReadKVCache(model, 2, prefill="compressed")

    logits = model(ids, cache=create_cache()).logits[0, :-1]
    # Each later position stands for `stride`.
    scored = [*range(32), *list(range(32 + 1 % stride, 299, stride)) * stride]
    score = Scorer(ids[0].tolist(), stride, 1)
    assert not score(Session(model, create_dense_cache(model))).kl.any()
    losses = score(Session(model, create_cache())).compute_means()
    nll = torch.nn.functional.cross_entropy(logits[scored], ids[0, 1:][scored])
    assert losses["nll"] == pytest.approx(float(nll), rel=1e-3)
    assert losses["kl"] == pytest.approx(compute_kl(logits[scored], dense[scored]), rel=0.02)


@pytest.mark.parametrize("family", ["llama", "gpt_oss"])
def test_shared_prefill_gives_the_answer_of_generate(tmp_path, family):
    tokenizer = create_tokenizer(tmp_path)
    model, ids = create_model(family), generate_prompt(30)
    question = Question(documents.Document("", ids[0].tolist()), len, lambda _: False)
    generator = AnswerGenerator(model, question.prompt.ids)
    cache = ReadKVCache(model, 2)
    model(ids[:, :-1], cache=cache)
    for own, shared in [
        (create_dense_cache(model), create_dense_cache(model)),
        (cache, ReadKVCache(model, 2, prefill="compressed")),
    ]:
        expected = model.generate(ids, cache=own, max_new_tokens=6, do_sample=False)[0, 30:]
        answer = generator.generate_answer(Session(model, shared), tokenizer, question, 6)
        assert answer == tokenizer.decode(expected.tolist())


def create_trials(outcomes):
    return [results.Trial("", outcome, Cost(1, 1, 1, 1), 0) for outcome in outcomes]


def test_passkeys_kept_are_those_that_dense_finds():
    scores = {configs.DENSE: [1, 1, 0, 0], configs.Config("q4_0"): [0, 1, 1, 1]}
    record = results.summarize_passkeys(
        {config: create_trials(("", s) for s in scores[config]) for config in scores}
    )
    assert [(config["found"], config["kept"]) for config in record["rows"]] == [(2, 2), (3, 1)]


def test_intervals_are_paired_and_as_wide_as_the_standard_error(rng):
    levels, changes = rng.normal(3, 1, 100), rng.normal(0.01, 0.01, 100)

    def create_documents(nll):
        return create_trials(
            Losses(np.arange(300), *np.outer([1, n, 0], np.ones(300))) for n in nll
        )

    record = results.summarize_text(
        {
            configs.DENSE: create_documents(levels),
            configs.Config("q4_0"): create_documents(levels + changes),
        }
    )
    assert record["rows"][1]["resampled"] == "documents"
    expected = 100 * np.expm1(changes.mean() + np.array([-1.96, 1.96]) * changes.std() / 10)
    interval = record["rows"][1]["perplexity_change_percent"]["interval"]
    assert interval == pytest.approx(expected, abs=0.01)
    assert results.estimate_ratio([1, 2], [1, 1]) == {"value": 1.5, "interval": None}
