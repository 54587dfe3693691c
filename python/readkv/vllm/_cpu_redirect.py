"""Makes vLLM's CPU platform, which ignores --attention-backend, select ReadKV.

Each backend that the platform may select is registered as the attribute of this module with the
same name. That attribute is the original class, unless the configuration requests ReadKV. Every
vLLM process imports this module, so its imports are deferred.
"""

from typing import Any

from ._names import NAME, SECTION

_CPU_BACKENDS = {"CPU_ATTN", "CPU_MLA", "AMX_MLA"}
_original_paths: dict[str, str] = {}


def redirect_cpu_backends() -> None:
    from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend

    for name in _CPU_BACKENDS & AttentionBackendEnum.__members__.keys():
        _original_paths[name] = AttentionBackendEnum[name].get_path()
        register_backend(AttentionBackendEnum[name], f"{__name__}.{name}")


def __getattr__(name: str) -> Any:
    if name not in _original_paths:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from vllm.config import get_current_vllm_config_or_none
    from vllm.utils.import_utils import resolve_obj_by_qualname

    config = get_current_vllm_config_or_none()
    if config is None or not _requests_readkv(config):
        return resolve_obj_by_qualname(_original_paths[name])
    from ._backend import ReadKVBackend
    from ._compatibility import check_supported
    from ._configure import is_loading_drafter

    if not is_loading_drafter():
        check_supported(config)
    elif not _is_readkv(config.attention_config.backend):
        return resolve_obj_by_qualname(_original_paths[name])
    return ReadKVBackend


def _is_readkv(backend: object) -> bool:
    return getattr(backend, "name", None) == NAME


def _requests_readkv(config: Any) -> bool:
    attention, additional = config.attention_config, config.additional_config
    backends = (attention.backend, *getattr(attention, "backend_per_kind", {}).values())
    has_section = isinstance(additional, dict) and SECTION in additional
    return has_section or any(map(_is_readkv, backends))
