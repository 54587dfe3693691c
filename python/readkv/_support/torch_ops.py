"""Support for PyTorch custom ops that operate on a stateful object, such as a Cache."""

import itertools
import weakref
from collections.abc import Callable
from typing import Any

import torch

_objects = weakref.WeakValueDictionary[int, Any]()
_handle_ids = itertools.count()


def create_handle(target: object) -> torch.Tensor:
    """Returns a tensor that identifies `target` during its lifetime.

    A graph takes it as an input, so one compiled graph serves every such object.
    """
    handle_id = next(_handle_ids)
    _objects[handle_id] = target
    with torch.inference_mode(False):  # Ops count as writing to it, in any mode.
        return torch.tensor(handle_id, device="cpu")


def resolve_handle(handle: torch.Tensor) -> Any:
    target = _objects.get(int(handle))
    if target is None:
        raise ValueError("handle: expected that of a live cache, got another tensor")
    return target


def define_op(name: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Registers `readkv::name`. It counts as writing to `handle`, which keeps calls in order."""
    # A CUDA graph would replay one step's lengths and addresses.
    tags = (torch.Tag.cudagraph_unsafe,)
    op = torch.library.custom_op(f"readkv::{name}", run, mutates_args=("handle",), tags=tags)
    op.register_fake(fake)
    return op


def _raise_gradient_error(gradient: torch.Tensor) -> torch.Tensor:
    raise RuntimeError("ReadKV attention has no gradient: train with another attention")


# As an op it fails when the backward pass runs, and not when torch.compile traces it.
_gradient_op = torch.library.custom_op("readkv::gradient", _raise_gradient_error, mutates_args=())
_gradient_op.register_fake(torch.empty_like)


class _NoGradient(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, output: torch.Tensor, dependency: torch.Tensor) -> torch.Tensor:
        return output.clone()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[None, torch.Tensor]:
        return None, _gradient_op(gradient.sum())


def forbid_gradient(output: torch.Tensor, *inputs: torch.Tensor) -> torch.Tensor:
    """Makes a backward pass through `output` fail, where it would silently miss `inputs`."""
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
        return _NoGradient.apply(output, torch.stack([tensor.sum() for tensor in inputs]).sum())
    return output
