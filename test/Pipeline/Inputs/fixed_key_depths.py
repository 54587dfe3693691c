"""Runs examples/fixed_key_depths.mlir, and checks it against float64. Usage: SOURCE DEVICE CODE"""

import sys
from pathlib import Path

import numpy as np

import contract
import readkv
import reference
from contract import DIM, GROUP, KV_HEADS

BATCH, LENGTH = 4, 1100


def attend(kernel, cache, q, key_depths, value_bits):
    profile, output = cache.profile, np.full_like(q, np.nan)
    bases = profile.key_basis, profile.value_mean, profile.value_basis.swapaxes(1, 2).copy()
    kernel(cache, q, output, *bases, key_depths, value_bits, DIM**-0.5)
    return output


def attend_in_float64(keys, values, q, key_depths, value_bits):
    code = keys.code
    key_depths = key_depths - key_depths % code.digit_bits
    output, row_tokens = np.zeros(q.shape), slice(LENGTH)
    for row, head in np.ndindex(BATCH, KV_HEADS):
        group = row, slice(head * GROUP, (head + 1) * GROUP)
        p, _ = reference.compute_softmax(
            q[group], keys.dequantize_tokens(row, head, row_tokens, key_depths[head])
        )
        weights = reference.compute_value_weights(p, values.scales[row, head])
        depths = code.choose_depths(weights, int(value_bits * LENGTH))
        output[group] = p @ values.dequantize_tokens(row, head, row_tokens, depths[:, None])
    return output


def main(source, device, code):
    rng = np.random.default_rng(1)
    k, v = (x + 1 for x in contract.generate_tokens(rng, LENGTH, BATCH))
    q = contract.generate_queries(rng, BATCH, count=1)[:, :, 0]
    cache = contract.create_filled_cache(device, k, v, code=code, profile=readkv.Profile.fit(k, v))
    keys, values = contract.recover_codes(cache)
    kernel = readkv.Kernel(Path(source).read_text(), device)
    # The mean would hide errors in the part of the output that the codes give.
    mean = np.repeat(cache.profile.value_mean, GROUP, axis=0)

    # Depths up to 5, or 6 with the uniform code, may take 8-bit arithmetic, and the others 16-bit.
    wide_depths = [0, 6, 7, 8] if code == "lloyd" else [0, 8]
    for depths, value_bits, tolerance in [
        (wide_depths, 8, 0.001),
        (wide_depths, 0.5, 0.03),
        (range(9), 3, 0.03),
    ]:
        reading = q, rng.choice(np.int8(depths), (KV_HEADS, DIM)), value_bits
        expected = attend_in_float64(keys, values, *reading)
        error = np.linalg.norm(attend(kernel, cache, *reading) - expected) / np.linalg.norm(
            expected - mean
        )
        print(f"key depths {list(depths)}, {value_bits} value bits: off by {error:.3%}")
        assert error < tolerance


if __name__ == "__main__":
    main(*sys.argv[1:])
