"""Compiles ReadKV attention and runs it on one layer of a real model's cache."""

import argparse
import statistics
import subprocess
import time
import timeit
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

import readkv

EXAMPLE_DIRECTORY = Path(__file__).parent
CONFIGS: list[tuple[str, str, int | str, dict[str, Any]]] = [  # Name, code, stored bits, reader
    ("tolerance 0.01", "uniform", 8, {"tolerance": 0.01}),
    ("tolerance 0.03", "uniform", 8, {"tolerance": 0.03}),
    ("compact, 0.01", "uniform", "compact", {"tolerance": 0.01}),
    ("ReadKV (8, 4)", "uniform", 8, {"read_bits": 4}),
    ("ReadKV (8, 4)", "lloyd", 8, {"read_bits": 4, "budget": "head"}),
    ("ReadKV (8, 2)", "uniform", 8, {"read_bits": 2}),
    ("plain 4-bit", "uniform", 4, {"read_bits": 4}),
]


def lower_to_ptx(target: str) -> None:
    source = EXAMPLE_DIRECTORY / "attention.mlir"
    command = ["readkv-opt", str(source), f"--readkv-pipeline=target={target}", "--emit=ptx"]
    start = time.perf_counter()
    ptx = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    print(f"$ readkv-opt examples/{source.name} {' '.join(command[2:])}")
    print(
        f"{len(ptx.splitlines()):,} lines of PTX in {time.perf_counter() - start:.1f} s: "
        f"{ptx.count('.entry')} kernels, {ptx.count('mma.sync')} tensor-core instructions\n"
    )


def compute_exact_attention(
    q: NDArray[Any], k: NDArray[Any], v: NDArray[Any]
) -> NDArray[np.float64]:
    """Causal attention in float64, for the queries of the last tokens."""
    k, v = (np.repeat(x.astype(np.float64), q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    logits = q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3])
    causal_mask = np.tri(q.shape[2], k.shape[2], k.shape[2] - q.shape[2])
    weights = np.exp(logits - logits.max(axis=3, keepdims=True)) * causal_mask
    output: NDArray[np.float64] = weights / weights.sum(axis=3, keepdims=True) @ v
    return output


def round_to_fp8(x: NDArray[Any]) -> NDArray[np.float64]:
    """E4M3 with no scale: 3 mantissa bits, subnormals below 2^-6, and saturation at 448."""
    clipped = np.clip(x.astype(np.float64), -448, 448)
    step = np.exp2(np.floor(np.log2(np.maximum(np.abs(clipped), 2**-6))) - 3)
    rounded: NDArray[np.float64] = np.round(clipped / step) * step
    return rounded


def time_step(cache: readkv.Cache, q: NDArray[Any], options: dict[str, Any]) -> float:
    """The median seconds of attending with one query token."""
    last = q[:, :, -1:]
    return statistics.median(
        timeit.repeat(lambda: cache.attend(last, **options), number=1, repeat=51)
    )


def main() -> None:
    gpus = [gpu for gpu in readkv.info()["cuda"]["devices"] if gpu["target"]]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--device", default=gpus[0]["device"] if gpus else "cpu", help="default: a GPU, if any"
    )
    device = parser.parse_args().device
    lower_to_ptx(gpus[0]["target"] if gpus else "sm_90")

    data = safetensors.numpy.load_file(EXAMPLE_DIRECTORY / "smollm2/activations.safetensors")
    q, k, v = data["queries"], data["keys"], data["values"]
    _, kv_heads, length, dim = k.shape
    keys, values, queries = (data[f"calibration_{name}"] for name in ("keys", "values", "queries"))
    exact = compute_exact_attention(q, k, v)
    print(
        f"SmolLM2-135M-Instruct, layer 15: {length:,} tokens, {q.shape[1]} query heads and "
        f"{kv_heads} KV heads of {dim}, on {device}\n"
    )

    def format_errors(output: NDArray[Any]) -> str:
        rms_error = np.sqrt(np.square(output - exact).mean() / np.square(v, dtype=float).mean())
        return f"{np.linalg.norm(output - exact) / np.linalg.norm(exact):8.1%}{rms_error:11.4f}"

    print(
        f"{'':16}{'code':8}{'bits stored':>12}{'bits read':>11}{'(keys, values)':>16}"
        f"{'error':>8}{'RMS error':>11}{'time':>10}"
    )
    fp8_output = compute_exact_attention(q, round_to_fp8(k), round_to_fp8(v))
    print(f"{'FP8':16}{'e4m3':8}{8:12.2f}{8:11.2f}{'(8.00, 8.00)':>16}{format_errors(fp8_output)}")
    for name, code, stored_bits, options in CONFIGS:
        profile = readkv.Profile.fit(keys, values, queries, stored_bits=stored_bits)
        cache = readkv.Cache(kv_heads, dim, 1, stored_bits, profile, device, code=code)
        cache.append(k, v)
        out, info = cache.attend(q, **options, return_info=True)

        key_bits, value_bits = info.bits_read.mean(axis=(0, 1, 2))
        token_scale_bits = 16 / dim
        print(
            f"{name:16}{code:8}{8 * cache.nbytes / (k.size + v.size):12.2f}"
            f"{(key_bits + value_bits) / 2 + token_scale_bits:11.2f}"
            f"{f'({key_bits:.2f}, {value_bits:.2f})':>16}{format_errors(out)}"
            f"{time_step(cache, q, options) * 1e6:7.0f} us"
        )

    print(
        "\nModels get a tolerance of 0.01 by default. (W, R) stores W bits and reads R, and lloyd"
        "\nis the paper's code and budget. FP8 is unscaled, and simulated in NumPy. Bits are per"
        "\nscalar; the totals count each token's 16-bit scale. The profile was fitted on other"
        f"\ntext. Error is |output - exact| / |exact| over the last {q.shape[2]} tokens' queries."
        "\nRMS error, which a tolerance estimates, is relative to the RMS of the values."
        "\nTime is the median decode step through Python"
        + ("." if device == "cpu" else ", with copies from and to the host.")
    )


if __name__ == "__main__":
    main()
