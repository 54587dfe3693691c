"""Rejects the vLLM features that ReadKV does not support. The CPU platform checks none itself."""

from vllm import envs
from vllm.config import VllmConfig
from vllm.utils.torch_utils import kv_cache_dtype_str_to_dtype, resolve_kv_cache_dtype_string

from .. import _core
from ._names import NAME, SECTION

_DRAFTERS = ("ngram", "ngram_gpu", "suffix", "draft_model", "eagle", "eagle3", "mtp")
#: These copy whole blocks. The first never leaves the engine, and the second checks the remote
#: engine.
_CONNECTORS = ("OffloadingConnector", "NixlConnector")


def check_supported(config: VllmConfig) -> None:
    model, parallel, attention = (
        config.model_config,
        config.parallel_config,
        config.attention_config,
    )
    if attention.backend_per_kind:
        reject_features({"backend_per_kind": True})
    if attention.backend is None or attention.backend.name != NAME:
        raise ValueError(
            f'additional_config has "{SECTION}", which needs --attention-backend {NAME}'
        )
    device, cache_dtype = config.device_config.device_type, config.cache_config.cache_dtype
    speculation = config.speculative_config
    drafter = speculation and speculation.method
    draft_model = speculation and speculation.draft_model_config
    reject_features(
        {
            f"the device {device}": device not in ("cpu", "cuda"),
            f"--kv-cache-dtype {cache_dtype} (set stored_bits)": not _is_default_cache_dtype(
                config
            ),
            f"speculative decoding by {drafter} (use {', '.join(_DRAFTERS)})": (
                drafter not in (None, *_DRAFTERS)
            ),
            "Gemma 4's MTP drafter, which reads the model's own cache": bool(
                draft_model and draft_model.hf_config.model_type == "gemma4_mtp"
            ),
            f"a --max-model-len above {_core.MAX_TOKENS}": model.max_model_len > _core.MAX_TOKENS,
            "latent attention (MLA)": model.use_mla,
            "encoder-decoder models": model.is_encoder_decoder,
            "bidirectional attention": model.is_mm_prefix_lm or attention.use_non_causal,
            "reference sliding windows": model.rswa_window is not None,
            "decode context parallelism": parallel.decode_context_parallel_size > 1,
            "prefill context parallelism": parallel.prefill_context_parallel_size > 1,
            "overlapped micro-batches": parallel.use_ubatching,
            "VLLM_BATCH_INVARIANT": envs.VLLM_BATCH_INVARIANT,
        }
        | _find_unsupported_transfers(config)
    )


def _is_default_cache_dtype(config: VllmConfig) -> bool:
    """Whether the cache's dtype is the model's, or the one that its checkpoint declares."""
    model, name = config.model_config, config.cache_config.cache_dtype
    has_scheme = getattr(config.quant_config, "kv_cache_scheme", None) is not None
    declared = "fp8" if has_scheme else None, resolve_kv_cache_dtype_string("auto", model)
    return name in declared or kv_cache_dtype_str_to_dtype(name, model) == model.dtype


def _find_unsupported_transfers(config: VllmConfig) -> dict[str, bool]:
    """Other connectors slice pages by token, or share them without a check of the profile."""
    transfer = config.kv_transfer_config
    if transfer is None:
        return {}
    connectors = [(transfer.kv_connector, transfer.kv_connector_extra_config)]
    if transfer.kv_connector == "MultiConnector":
        children = transfer.kv_connector_extra_config.get("connectors", [])
        connectors = [(x["kv_connector"], x.get("kv_connector_extra_config", {})) for x in children]
    features = {"enable_permute_local_kv": transfer.enable_permute_local_kv}
    for name, options in connectors:
        uses = {
            f"the KV connector {name} (use {' or '.join(_CONNECTORS)})": name not in _CONNECTORS,
            "TieringOffloadingSpec": options.get("spec_name") == "TieringOffloadingSpec",
            "canonical_layout": options.get("canonical_layout"),
            "enforce_handshake_compat=false": not options.get("enforce_handshake_compat", True),
        }
        features |= {feature: True for feature, is_used in uses.items() if is_used}
    return features


def reject_features(features: dict[str, bool]) -> None:
    """Raises a ValueError that names each feature in use, if there is one."""
    if used := [feature for feature, in_use in features.items() if in_use]:
        raise ValueError(f"ReadKV does not support {'; '.join(used)}")
