"""The results of a run, as the plain data that the tables, the plot and --json all show."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from .cases import Case
from .timing import Absent, Candidate, Entry

Record = dict[str, Any]


def describe_case(case: Case) -> Record:
    return {"case": asdict(case), "title": str(case)}


def describe_timing(candidate: Candidate) -> Record:
    return {
        "name": candidate.name,
        "seconds": candidate.seconds,
        "rounds": candidate.rounds,
        "error": candidate.validation.error,
        "wrong": candidate.validation.failure,
        "rms_error": candidate.validation.rms_error,
    }


def create_case_record(case: Case, entries: Sequence[Entry]) -> Record:
    candidates = [entry for entry in entries if isinstance(entry, Candidate)]
    # An invalid form represents a baseline only if it has no valid one, and is never the best.
    ranked = sorted(candidates, key=lambda c: (c.validation.failure is not None, c.seconds))
    best_forms = {candidate.name: candidate for candidate in reversed(ranked)}
    baselines = [c for c in ranked if c.role == "peer" and not c.validation.failure]
    best = next(iter(baselines), None)
    best_16_bit = next((c for c in baselines if c.stored_bits == 16), None)
    readkv_candidates = [candidate for candidate in candidates if candidate.role == "readkv"]

    def compute_speedups(baseline: Candidate | None) -> dict[str, float]:
        return {c.name: baseline.seconds / c.seconds for c in readkv_candidates} if baseline else {}

    return describe_case(case) | {
        "contenders": [
            describe_timing(candidate)
            | {
                "role": candidate.role,
                "form": candidate.form,
                "best_form": best_forms[candidate.name] is candidate,
                "bytes_moved": candidate.bytes_moved,
                "bits_read": candidate.bytes_moved
                and candidate.bytes_moved / case.count_cache_bytes(8) * 8,
                "rates": candidate.rates,
                "copies": candidate.copies,
            }
            for candidate in candidates
        ],
        "absent": dict(entry for entry in entries if isinstance(entry, Absent)),
        "best_peer": best and best.name,
        "speed_ups": compute_speedups(best),
        "best_16_bit_peer": best_16_bit and best_16_bit.name,
        "speed_ups_over_16_bits": compute_speedups(best_16_bit),
    }


def list_failures(records: Sequence[Record]) -> list[str]:
    return [
        f"{record['title']}: {format_label(candidate)} is wrong: {candidate['wrong']}"
        for record in records
        for candidate in record["contenders"]
        if candidate["wrong"]
    ]


def format_label(candidate: Record) -> str:
    form = candidate.get("form")
    return f"{candidate['name']} ({form})" if form else str(candidate["name"])


def select_shown(record: Record) -> list[Record]:
    """Each baseline's best form, and any form that is wrong."""
    return [c for c in record["contenders"] if c["best_form"] or c["wrong"]]
