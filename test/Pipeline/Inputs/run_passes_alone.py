"""Runs each pass alone on every input of the lit suite. It may fail, but must not crash.

usage: run_passes_alone.py TEST_DIRECTORY
"""

import re
import subprocess
import sys
from pathlib import Path

SEPARATOR = "\n// -----\n"


def run_pass(name, inputs):
    command = ["readkv-opt", f"--readkv-{name}", "--split-input-file", "-o", "/dev/null"]
    return subprocess.run(
        command, input=SEPARATOR.join(inputs), capture_output=True, text=True, timeout=300
    )


def find_crashing_input(name, inputs):
    if run_pass(name, inputs).returncode in (0, 1):
        return None
    if len(inputs) == 1:
        return inputs[0]
    middle = len(inputs) // 2
    return (
        find_crashing_input(name, inputs[:middle])
        or find_crashing_input(name, inputs[middle:])
        or SEPARATOR.join(inputs)
    )


def list_passes():
    usage = subprocess.check_output(["readkv-opt", "--help"], text=True)
    return sorted(set(re.findall(r"^ +--readkv-([a-z-]+)", usage, re.MULTILINE)) - {"pipeline"})


def main(directory):
    inputs = [
        text
        for suite in ("Dialect", "Transforms", "Pipeline")
        for path in sorted((directory / suite).rglob("*.mlir"))
        for text in path.read_text().split(SEPARATOR)
    ]
    passes = list_passes()
    for name in passes:
        if not any((directory / "Transforms").glob(f"{name}.*")):
            sys.exit(f"--readkv-{name} has no test file in {directory / 'Transforms'}")
        if crashing_input := find_crashing_input(name, inputs):
            sys.exit(f"--readkv-{name} crashed on:\n{crashing_input}")
    print(f"ran {len(passes)} passes on {len(inputs)} inputs")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
