"""Runs `readkv eval`, from its parsed arguments."""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm
from transformers import PreTrainedModel

from ... import __version__
from ..._plan.plan import Plan
from ..._support import checks
from ...transformers import _model
from ..commands import check_plot_path, check_writable
from . import candidates, configs, documents, passkeys, qa, report, results, retrieval
from .calibration_file import CalibrationFile
from .candidates import Candidate
from .configs import DENSE, FAMILIES, GROUPS, Config
from .documents import PASSAGE_TOKENS, Document
from .generation import AnswerGenerator, Question
from .model import Tokenizer, load_model
from .prefill import Prefill
from .results import Record, Trial, Trials
from .scoring import Scorer
from .session import Session

#: A document or question by name, and what measures each config on it. Dense comes first.
Example = tuple[str, Callable[[Session], Any]]

_REPORTS = {
    "text": (results.summarize_text, report.format_text),
    "passkeys": (results.summarize_passkeys, report.format_passkeys),
    "qa": (results.summarize_qa, report.format_qa),
}
_SETUP = (
    "model",
    "device",
    "dtype",
    "text",
    "qa",
    "field",
    "join",
    "stride",
    "last",
    "retrieval",
    "answer_tokens",
)


def run_evaluation(args: argparse.Namespace) -> None:
    _check_options(args)
    other_runs = [results.load_run(path) for path in args.plot_with]
    files = _load_calibration_files(args)
    selected = _select_configs(args, files)
    depth_rule = _read_depth_rule(args.depth_rule, selected)
    tokenizer = Tokenizer(args, PASSAGE_TOKENS)
    if args.last:
        checks.require_integer("--last", args.last, 1, tokenizer.tokens - 2)
    texts, questions = _read_inputs(args, tokenizer, files)
    model = load_model(args)
    for profile in files.values():
        profile.profile.check(_model.get_identity(model))
    all_candidates = [
        candidates.create_candidate(model, config, files, args.dense_layers, depth_rule)
        for config in tqdm([DENSE, *selected], "Preparing", unit="config")
    ]

    setup = {name: getattr(args, name) for name in _SETUP} | {
        "version": __version__,
        "depth_rule": depth_rule,
        "tokens": tokenizer.tokens,
        "profiles": {method: str(profile.path) for method, profile in files.items()},
    }
    record: Record = {"setup": setup, "rows": {str(c.config): c.properties for c in all_candidates}}
    scorers = _create_scorers(model, texts, args.stride, args.last)
    tasks: dict[str, tuple[int, Iterator[Example]]] = {"text": (len(texts), scorers)}
    for task, task_questions in questions.items():
        tasks[task] = (
            len(task_questions),
            _create_answerers(model, tokenizer, task_questions, args.answer_tokens),
        )
    for task, (count, examples) in tasks.items():
        if not count:
            continue
        summarize, tabulate = _REPORTS[task]
        limits = selected if task == "text" else {}
        counts = {
            config: min(limits.get(config) or count, count) for config, _, _ in all_candidates
        }
        for trials in _run_trials(model, all_candidates, task, counts, examples):
            record[task] = summarize(trials)
            if args.json:  # After each example, so that an interrupted run loses little.
                args.json.write_text(json.dumps(record, indent=2) + "\n")
        print(tabulate(record), end="\n\n", flush=True)
        if task == "text" and args.plot:
            from . import plot

            plot.draw_runs([*other_runs, record], args.plot)
    print(report.format_notes(record))


def _check_options(args: argparse.Namespace) -> None:
    if not (args.text or args.passkeys or args.qa):
        raise ValueError("expected something to measure: --text, --passkeys or --qa")
    for path in filter(None, (args.json, args.plot)):
        inputs = [*args.text, *(args.qa or []), *args.profile, *args.plot_with]
        check_writable(path, [*inputs, args.depth_rule] if args.depth_rule else inputs)
    for option, value in (("--last", args.last), ("--retrieval", args.retrieval)):
        if value and not args.text:
            raise ValueError(f"{option} requires --text")
    if args.plot_with and not args.plot:
        raise ValueError("--plot-with requires --plot")
    if args.plot:
        if not args.text:
            raise ValueError("--plot draws the loss on --text, and none was given")
        check_plot_path(args.plot)


