"""The results of a run, as the plain data that the tables, the plot and --json all show."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .configs import DENSE, FP8, GROUPS, TOLERANCE_FAMILIES, Config
from .scoring import Losses
from .session import Cost

Record = dict[str, Any]

_REPLICATES, _LEVEL = 10_000, 95
# With fewer documents, resampling them would give intervals that are too narrow.
_MIN_DOCUMENT_COUNT = 16
_BLOCK_TOKENS = 128
# Fewer units give no estimate of the variance.
_MIN_UNIT_COUNT = 5


class Trial(NamedTuple):
    """One config on one document or question."""

    origin: str
    #: Losses, or an answer and its score.
    outcome: Any
    cost: Cost
    seconds: float


Trials = Mapping[Config, Sequence[Trial]]


def load_run(path: Path) -> Record:
    """Reads the --json file of a run with --text."""
    try:
        run: Record = json.loads(path.read_bytes())
        _ = run["setup"]["last"], run["text"]["rows"][0]["bytes_read"]
    except (ValueError, LookupError, TypeError) as error:
        raise ValueError(
            f"{path}: expected the --json file of `readkv eval --text`, got {error!r}"
        ) from error
    return run


def estimate_ratio(numerators: ArrayLike, denominators: ArrayLike) -> Record:
    """The ratio of the two sums, with its paired bootstrap interval."""
    units = np.array([numerators, denominators], np.float64)
    count = units.shape[1]
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _REPLICATES)
    with np.errstate(divide="ignore", invalid="ignore"):
        ends = np.percentile(np.divide(*(units @ draws.T)), [50 - _LEVEL / 2, 50 + _LEVEL / 2])
        value = np.divide(*units.sum(axis=1))
    has_interval = count >= _MIN_UNIT_COUNT and np.isfinite(ends).all()
    return {"value": float(value), "interval": ends.tolist() if has_interval else None}


def summarize_text(trials: Trials) -> Record:
    """A config that has run on fewer documents is compared with the others on those."""
    losses = {
        config: [trial.outcome for trial in config_trials]
        for config, config_trials in trials.items()
    }
    records = {
        config: _summarize_costs(config, config_trials) for config, config_trials in trials.items()
    }
    for config, record in records.items():
        (counts, nll, kl), (_, dense_nll, _) = _compute_paired_sums(losses[config], losses[DENSE])
        record["perplexity"] = float(np.exp(nll.sum() / counts.sum()))
        record["positions"] = sum(len(document.positions) for document in losses[config])
        record["resampled"] = (
            "documents" if len(losses[config]) >= _MIN_DOCUMENT_COUNT else "blocks"
        )
        record["documents"] = [
            {"origin": t.origin, **t.outcome.compute_means()} for t in trials[config]
        ]
        if config == DENSE:
            continue
        record["perplexity_change_percent"] = {
            name: None if nats is None else (100 * np.expm1(nats)).tolist()
            for name, nats in estimate_ratio(nll - dense_nll, counts).items()
        }
        record["kl"] = estimate_ratio(kl, counts)
        if (reference := _select_reference(config, records)) is not None:
            (_, _, kl), (_, _, reference_kl) = _compute_paired_sums(
                losses[config], losses[reference]
            )
            record["kl_share"] = estimate_ratio(kl, reference_kl) | {"of": str(reference)}
    return {"rows": list(records.values())}


def summarize_passkeys(trials: Trials) -> Record:
    dense = _get_scores(trials[DENSE])
    configs = [
        _summarize_answers(config, config_trials)
        | {
            "found": int(_get_scores(config_trials).sum()),
            "kept": int(_get_scores(config_trials) @ dense),
        }
        for config, config_trials in trials.items()
    ]
    return {"trials": len(dense), "rows": configs}


def summarize_qa(trials: Trials) -> Record:
    dense, configs = _get_scores(trials[DENSE]), []
    for config, config_trials in trials.items():
        configs.append(
            _summarize_answers(config, config_trials)
            | {"f1": 100 * _get_scores(config_trials).mean()}
        )
        if config != DENSE:
            configs[-1]["f1_change"] = estimate_ratio(
                100 * (_get_scores(config_trials) - dense), np.ones_like(dense)
            )
    return {"trials": len(dense), "rows": configs}


def _compute_paired_sums(*configs: Sequence[Losses]) -> Any:
    """[configs, 3, units]: the positions, NLL and KL of each unit, in the common documents."""
    shared, parts = list(zip(*configs, strict=False)), []
    block = np.inf if len(shared) >= _MIN_DOCUMENT_COUNT else _BLOCK_TOKENS
    for document in shared:
        units = np.unique(document[0].positions // block, return_inverse=True)[1]
        parts.append(
            [
                [np.bincount(units, config.weights * x) for x in (1, config.nll, config.kl)]
                for config in document
            ]
        )
    return np.concatenate(parts, axis=2)


def _select_reference(config: Config, records: Mapping[Config, Record]) -> Config | None:
    """The config that the KL share of `config` is relative to."""
    papers = [other for other in records if other.family == "paper"]
    if config in papers:
        return None
    if papers and config.family not in TOLERANCE_FAMILIES:
        return min(papers, key=lambda paper: _compute_distance(config, paper, records))
    return FP8 if FP8 in records and config != FP8 else None


def _compute_distance(
    config: Config, paper: Config, records: Mapping[Config, Record]
) -> tuple[float, float]:
    """Bits read decide, and then bits stored.

    A ReadKV config counts with its W, since the padding of its last page depends on the code.
    """
    stored = (
        records[config]["bits_stored"]
        if config.family in GROUPS["baselines"]
        else config.numbers[0]
    )
    read_difference = abs(records[config]["bits_read"] - records[paper]["bits_read"])
    return round(read_difference, 2), abs(stored - paper.numbers[0])


def _summarize_costs(config: Config, trials: Sequence[Trial]) -> Record:
    means = np.mean([trial.cost for trial in trials], axis=0).tolist()
    seconds = sum(trial.seconds for trial in trials)
    return {"name": str(config), **dict(zip(Cost._fields, means, strict=True)), "seconds": seconds}


def _get_scores(trials: Sequence[Trial]) -> Any:
    return np.array([trial.outcome[1] for trial in trials], np.float64)


def _summarize_answers(config: Config, trials: Sequence[Trial]) -> Record:
    answers = [{"origin": t.origin, "answer": t.outcome[0], "score": t.outcome[1]} for t in trials]
    return _summarize_costs(config, trials) | {"answers": answers}
