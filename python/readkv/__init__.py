"""Attention over a progressively coded KV cache: store each scalar once, read what matters."""

from . import _core
from ._analysis.accounting import Footprint, break_even, footprint, traffic
from ._analysis.certificate import Certificate, certify
from ._cache.attend import AttendInfo
from ._cache.cache import Cache
from ._core import CompileError, DeviceError, OutOfMemoryError, UnavailableError
from ._model_profile.model_profile import ModelIdentity, ModelProfile
from ._plan.kernel import Kernel
from ._plan.merge import merge
from ._plan.plan import PagedCache, Plan
from ._profile.profile import Profile
from ._support.device import info

__version__ = _core.version()

__all__ = [
    "AttendInfo",
    "Cache",
    "Certificate",
    "CompileError",
    "DeviceError",
    "Footprint",
    "Kernel",
    "ModelIdentity",
    "ModelProfile",
    "OutOfMemoryError",
    "PagedCache",
    "Plan",
    "Profile",
    "UnavailableError",
    "break_even",
    "certify",
    "footprint",
    "info",
    "merge",
    "traffic",
]