def _load_calibration_files(args: argparse.Namespace) -> dict[str, CalibrationFile]:
    files: dict[str, CalibrationFile] = {}
    for profile in map(CalibrationFile.load, args.profile):
        if files.setdefault(profile.method, profile) is not profile:
            raise ValueError(f"--profile: expected one for each method, got two {profile.method!r}")
        if not profile.fingerprints:
            message = f"{profile.path} does not record its text, so an overlap would go unnoticed"
            print(f"readkv: warning: {message}", file=sys.stderr)
    return files


def _select_configs(
    args: argparse.Namespace, files: dict[str, CalibrationFile]
) -> dict[Config, int | None]:
    tuned = [
        f"{family}:{stored},{rate:g}"
        for family in GROUPS["headline"]
        if (method := FAMILIES[family].method) in files
        for (stored, _), rate in files[method].profile.splits
    ]
    rule_names = configs.DEPTH_RULE_NAMES if args.depth_rule else ()
    selected = configs.parse_configs(args.rows or [*configs.DEFAULT_NAMES, *tuned, *rule_names])
    for config in selected:
        candidates.check_config(config, files)
    for method, profile in files.items():
        if all(FAMILIES[config.family].method != method for config in selected):
            print(f"readkv: warning: no --rows entry uses {profile.path}", file=sys.stderr)
    return selected


def _read_depth_rule(path: Path | None, selected: Iterable[Config]) -> str | None:
    """Also compiles the rule, so that its errors appear before the model is loaded."""
    if any(config.family == "rule" for config in selected) != (path is not None):
        raise ValueError("--depth-rule FILE and a --rows entry such as rule:8,4 require each other")
    if path is None:
        return None
    try:
        depth_rule = path.read_text()
        Plan(q_heads=1, kv_heads=1, head_dim=32, kernels=["attend"], depth_rule=depth_rule)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    return depth_rule


def _read_inputs(
    args: argparse.Namespace, tokenizer: Tokenizer, files: dict[str, CalibrationFile]
) -> tuple[list[Document], dict[str, list[Question]]]:
    prompt_tokens = tokenizer.tokens - args.answer_tokens
    count = args.documents + (args.retrieval or 0)
    texts = documents.read_documents(args.text, count, tokenizer, args) if args.text else []
    for index in range(args.documents, len(texts)):
        texts[index] = retrieval.insert_passage(texts[index], tokenizer, seed=index)
    task_questions = (
        qa.read_questions(args.qa, args.questions, tokenizer, prompt_tokens) if args.qa else []
    )
    for profile in files.values():
        tested = texts + [question.prompt for question in task_questions]
        documents.check_disjoint(tested, profile.fingerprints, f"the text behind {profile.path}")
    passkey_questions = passkeys.generate_questions(args.passkeys or 0, tokenizer, prompt_tokens)
    return texts, {"passkeys": passkey_questions, "qa": task_questions}


def _create_scorers(
    model: PreTrainedModel, texts: Sequence[Document], stride: int, last_count: int | None
) -> Iterator[Example]:
    for index, text in enumerate(texts):
        prefill = Prefill(model, text.ids[: -last_count - 1]) if last_count else None
        yield text.origin, Scorer(text.ids, stride, index, prefill)


def _create_answerers(
    model: PreTrainedModel, tokenizer: Tokenizer, questions: Sequence[Question], max_tokens: int
) -> Iterator[Example]:
    def answer_question(
        question: Question, generator: AnswerGenerator, session: Session
    ) -> tuple[str, float]:
        answer = generator.generate_answer(session, tokenizer, question, max_tokens)
        return answer, float(question.score(answer))

    for question in questions:
        generator = AnswerGenerator(model, question.prompt.ids)
        yield question.prompt.origin, partial(answer_question, question, generator)


def _run_trials(
    model: PreTrainedModel,
    all_candidates: Sequence[Candidate],
    task: str,
    counts: dict[Config, int],
    examples: Iterator[Example],
) -> Iterator[Trials]:
    """Runs each config on its count of examples. Yields all trials so far, after each example."""
    trials: dict[Config, list[Trial]] = {candidate.config: [] for candidate in all_candidates}
    with tqdm(total=sum(counts.values()), desc=task, unit="run", smoothing=0) as progress:
        for origin, measure in examples:
            for config, create_cache, _ in all_candidates:
                if len(trials[config]) == counts[config]:
                    continue
                progress.set_postfix_str(str(config))
                start, session = time.perf_counter(), Session(model, create_cache())
                outcome = measure(session)
                seconds = time.perf_counter() - start
                trials[config].append(Trial(origin, outcome, session.compute_cost(), seconds))
                progress.update()
            yield trials
