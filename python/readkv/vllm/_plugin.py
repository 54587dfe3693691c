"""Registers the backend with vLLM. Every vLLM process runs this, so it imports little."""

from typing import Any

from ._cpu_redirect import redirect_cpu_backends
from ._names import NAME


def register() -> Any:
    """The plugin's entry point. Returns ReadKV's member of vLLM's AttentionBackendEnum."""
    # A release that accepts no new names must run as before. It rejects READKV as unknown.
    try:
        from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend
    except ImportError:
        return None
    if hasattr(AttentionBackendEnum, "register") and not hasattr(AttentionBackendEnum, NAME):
        # A separate name leaves the single CUSTOM member to other plugins.
        register_backend(NAME, f"{__package__}._backend.ReadKVBackend")
        # A spawned process unpickles its configuration before it loads any plugin.
        AttentionBackendEnum[NAME].__reduce_ex__ = lambda _: (register, ())
        redirect_cpu_backends()
    return getattr(AttentionBackendEnum, NAME, None)
