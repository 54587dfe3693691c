"""Runs the package's commands as a user would."""

import os
import subprocess
import sys


def run(*command, check=True, **environment):
    """The finished process. A missing program raises, so that its test fails."""
    process = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=os.environ | environment
    )
    assert not check or process.returncode == 0, process.stderr
    return process


def run_readkv(*arguments, **options):
    return run(sys.executable, "-m", "readkv", *arguments, **options)


def compile_to(directory, target, q_heads, kv_heads, head_dim, *more, **options):
    geometry = ("--q-heads", q_heads, "--kv-heads", kv_heads, "--head-dim", head_dim)
    return run_readkv("compile", "--target", target, *geometry, "-o", directory, *more, **options)
