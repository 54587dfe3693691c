"""Checks that each dump in a directory follows from the one before it. Usage: DIRECTORY"""

import itertools
import subprocess
import sys
from pathlib import Path


def run_opt(*arguments):
    return subprocess.run(["readkv-opt", *arguments], stdout=subprocess.PIPE, check=True).stdout


# A dump is named NUMBER_PASS.mlir.
dumps = sorted(Path(sys.argv[1]).rglob("*.mlir"), key=lambda path: int(path.stem.split("_")[0]))
for before, after in itertools.pairwise(dumps):
    name = after.stem.split("_")[1]
    assert run_opt(before, f"--{name}") == run_opt(after), f"{after} differs"
    print("replayed", name)
