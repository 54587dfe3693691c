"""Small kernels that each run one op of the dialect, for the test_op_*.py files."""

import pytest

import readkv
import reference

#: Spans that are empty, short, and over several splits with ragged ends.
SPANS = [(0, 0), (0, 1), (5, 38), (0, 1024), (1023, 1025), (700, 3300)]
TOKENS = 3400
UNTOUCHED = -7


def compile_row_kernel(device, arguments, body):
    """Runs `body` for each %row of the array %x, over the tokens from %begin to %end."""
    x = arguments["x"]
    parameters = ", ".join(f"%{name}: {kind}" for name, kind in arguments.items())
    source = f"""
        func.func @test({parameters}, %begin: i32, %end: i32) {{
          %first_axis = arith.constant 0 : index
          %rows = memref.dim %x, %first_axis : {x}
          %tokens = arith.constant {TOKENS} : index
          readkv.rows (%rows) max_tokens %tokens {{
          ^bb0(%row: i32):
            %zero = arith.constant 0 : i32
            readkv.span %begin to %end
            {body}
          }}
          return
        }}"""
    return readkv.Kernel(source, device)


def assert_only_span_written(array, begin, end):
    assert (array[..., :begin] == UNTOUCHED).all()
    assert (array[..., end:] == UNTOUCHED).all()


every_code = pytest.mark.parametrize("code", reference.CODES.values(), ids=str)
