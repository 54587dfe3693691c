"""Compiles the XQA modules of benchmark suites and captures, in order, ahead of their runs."""

import argparse
import os
import time
from pathlib import Path

from readkv._tools.bench.baseline_flashinfer import compile_xqa_modules
from readkv._tools.bench.capture import Capture
from readkv._tools.bench.cases import SUITES, get_suite

#: A module has two large translation units, which its build compiles in parallel.
CORES_PER_MODULE = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", help="names of suites, or paths of captures")
    job_count = max(len(os.sched_getaffinity(0)) // CORES_PER_MODULE, 1)
    for name in parser.parse_args().sources:
        start = time.monotonic()
        cases = get_suite(name, "cuda").cases if name in SUITES else [Capture.load(Path(name)).case]
        compile_xqa_modules(cases, job_count)
        print(f"Compiled XQA for {name} in {time.monotonic() - start:.0f} s")


if __name__ == "__main__":
    main()
