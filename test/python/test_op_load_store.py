"""readkv.load and readkv.store in a kernel of their own, against NumPy."""

import numpy as np
import pytest

import contract
from contract import generate_normal
from foreign import as_numpy, round_to_dtype, to_typed_array
from op_kernels import (
    UNTOUCHED,
    compile_row_kernel,
)

#: Stands for any strides, where a memref type would otherwise be dense.
STRIDED = "strided<[?, ?, ?], offset: ?>"


ROWS, COLUMNS, PADDING = 3, 37, 0.5
#: Origins for a matrix in a 5 x 50 array: inside it, over each edge, and far away.
ORIGINS = [(0, 0), (2, 13), (-1, -3), (4, 20), (1, -36), (1, 49), (5, 0), (0, -(2**31) + 1)]


def copy_matrix(device, source, target, load_at=(0, 0), store_at=(0, 0), dtypes=("f32", "f32")):
    """Loads a ROWS x COLUMNS matrix from one [1, *, *] array, and stores it in another."""
    x, out = (f"memref<?x?x?x{dtype}, {STRIDED}>" for dtype in dtypes)
    matrix = f"tensor<{ROWS}x{COLUMNS}xf32>"
    origin_arguments = dict.fromkeys(
        ["load_row", "load_column", "store_row", "store_column"], "i32"
    )
    run = compile_row_kernel(
        device,
        {"x": x, "out": out} | origin_arguments,
        f"""
        %padding = arith.constant {PADDING} : f32
        %matrix = readkv.load %x[%row, %load_row, %load_column] along [1, 2] padding %padding
            : {x} -> {matrix}
        readkv.store %matrix, %out[%row, %store_row, %store_column] along [1, 2]
            : {matrix}, {out}""",
    )
    run(source, target, *load_at, *store_at, 0, 0)


def iterate_overlap(origin, array):
    """Pairs of an index in the matrix and its index in the array, where that is in bounds."""
    for r, c in np.ndindex(ROWS, COLUMNS):
        if 0 <= origin[0] + r < array.shape[1] and 0 <= origin[1] + c < array.shape[2]:
            yield (0, r, c), (0, origin[0] + r, origin[1] + c)


# Each is 5 x 50 and has memory around it, so that a stray access shows.
every_view = pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:, 8:13, 40:90],
        lambda x: x[:, 12:7:-1, 110:10:-2],
        lambda x: x.swapaxes(1, 2)[:, 8:13, 40:90],
    ],
    ids=["contiguous", "backwards", "transposed"],
)


@every_view
def test_load_pads_out_of_bounds_elements(device, rng, view):
    source = view(generate_normal(rng, 1, 128, 128))
    for origin in ORIGINS:
        expected = np.full((1, ROWS, COLUMNS), PADDING, np.float32)
        for in_matrix, in_array in iterate_overlap(origin, source):
            expected[in_matrix] = source[in_array]
        target = np.zeros_like(expected)
        copy_matrix(device, source, target, load_at=origin)
        np.testing.assert_array_equal(target, expected, f"at {origin}")


@every_view
def test_store_skips_out_of_bounds_elements(device, rng, view):
    source = generate_normal(rng, 1, ROWS, COLUMNS)
    for origin in ORIGINS:
        memory, expected = np.full((2, 1, 128, 128), UNTOUCHED, np.float32)
        for in_matrix, in_array in iterate_overlap(origin, view(expected)):
            view(expected)[in_array] = source[in_matrix]
        copy_matrix(device, source, view(memory), store_at=origin)
        np.testing.assert_array_equal(memory, expected, f"at {origin}")


@contract.every_target
@pytest.mark.parametrize(
    ("dtype", "name", "largest"), [("float16", "f16", 65504), ("bfloat16", "bf16", 255 * 2.0**120)]
)
def test_narrow_floats_round_to_even_saturate_and_widen_exactly(device, rng, dtype, name, largest):
    x = generate_normal(rng, 1, ROWS, COLUMNS) * np.geomspace(1e-9, 1e6, COLUMNS, dtype=np.float32)
    halfway = [1 + odd * 2.0**-bits for bits in (8, 11) for odd in (1, 3)]
    x[0, 0, :10] = [*halfway, 0, 65520, -3.4e38, np.inf, -np.inf, np.nan]
    narrow, wide = to_typed_array(np.zeros_like(x), dtype), np.zeros_like(x)
    copy_matrix(device, x, narrow, dtypes=("f32", name))
    copy_matrix(device, narrow, wide, dtypes=(name, "f32"))
    expected = round_to_dtype(x.clip(-largest, largest), dtype)
    np.testing.assert_array_equal(as_numpy(narrow), expected)
    np.testing.assert_array_equal(wide, expected)
