"""Feeds readkv-opt mutated kernels. Each must compile or get a diagnostic, and never crash.

usage: fuzz.py SEED COUNT FILE... [-- OPTION...]
"""

import random
import re
import subprocess
import sys
from pathlib import Path

TOKEN_PATTERNS = [
    r"%\w+",
    r"(?<![\w%.])-?\d+(?=x|\b)|(?<=x)\d+|\?",
    r"\b(?:i8|i16|i32|f16|bf16|f32|f64|index)\b|(?<=x)(?:i8|i32|f16|f32)",
    r"\b(?:readkv|arith|math)\.\w+",
    r"\b(?:each|sum|max|norm|keys|values|binned|roots|pooled)\b",
]
NUMBERS = ["-1", "0", "1", "2", "3", "7", "16", "48", "64", "65", "512", "16385", "4294967296", "?"]


def mutate(text, rng):
    if rng.random() < 0.15:
        lines = text.splitlines()
        line = lines.pop(rng.randrange(len(lines)))
        for _ in range(rng.randrange(3)):
            lines.insert(rng.randrange(len(lines)), line)
        return "\n".join(lines)
    pattern = rng.choice(TOKEN_PATTERNS)
    matches = list(re.finditer(pattern, text))
    if not matches:
        return text
    old = rng.choice(matches)
    new = rng.choice(NUMBERS) if pattern == TOKEN_PATTERNS[1] else rng.choice(matches)[0]
    # A change made everywhere often leaves the types consistent, and so reaches the passes.
    if rng.random() < 0.5:
        return re.sub(pattern, lambda match: new if match[0] == old[0] else match[0], text)
    return text[: old.start()] + new + text[old.end() :]


def main(seed, count, *rest):
    separator = rest.index("--") if "--" in rest else len(rest)
    sources = [re.sub(r"//.*\n", "", Path(name).read_text()) for name in rest[:separator]]
    rng = random.Random(int(seed))
    outcomes = {0: 0, 1: 0}
    for _ in range(int(count)):
        text = rng.choice(sources)
        for _ in range(rng.choice([1, 1, 2])):
            text = mutate(text, rng)
        pipeline = f"--readkv-pipeline=target={rng.choice(['host', 'sm_90'])}"
        command = ["readkv-opt", pipeline, "-o", "/dev/null", *rest[separator + 1 :]]
        run = subprocess.run(command, input=text, capture_output=True, text=True, timeout=120)
        if run.returncode not in outcomes or (run.returncode == 1 and "error: " not in run.stderr):
            sys.exit(f"{text}\n{command} ended with {run.returncode}:\n{run.stderr[:2000]}")
        outcomes[run.returncode] += 1
    print(f"compiled {outcomes[0]}, rejected {outcomes[1]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
