"""Merges partial results of attention."""

import functools
from typing import Any

from .. import _core
from .._options.geometry import Geometry
from .._support import checks
from .._support.arrays import get_library
from .._support.call import Call
from .._support.device import open_device


@functools.lru_cache(maxsize=64)
def _get_plan(device: _core.Device, heads: int, dim: int, dtype: str) -> _core.Plan:
    geometry = Geometry.from_options(1, dim, dim, 8)
    return _core.Plan(device, geometry.create_plan_options(heads, dtype, _core.MERGE))


def merge(out_a: Any, lse_a: Any, out_b: Any, lse_b: Any) -> tuple[Any, Any]:
    """Merges attention over two sets of tokens into attention over both. Returns (out, lse).

    Outputs are [batch, heads, tokens, dim]. Log-sum-exps are float32 [batch, heads, tokens] in
    natural logarithms, as in AttendInfo, with -inf for an empty set. The kernel runs on the
    arrays' device.

    Each part has spent its own budget, so the result matches one call over both sets only at full
    depth. Pass `sinks` to the attend call of one part only.
    """
    library = get_library(out_a, "out_a")
    first = library.view_input(out_a, "out_a")
    shape, dtype = first.shape, checks.require_float_type("out_a", first.dtype)
    checks.require_shape("out_a", shape, "batch", "heads", "tokens", "dim")
    device = open_device(first.device)
    call = Call(device, library, first.device)

    def view_checked(array: Any, name: str, dtype: str, shape: tuple[int, ...]) -> _core.Array:
        view = call.view_input(array, name)
        if view.dtype != dtype:
            raise TypeError(f"{name}: expected {dtype}, got {view.dtype}")
        checks.require_shape(name, view.shape, *shape)
        return view

    first_lse = view_checked(lse_a, "lse_a", "float32", shape[:3])
    second = view_checked(out_b, "out_b", dtype, shape)
    second_lse = view_checked(lse_b, "lse_b", "float32", shape[:3])
    (out, out_view), (lse, lse_view) = (
        call.create_result(shape, dtype),
        call.create_result(shape[:3], "float32"),
    )
    plan = _get_plan(device, shape[1], shape[3], dtype)
    plan.merge(first, first_lse, second, second_lse, out_view, lse_view, call.stream)
    call.finish()
    return library.publish(out), library.publish(lse)
