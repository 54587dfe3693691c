"""readkv.prefix_dot in a kernel of its own, against NumPy."""

import numpy as np
import pytest

import contract
import readkv
import reference
from contract import DIM, GROUP, KV_HEADS, generate_normal
from op_kernels import UNTOUCHED, assert_only_span_written, every_code


def run_prefix_dot(device, side, cache, weights, depths, outputs, begin, end):
    """Multiplies [cases, group, items] weights by KV head 1, at [cases, items] depths."""
    items, results = (DIM, "?") if side == "keys" else ("?", DIM)
    source = f"""
        !cache = !readkv.cache<heads = {KV_HEADS}, key_dim = {DIM}, value_dim = {DIM},
                               keys = <bits = 8, kind = {cache.code}>,
                               values = <bits = 8, kind = {cache.code}>>
        !codes = !readkv.codes<{side}, !cache>
        !weights = tensor<{GROUP}x{items}xf32>
        !depths = tensor<1x{items}xi8>
        !product = tensor<{GROUP}x{results}xf32>
        func.func @test(%pages: memref<?x?xi8>, %table: memref<?x?xi32>, %lengths: memref<?xi32>,
                        %x: memref<?x?x?xf32>, %case_depths: memref<?x?xi8>,
                        %out: memref<?x?x?xf32>, %begin: i32, %end: i32) {{
          %cache = readkv.cache %pages, %table, %lengths
              : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32> -> !cache
          %first_axis = arith.constant 0 : index
          %cases = memref.dim %x, %first_axis : memref<?x?x?xf32>
          %capacity = readkv.capacity %cache : !cache
          readkv.rows (%cases) max_tokens %capacity {{
          ^bb0(%case: i32):
            %zero = arith.constant 0 : i32
            %one = arith.constant 1 : i32
            readkv.span %begin to %end
            %codes = readkv.codes %cache[%zero, %one] : !codes
            %weights = readkv.load %x[%case, %zero, %zero] along [1, 2]
                : memref<?x?x?xf32> -> !weights
            %depths = readkv.load %case_depths[%case, %zero] along [-1, 1]
                : memref<?x?xi8> -> !depths
            %prefixes = readkv.prefix_read %codes, %depths
                : (!codes, !depths) -> !readkv.prefixes<!codes>
            %product = readkv.prefix_dot %weights, %prefixes
                : (!weights, !readkv.prefixes<!codes>) -> !product
            readkv.store %product, %out[%case, %zero, %zero] along [1, 2]
                : !product, memref<?x?x?xf32>
          }}
          return
        }}"""
    out = np.full((len(depths), GROUP, outputs), UNTOUCHED, np.float32)
    readkv.Kernel(source, device)(cache, weights, depths, out, begin, end)
    return out


@contract.every_target
@every_code
@pytest.mark.parametrize("side", ["keys", "values"])
def test_prefix_dot_at_each_depth_and_at_mixed_ones(device, rng, code, side):
    length, begin, end = 1400, 37, 1301
    codes = rng.integers(0, 256, (1, KV_HEADS, length, DIM))
    codes[..., 0] = 255
    z = code.centroids[8][codes].astype(np.float32)
    if code is reference.UNIFORM:
        z[..., 0] = 1  # Makes every token scale exactly 1.
    profile = contract.create_identity_profile(token_scales=code is reference.UNIFORM)
    cache = contract.create_filled_cache(device, z, z, profile=profile)
    by_item = codes[0, 1].T if side == "keys" else codes[0, 1]
    items, outputs = by_item.shape

    cases = {f"depth {depth}": np.full(items, depth) for depth in range(9)} | {
        "mixed": rng.integers(0, 9, items),
        "mixed and deep": rng.integers(6, 9, items),
        "out of range": rng.choice([-128, -1, 9, 127], items),
        "one item": 3 * (np.arange(items) == 50),
    }
    depths = np.array(list(cases.values()), np.int8)
    weights = generate_normal(rng, len(cases), GROUP, items)
    out = run_prefix_dot(device, side, cache, weights, depths, outputs, begin, end)

    span, everything = slice(begin, end), slice(None)
    summed, written = (everything, span) if side == "keys" else (span, everything)
    if side == "keys":
        assert_only_span_written(out, begin, end)
    depths = depths.clip(0, 8) // code.digit_bits * code.digit_bits
    for name, case_depths, factors, product in zip(cases, depths, weights, out, strict=True):
        centroids = code.dequantize(by_item, case_depths[:, None])
        expected = factors[:, summed] @ centroids[summed, written]
        # Half a step of a 7-bit centroid is 3% of the one at depth 1. Either bound is below the
        # difference that one more bit of depth makes.
        tolerance = 0.03 if ((case_depths >= 1) & (case_depths <= 5)).any() else 0.001
        if code is reference.UNIFORM:
            # A CPU rounds weights to 8 bits up to depth 6, where the code's own error is 2.4%.
            tolerance = 0.01 if ((case_depths >= 1) & (case_depths <= 6)).any() else 0.001
        error = np.linalg.norm(product[:, written] - expected)
        assert error <= tolerance * np.linalg.norm(expected), name
