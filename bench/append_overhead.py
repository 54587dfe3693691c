"""Times one token's append through Cache and through the C API, interleaved in one process.

    python bench/append_overhead.py [--torch]

It compiles the C loop with `cc`. Each figure is the minimum over the rounds of the mean time of
1,024 appends to a cache of 128 tokens with an automatic profile, so it includes page allocation
and inspection.
"""

import argparse
import ctypes
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import readkv

GEOMETRIES = [(8, 128), (2, 64)]
PROMPT_TOKENS, STEP_COUNT, ROUND_COUNT = 128, 1024, 41

C_SOURCE = """
#include <readkv/readkv.h>
#include <time.h>

static double get_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + 1e-9 * now.tv_nsec;
}

/* Returns the seconds that the steps took, or -1 after a failure. */
double time_appends(float *k, float *v, int heads, int dim, int prompt_tokens, int step_count) {
  static readkv_device *device;
  readkv_managed_cache *cache = NULL;
  const int64_t shape[] = {1, heads, prompt_tokens, dim};
  readkv_array keys = readkv_dense_array(k, READKV_F32, 4, shape);
  readkv_array values = readkv_dense_array(v, READKV_F32, 4, shape);
  int failed = (!device && readkv_device_open("cpu", NULL, &device)) ||
               readkv_managed_cache_create(device, heads, dim, NULL, &cache) ||
               readkv_managed_cache_append(cache, &keys, &values, NULL, NULL);
  keys.sizes[2] = values.sizes[2] = 1;
  const double start = get_seconds();
  for (int step = 0; step < step_count && !failed; ++step)
    failed = readkv_managed_cache_append(cache, &keys, &values, NULL, NULL);
  const double seconds = get_seconds() - start;
  readkv_managed_cache_destroy(cache);
  return failed ? -1 : seconds;
}
"""


def compile_c_loop() -> Callable[..., float]:
    package = Path(readkv.__file__).parent
    with tempfile.TemporaryDirectory() as directory:
        library = Path(directory) / "loop.so"
        flags = ["-O2", "-shared", "-fPIC", f"-I{package}/include", f"-L{package}/lib"]
        command = ["cc", *flags, "-xc", "-", "-lreadkv", "-o", str(library)]
        subprocess.run(command, input=C_SOURCE, text=True, check=True)
        function = ctypes.CDLL(str(library)).time_appends
    function.restype = ctypes.c_double
    return function


def time_python_appends(k: Any, v: Any) -> float:
    cache = readkv.Cache(k.shape[1], k.shape[3])
    cache.append(k, v)
    k, v = k[:, :, :1], v[:, :, :1]
    start = time.perf_counter()
    for _ in range(STEP_COUNT):
        cache.append(k, v)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", action="store_true", help="append PyTorch tensors")
    convert: Callable[[Any], Any] = np.asarray
    if parser.parse_args().torch:
        import torch

        convert = torch.from_numpy
    time_c_appends = compile_c_loop()
    for heads, dim in GEOMETRIES:
        shape = 2, 1, heads, PROMPT_TOKENS, dim
        k, v = np.random.default_rng(0).standard_normal(shape, np.float32)
        c_times, python_times = [], []
        for _ in range(ROUND_COUNT):
            c_times.append(
                time_c_appends(k.ctypes, v.ctypes, heads, dim, PROMPT_TOKENS, STEP_COUNT)
            )
            python_times.append(time_python_appends(convert(k), convert(v)))
        if min(c_times) < 0:
            raise SystemExit("an append through the C API failed")
        c_us, python_us = (min(times) / STEP_COUNT * 1e6 for times in (c_times, python_times))
        print(
            f"{heads} KV heads of {dim}: C {c_us:.2f} us, Python {python_us:.2f} us, "
            f"ratio {python_us / c_us:.2f}"
        )


if __name__ == "__main__":
    main()
