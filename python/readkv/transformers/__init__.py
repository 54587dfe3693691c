"""Runs transformers models on a ReadKV cache. Importing this registers the "readkv" attention."""

from .._model_profile.model_profile import ModelProfile
from . import _attention
from ._cache import ReadKVCache
from ._calibrate import calibrate
from ._default_profile import default_profile
from ._dense import DenseStore
from ._enable import disable, enable
from ._exact import dense_attention
from ._store import Logits, Store
from ._store_cache import StoreCache

_attention.register()

__all__ = [
    "DenseStore",
    "Logits",
    "ModelProfile",
    "ReadKVCache",
    "Store",
    "StoreCache",
    "calibrate",
    "default_profile",
    "dense_attention",
    "disable",
    "enable",
]
