"""What a new user has: the results of a build, and a Python environment of their own."""

import re
import sys
from pathlib import Path

from commands import run

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build"
SIMULATOR = BUILD / "lib/libreadkv-ptxsim.so"
#: The environments that ./dev makes. Both have Python 3.12.
LATER_PYTHON = ROOT / ".tools/python/bin/python"
TORCH_PYTHON = ROOT / ".tools/torch/bin/python"


def pip(python, *arguments, **options):
    return run(sys.executable, "-m", "pip", "--python", python, *arguments, **options)


def create_environment(directory, *requirements, python=sys.executable):
    """The Python of a virtual environment that has only these requirements."""
    run(python, "-m", "venv", "--without-pip", directory)
    if requirements:
        pip(directory / "bin/python", "install", "--no-compile", *requirements)
    return directory / "bin/python"


def check_decodes_and_emits_ptx(python):
    """Runs the demo with nothing on the path but the environment's own commands."""
    demo = run(python, ROOT / "examples/demo.py", "--device", "cpu", PATH=str(python.parent)).stdout
    assert re.search(r"lines of PTX .* [1-9]\d* tensor-core instructions", demo)
    rows = re.findall(r"^(.*?) +(uniform|lloyd) .* ([\d.]+)%", demo, re.MULTILINE)
    errors = {(name, code): float(error) for name, code, error in rows}
    for code in ("uniform", "lloyd"):
        assert errors["ReadKV (8, 4)", code] < errors["plain 4-bit", "uniform"] < 25
