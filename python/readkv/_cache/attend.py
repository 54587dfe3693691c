"""The options and results of Cache.attend, and its path for arrays that need staging."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict

from .. import _core
from .._options.reader import Reader
from .._support import checks, views
from .._support.arrays import get_library
from .._support.call import Call


@dataclass(frozen=True)
class AttendInfo:
    """What one attend read. The arrays are of the query's kind."""

    #: int8 [batch, q_tokens, kv_heads, dim]: the bits read of each key channel. With a tolerance,
    #: those of the first pass, which every page gets.
    key_depths: Any
    #: int8 [batch, q_tokens, kv_heads, tokens]: the bits read of each value; 0 if not visible.
    value_depths: Any
    #: float32 [batch, q_heads, q_tokens]: the natural logarithm of the softmax's denominator.
    lse: Any
    #: The (key, value) rates that `read_bits` resolved to, or None with a tolerance.
    read_bits: tuple[float, float] | None
    #: float32 [batch, q_tokens, kv_heads, 2]: the mean depth of the keys and of the visible values.
    bits_read: Any
    _page_count: int = field(default=0, repr=False)
    _page_key_depths: Any = field(default=None, repr=False)

    @property
    def page_key_depths(self) -> Any:
        """int8 [batch, q_tokens, kv_heads, pages, dim]: the bits read of each page's keys."""
        if self._page_key_depths is not None:
            return self._page_key_depths
        library = get_library(self.key_depths, "key_depths")
        view = library.view(self.key_depths, "key_depths")
        return library.wrap(views.insert_axis(view, 3, self._page_count))


class AttendOptions(TypedDict, total=False):
    scale: float | None
    window: int | None
    softcap: float | None
    sinks: Any
    alibi: Any
    mask: Any
    causal: bool
    reader: str
    budget: str
    recent: int
    tolerance: float | None
    depth_rule: str | None
    bits_read: Any


class AttendInputs(NamedTuple):
    """The optional arrays of a call. Only `bits_read` is already a view."""

    sinks: Any
    alibi: Any
    mask: Any
    bits_read: _core.Array | None


def run_attend(
    handle: _core.ManagedCache,
    call: Call,
    queries: _core.Array,
    reader: Reader,
    inputs: AttendInputs,
    return_info: bool,
) -> Any:
    """`queries` must have been validated."""
    sizes = handle.get_info()
    batch, q_heads, query_count, key_dim = queries.shape
    arrays = {
        name: _stage_head_vector(call, vector, name, q_heads)
        for name, vector in (("sinks", inputs.sinks), ("alibi", inputs.alibi))
        if vector is not None
    }
    arrays["queries"] = call.stage_input(queries)
    if inputs.bits_read is not None:
        arrays["bits_read"] = call.stage_in_out(inputs.bits_read)
    if inputs.mask is not None:
        mask_shape = batch, q_heads, query_count, sizes.max_length
        arrays["mask"] = _stage_mask(call, inputs.mask, reader.budget, mask_shape)
    output_shape = batch, q_heads, query_count, sizes.value_dim
    results = {"output": call.create_result(output_shape, queries.dtype)}
    has_tolerance = reader.kind == _core.TOLERANCE
    if return_info:
        work_items = batch, query_count, sizes.kv_heads
        results |= {
            "lse": call.create_result((batch, q_heads, query_count), "float32"),
            "key_depths": call.create_result((*work_items, key_dim), "int8", zeroed=True),
            "value_depths": call.create_result(
                (*work_items, sizes.max_length), "int8", zeroed=True
            ),
            "bits_read": call.create_result((*work_items, 2), "float32", zeroed=True),
        }
        if has_tolerance:
            shape = *work_items, sizes.max_sequence_pages, key_dim
            results["page_key_depths"] = call.create_result(shape, "int8", zeroed=True)
    arrays |= {name: view for name, (_, view) in results.items()}
    handle.attend(reader=reader, stream=call.stream, **arrays)
    call.finish()

    published = {name: call.publish(result) for name, (result, _) in results.items()}
    output = published.pop("output")
    if not return_info:
        return output
    return output, AttendInfo(
        read_bits=None if has_tolerance else reader.scalars[:2],
        _page_count=sizes.max_sequence_pages,
        _page_key_depths=published.pop("page_key_depths", None),
        **published,
    )


def _stage_head_vector(call: Call, vector: Any, name: str, q_heads: int) -> _core.Array:
    view = call.view_float32(vector, name)
    checks.require_shape(name, view.shape, q_heads)
    return call.stage_input(view)


def _stage_mask(call: Call, mask: Any, budget: int, shape: tuple[int, ...]) -> _core.Array:
    view = call.view_input(mask, "mask")
    broadcast = views.broadcast_mask(view, *shape)
    if budget == _core.BUDGET_POOLED and broadcast.strides[1] != 0:
        raise ValueError(
            f"mask: expected one for all heads with pooled budgets, got shape {list(view.shape)}"
        )
    return call.stage_broadcast_input(broadcast)
