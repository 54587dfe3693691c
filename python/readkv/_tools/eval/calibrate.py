"""Runs `readkv calibrate`, from its parsed arguments."""

import argparse
import statistics
import sys
from collections.abc import Callable
from functools import partial

from tqdm import tqdm
from transformers import PreTrainedModel

from ..._model_profile.model_profile import ModelProfile
from ..._options.geometry import resolve_code
from ...transformers import ReadKVCache, calibrate
from ..commands import check_writable
from . import candidates, configs, documents, fixed_keys, rate_pairs
from .calibration_file import CalibrationFile
from .documents import PASSAGE_TOKENS, Document
from .model import Tokenizer, load_model
from .scoring import Scorer
from .session import Session, create_dense_cache

# Enough for a mean of each channel's weight.
_KEY_WEIGHT_DOCUMENTS = 2
_DRY_RUN_TOKENS = 32

#: Makes an empty cache from a profile, the stored bits and each layer's rate pair.
CacheFactory = Callable[[ModelProfile, int, rate_pairs.LayerRates], ReadKVCache]


def run_calibration(args: argparse.Namespace) -> None:
    default_settings = configs.FAMILIES[
        "paper" if args.method == "paper" else "calibrated"
    ].default_settings
    settings = list(dict.fromkeys(map(configs.parse_setting, args.settings or default_settings)))
    for stored_bits, _ in settings:
        resolve_code(args.code, (stored_bits, stored_bits), token_scales=args.method != "paper")
    check_writable(args.output, [*args.text, *(args.tuning or [])])
    tokenizer = Tokenizer(args, PASSAGE_TOKENS)
    fitting, tuning = _read_texts(args, tokenizer)
    model = load_model(args)
    budget = args.budget or ("head" if args.method == "paper" else "split")
    create_cache = partial(candidates.create_cache_at_rates, model, code=args.code, budget=budget)
    _dry_run(model, create_cache, fitting[0], args.method, settings)

    with tqdm(total=len(fitting), desc="Fitting", unit="document") as progress:

        def advance_progress(*_: object) -> None:
            progress.update()

        with model.base_model.register_forward_hook(advance_progress):
            ids, min_stored_bits = [document.ids for document in fitting], min(settings)[0]
            profile = calibrate(model, ids, args.method, stored_bits=min_stored_bits)
    weights = []
    if args.method == "paper":
        weights = fixed_keys.measure_key_weights(model, profile, fitting[:_KEY_WEIGHT_DOCUMENTS])
    file = CalibrationFile(
        args.output, profile, documents.compute_fingerprints(fitting + tuning), weights
    )
    file.save()  # Also after each setting, so that an interrupted search loses little.

    scorers = [Scorer(document.ids, args.stride, n) for n, document in enumerate(tuning)]
    for score in tqdm(scorers, "Dense", unit="document"):
        score(Session(model, create_dense_cache(model)))
    for stored_bits, rate in settings:
        layer_rates, kl = _find_best_rates(model, create_cache, profile, stored_bits, rate, scorers)
        file = file._replace(profile=file.profile.with_split(rate, layer_rates, stored_bits))
        file.save()
        description = rate_pairs.format_rates(layer_rates)
        print(f"{stored_bits},{rate:g}: keys+values {description}, KL {kl:.3g} in tuning")
    print(f"Wrote {args.output}")


def _read_texts(args: argparse.Namespace, tokenizer: Tokenizer) -> tuple[list[Document], ...]:
    if not args.text:
        raise ValueError("expected --text to calibrate on")
    if args.tuning:
        fitting = documents.read_documents(args.text, args.documents, tokenizer, args)
        tuning = documents.read_documents(args.tuning, args.tuning_documents, tokenizer, args)
    else:
        all_documents = documents.read_documents(
            args.text, args.documents + args.tuning_documents, tokenizer, args
        )
        fitting, tuning = all_documents[: args.documents], all_documents[args.documents :]
    documents.check_disjoint(
        tuning, documents.compute_fingerprints(fitting), "the calibration text"
    )
    return fitting, tuning


def _dry_run(
    model: PreTrainedModel,
    create_cache: CacheFactory,
    document: Document,
    method: str,
    settings: list[tuple[int, float]],
) -> None:
    """Fits to a few tokens, so that an unsupported rate or model fails before the full fit."""
    ids = document.ids[:_DRY_RUN_TOKENS]
    profile = calibrate(model, [ids], method, stored_bits=min(settings)[0])
    for stored_bits, rate in settings:
        layer_rates = rate_pairs.get_default_rates(profile, stored_bits, rate)
        Session(model, create_cache(profile, stored_bits, layer_rates)).run_tokens(ids, [])


def _find_best_rates(
    model: PreTrainedModel,
    create_cache: CacheFactory,
    profile: ModelProfile,
    stored_bits: int,
    rate: float,
    scorers: list[Scorer],
) -> tuple[rate_pairs.LayerRates, float]:
    def measure_kl(layer_rates: rate_pairs.LayerRates) -> float:
        label = f"Trying {stored_bits},{rate:g} as {rate_pairs.format_rates(layer_rates)}"
        losses = [
            score(Session(model, create_cache(profile, stored_bits, layer_rates)))
            for score in tqdm(scorers, label, leave=False, unit="document")
        ]
        mean = statistics.fmean(document.compute_means()["kl"] for document in losses)
        print(f"{label}: KL {mean:.3g}", file=sys.stderr)
        return mean

    return rate_pairs.search_rates(profile, stored_bits, rate, measure_kl)
