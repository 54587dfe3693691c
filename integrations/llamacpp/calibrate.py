"""Fits a ReadKV profile to a GGUF model, on text that the model samples in llama.cpp."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

import readkv
from readkv._model_profile.logit_noise import estimate_logit_noise

Floats = NDArray[np.float32]


def load_activations(path: Path, sequence_count: int, head_count: int, dim: int) -> Floats:
    """Returns [sequences, heads, tokens, dim]."""
    steps = np.fromfile(path, np.float32).reshape(-1, sequence_count, head_count, dim)
    return np.ascontiguousarray(steps.transpose(1, 2, 0, 3))


def fit_profile(
    directory: Path, model_name: str, stored_bits: int | Literal["compact"]
) -> readkv.ModelProfile:
    """`directory` holds the output of readkv-gguf-record."""
    recording: dict[str, Any] = json.loads((directory / "recording.json").read_text())
    layer_count, sequence_count = recording["layer_count"], recording["sequence_count"]
    layers = {int(index): layer for index, layer in recording["layers"].items()}
    profiles: list[readkv.Profile | None] = [None] * layer_count
    noise = [0.0] * layer_count
    signatures = np.zeros((layer_count, len(layers[min(layers)]["signature"])))
    for index, layer in layers.items():
        if not (directory / f"{index}.values").exists():
            raise ValueError(f"layer {index} caches no values. Latent attention is not supported")
        if "kv_heads" not in layer:
            raise ValueError(f"layer {index} does not use flash attention, which the plugin needs")
        keys, values, queries = (
            load_activations(
                directory / f"{index}.{name}", sequence_count, layer[heads], layer[dim]
            )
            for name, heads, dim in [
                ("keys", "kv_heads", "key_dim"),
                ("values", "kv_heads", "value_dim"),
                ("queries", "query_heads", "key_dim"),
            ]
        )
        profile = readkv.Profile.fit(keys, values, queries, seed=index, stored_bits=stored_bits)
        profiles[index] = profile
        noise[index] = estimate_logit_noise(profile, keys, queries, layer["scale"])
        signatures[index] = layer["signature"]
    identity = readkv.ModelIdentity(model_name, "gguf", layer_count, tuple(signatures.flat))
    return readkv.ModelProfile(profiles, identity, logit_noise=noise)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the GGUF file")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the profile to write")
    parser.add_argument(
        "--compact", action="store_true", help="store about 5 bits of each scalar instead of 8"
    )
    parser.add_argument(
        "-t", "--threads", type=int, default=len(os.sched_getaffinity(0)), help="default: all CPUs"
    )
    args = parser.parse_args()
    if args.threads < 1:
        parser.error(f"--threads: expected at least 1, got {args.threads}")
    if not args.output.parent.is_dir():
        parser.error(f"--output: the directory {args.output.parent} does not exist")
    if args.output.resolve() == args.model.resolve():
        parser.error("--output: expected a path other than the model's")
    return args


def main() -> None:
    args = parse_arguments()
    recorder = Path(__file__).resolve().with_name("readkv-gguf-record")
    with tempfile.TemporaryDirectory() as directory:
        print(f"Sampling text from {args.model}", file=sys.stderr)
        if status := subprocess.call([recorder, args.model, directory, str(args.threads)]):
            sys.exit(f"{recorder.name} failed with status {status}")
        try:
            stored_bits: int | Literal["compact"] = "compact" if args.compact else 8
            profile = fit_profile(Path(directory), args.model.name, stored_bits)
            profile.save(args.output)
        except (OSError, ValueError) as error:
            sys.exit(f"ReadKV: {error}")
    print(f"Wrote {args.output}", file=sys.stderr)


if __name__ == "__main__":
    main()
