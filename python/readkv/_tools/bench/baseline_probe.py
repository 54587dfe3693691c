"""An external program that times itself."""

import re
import subprocess
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from ..._options.reader import RatePair
from .candidates import format_rates
from .cases import Case
from .timing import Absent, Candidate, Entry


def _run_probe(program: Path, tokens: int, rates: RatePair) -> float:
    command = [str(program.absolute()), str(tokens), *(f"{rate:g}" for rate in rates)]
    process = subprocess.run(command, capture_output=True, text=True)
    match = re.search(r"(\d+(?:\.\d+)?) ms", process.stdout)
    if process.returncode or not match or not float(match[1]):
        output = process.stderr.strip() or process.stdout.strip()
        raise RuntimeError(f"{program} gave no time (status {process.returncode}): {output}")
    return float(match[1]) / 1e3


def generate_candidates(program: Path, case: Case, rates: Sequence[RatePair]) -> Iterator[Entry]:
    if case.query_tokens > 1:
        yield Absent("probe", f"expected 1 query token, got {case.query_tokens}")
        return
    for pair in rates:
        timer = partial(_run_probe, program, case.tokens, pair)
        yield Candidate(f"probe {format_rates(pair)}", "yardstick", timer)
