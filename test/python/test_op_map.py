"""readkv.softmax and readkv.map, each in a kernel of its own, against NumPy."""

import numpy as np
import pytest

from contract import generate_normal
from op_kernels import SPANS, TOKENS, UNTOUCHED, assert_only_span_written, compile_row_kernel


def run_softmax(device, logits, begin, end):
    array = "memref<?x3x?xf32>"
    run = compile_row_kernel(
        device,
        {"x": array, "p": array, "lse": "memref<?x3xf32>"},
        f"""
        %logits = readkv.load %x[%row, %zero, %zero] along [1, 2] : {array} -> tensor<3x?xf32>
        %shares, %total = readkv.softmax %logits
            : (tensor<3x?xf32>) -> (tensor<3x?xf32>, tensor<3x1xf32>)
        readkv.store %shares, %p[%row, %zero, %zero] along [1, 2] : tensor<3x?xf32>, {array}
        readkv.store %total, %lse[%row, %zero] along [1, -1] : tensor<3x1xf32>, memref<?x3xf32>""",
    )
    p, lse = np.full_like(logits, UNTOUCHED), np.full_like(logits[..., 0], UNTOUCHED)
    run(logits, p, lse, begin, end)
    assert_only_span_written(p, begin, end)
    return p[..., begin:end], lse


@pytest.mark.parametrize(("begin", "end"), SPANS[1:])
def test_softmax_is_in_base_2(device, rng, begin, end):
    logits = 4 * generate_normal(rng, 3, 3, TOKENS) + np.float32([[-1000], [0], [1000]])
    logits[1] += np.linspace(0, 600, TOKENS, dtype=np.float32)  # The splits' maxima differ widely.
    logits[2, :, : end - 1] = -np.inf  # Whole splits hold nothing.
    p, lse = run_softmax(device, logits, begin, end)
    seen = logits[..., begin:end].astype(np.float64)
    expected = np.logaddexp2.reduce(seen, axis=-1)
    np.testing.assert_allclose(lse, expected, rtol=1e-6, atol=1e-5)
    np.testing.assert_allclose(p, np.exp2(seen - expected[..., None]), rtol=2e-5, atol=1e-30)


@pytest.mark.parametrize(("begin", "end"), SPANS)
def test_softmax_of_masked_logits_is_zero(device, begin, end):
    p, lse = run_softmax(device, np.full((1, 3, TOKENS), -np.inf, np.float32), begin, end)
    assert (p == 0).all()
    assert (lse == -np.inf).all()


def run_reductions(device, x, columns, begin, end):
    """The sum and the maximum of each row of [cases, 3, columns], and the norm of each column."""
    matrix, column, row = f"tensor<3x{columns}xf32>", "tensor<3x1xf32>", f"tensor<1x{columns}xf32>"
    per_row, per_column = "memref<?x3xf32>", "memref<?x?xf32>"
    run = compile_row_kernel(
        device,
        {"x": "memref<?x3x?xf32>", "sums": per_row, "maxima": per_row, "norms": per_column},
        f"""
        %matrix = readkv.load %x[%row, %zero, %zero] along [1, 2] : memref<?x3x?xf32> -> {matrix}
        %sum, %max = readkv.map [sum, max] (%matrix) : ({matrix}) -> ({column}, {column}) {{
        ^bb0(%element: f32, %r: i32, %c: i32):
          readkv.yield %element, %element : f32, f32
        }}
        %norm = readkv.map [norm] (%matrix) : ({matrix}) -> {row} {{
        ^bb0(%element: f32, %r: i32, %c: i32):
          readkv.yield %element : f32
        }}
        readkv.store %sum, %sums[%row, %zero] along [1, -1] : {column}, {per_row}
        readkv.store %max, %maxima[%row, %zero] along [1, -1] : {column}, {per_row}
        readkv.store %norm, %norms[%row, %zero] along [-1, 1] : {row}, {per_column}""",
    )
    sums, maxima, norms = (
        np.full_like(part, UNTOUCHED) for part in (x[..., 0], x[..., 0], x[:, 0])
    )
    run(x, sums, maxima, norms, begin, end)
    assert_only_span_written(norms, begin, end)
    return sums, maxima, norms[:, begin:end]


LOWEST = np.finfo(np.float32).min
over_channels_and_tokens = pytest.mark.parametrize(
    ("columns", "begin", "end"), [(1, 0, 1), (37, 0, 37), *(("?", *span) for span in SPANS)]
)


@over_channels_and_tokens
def test_map_reductions(device, rng, columns, begin, end):
    # All are negative, so a stray 0 would win the maximum. Some squares are beyond float32.
    x = -np.abs(generate_normal(rng, 3, 3, TOKENS)) * np.float32([1, 1e-30, 1e30])[:, None, None]
    sums, maxima, norms = run_reductions(device, x, columns, begin, end)
    seen = x[..., begin:end].astype(np.float64)
    np.testing.assert_allclose(sums, seen.sum(axis=-1), rtol=1e-5)
    np.testing.assert_array_equal(maxima, seen.max(axis=-1, initial=LOWEST))
    np.testing.assert_allclose(norms, np.linalg.norm(seen, axis=1), rtol=1e-6)


@over_channels_and_tokens
def test_map_maximum_ignores_nan_and_is_never_minus_infinity(device, rng, columns, begin, end):
    x = generate_normal(rng, 1, 3, TOKENS)
    x[0, 0, 1::2], x[0, 1], x[0, 2] = np.nan, np.nan, -np.inf
    _, maxima, _ = run_reductions(device, x, columns, begin, end)
    np.testing.assert_array_equal(
        maxima, np.fmax.reduce(x[..., begin:end], axis=-1, initial=LOWEST)
    )


@pytest.mark.parametrize(("begin", "end"), SPANS)
def test_map_broadcasts_and_receives_token_positions(device, rng, begin, end):
    array = "memref<?x3x?xi32>"
    run = compile_row_kernel(
        device,
        {"x": array, "out": array},
        f"""
        %by_row = readkv.load %x[%row, %zero, %zero] along [1, -1] : {array} -> tensor<3x1xi32>
        %by_token = readkv.load %x[%row, %zero, %zero] along [-1, 2] : {array} -> tensor<1x?xi32>
        %result = readkv.map [each] (%by_row, %by_token)
            : (tensor<3x1xi32>, tensor<1x?xi32>) -> tensor<3x?xi32> {{
        ^bb0(%a: i32, %b: i32, %r: i32, %position: i32):
          %first = arith.muli %a, %position : i32
          %second = arith.muli %b, %r : i32
          %sum = arith.addi %first, %second : i32
          readkv.yield %sum : i32
        }}
        readkv.store %result, %out[%row, %zero, %zero] along [1, 2] : tensor<3x?xi32>, {array}""",
    )
    x = rng.integers(1, 1000, (2, 3, TOKENS), np.int32)
    out = np.full_like(x, UNTOUCHED)
    run(x, out, begin, end)
    expected = x[..., :1] * np.arange(TOKENS) + x[:, :1] * np.arange(3)[:, None]
    np.testing.assert_array_equal(out[..., begin:end], expected[..., begin:end])
    assert_only_span_written(out, begin, end)
