"""What a cache's `update` returns to the model in place of keys and values."""

from typing import Any, NoReturn, Protocol, Self

import torch

from ._layer import StoreLayer

_MISUSE = (
    "ReadKV does not support models that work on their cached keys or values outside the attention "
    "function, as this one does with {}"
)


class _OwningCache(Protocol):
    """What the attention function calls on a StoreCache."""

    def check_model(self, attention_module: torch.nn.Module) -> None: ...

    def finish_layer(self, layer: StoreLayer, count: int) -> None: ...


class NewTokens:
    """The attention function stores these, because only it receives the padding mask.

    This is not a tensor, so that other code cannot mistake the new tokens for the whole cache.
    """

    def __init__(
        self, cache: _OwningCache, layer: StoreLayer, keys: torch.Tensor, values: torch.Tensor
    ) -> None:
        self.cache, self.layer, self.keys, self.values = cache, layer, keys, values
        #: Layers that share keys pass the same object to the attention function again.
        self.is_stored = False

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> Self:
        """For a sharing layer on another device. Its queries move to the stored keys instead."""
        if not isinstance(device, (torch.device, str, int)):
            raise TypeError(_MISUSE.format(".to"))
        return self

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(_MISUSE.format(f".{name}"))

    def __getitem__(self, index: object) -> NoReturn:
        raise TypeError(_MISUSE.format("an index"))

    @classmethod
    def __torch_function__(cls, function: Any, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(_MISUSE.format(function.__name__))
