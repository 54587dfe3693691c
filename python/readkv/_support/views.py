"""Other views of an array's memory. Nothing here copies, so all of it works on any device."""

from .. import _core
from . import checks


def broadcast(name: str, array: _core.Array, *shape: int) -> _core.Array:
    missing = len(shape) - len(array.shape)
    sizes, strides = (1,) * missing + array.shape, (0,) * missing + array.strides
    if missing < 0 or any(size not in (1, full) for size, full in zip(sizes, shape, strict=True)):
        raise ValueError(
            f"{name}: expected a shape that broadcasts to {list(shape)}, got {list(array.shape)}"
        )
    return array.strided(
        shape, [0 if size == 1 else stride for size, stride in zip(sizes, strides, strict=True)]
    )


def undo_broadcast(array: _core.Array) -> _core.Array:
    """Undoes a broadcast, so that a copy to the GPU does not materialize it."""
    axes = zip(array.shape, array.strides, strict=True)
    return array.strided([size if stride else min(size, 1) for size, stride in axes], array.strides)


def insert_axis(array: _core.Array, axis: int, size: int) -> _core.Array:
    """Repeats the array along a new axis."""
    shape, strides = list(array.shape), list(array.strides)
    shape.insert(axis, size)
    strides.insert(axis, 0)
    return array.strided(shape, strides)


def add_batch_axis(array: _core.Array, rank: int) -> _core.Array:
    """Adds a batch axis of size 1 to an array that has one axis too few."""
    if len(array.shape) != rank - 1:
        return array
    return array.strided((1, *array.shape), (0, *array.strides))


def to_batch_layout(array: _core.Array) -> _core.Array:
    """Turns a server's [tokens, heads, dim] into [1, heads, tokens, dim]."""
    if len(array.shape) != 3:
        return array
    (tokens, heads, dim), (token_stride, head_stride, channel_stride) = array.shape, array.strides
    return array.strided((1, heads, tokens, dim), (0, head_stride, token_stride, channel_stride))


def broadcast_mask(array: _core.Array, *shape: int) -> _core.Array:
    if array.dtype != "bool":
        raise TypeError(f"mask: expected bool, got {array.dtype}")
    return broadcast("mask", array, *shape)


def broadcast_rope_table(name: str, array: _core.Array, keys: _core.Array) -> _core.Array:
    """Broadcasts a table that all sequences share over the batch."""
    array = add_batch_axis(array, 3)
    batch, _, tokens, _ = keys.shape
    checks.require_shape(name, array.shape, "batch or 1", tokens, "rotated channels")
    return broadcast(name, array, batch, *array.shape[1:])
