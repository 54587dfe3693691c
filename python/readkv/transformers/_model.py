"""What ReadKV needs to know about a model, in each supported version of transformers."""

import inspect
from typing import Any

import torch
from transformers import Cache, GenerationMixin, PreTrainedModel
from transformers.cache_utils import get_layer_types_and_kwargs

from .._model_profile.model_profile import ModelIdentity

#: The keyword by which models take a cache. transformers has renamed it.
CACHE_KEYWORD = (
    "cache"
    if "cache" in inspect.signature(GenerationMixin.prepare_inputs_for_generation).parameters
    else "past_key_values"
)

_GLOBAL_TYPES = ("full_attention", "hybrid")
_SLIDING_TYPES = ("sliding_attention", "hybrid_sliding")
_KEYLESS_TYPES = ("linear_attention", "conv", "moe", "mlp", "dummy")


def unwrap_model(model: Any) -> PreTrainedModel:
    """The model inside torch.compile's or an adapter's wrapper, or the model itself."""
    for module in model.modules() if hasattr(model, "modules") else ():
        if isinstance(module, PreTrainedModel):
            return module
    raise TypeError(f"model: expected a transformers model, got {type(model).__name__}")


def get_decoder_config(model: PreTrainedModel) -> Any:
    return model.config.get_text_config(decoder=True)


def get_layer_windows(model: PreTrainedModel) -> dict[int, int | None]:
    """The window of each layer that stores keys, by index. Rejects unsupported models."""
    config, name = get_decoder_config(model), type(model).__name__
    if model.config.is_encoder_decoder or getattr(config, "add_cross_attention", False):
        raise ValueError(f"ReadKV does not support cross-attention, which {name} has")
    if not model._can_set_attn_implementation():
        raise ValueError(f"ReadKV does not support {name}, whose attention cannot be replaced")
    types, settings = get_layer_types_and_kwargs(config)
    if isinstance(settings, dict):  # Before transformers 5.19, all layers share one dict.
        settings = [settings] * len(types)
    windows: dict[int, int | None] = {}
    for index, layer_type in enumerate(types):
        if layer_type in _GLOBAL_TYPES:
            windows[index] = None
        elif layer_type in _SLIDING_TYPES:
            windows[index] = settings[index]["sliding_window"]
        elif layer_type not in _KEYLESS_TYPES:
            raise ValueError(
                f"ReadKV does not support {layer_type}, which layer {index} of {name} has"
            )
    if not windows:
        raise ValueError(f"ReadKV does not support {name}, which has no layer that stores keys")
    return windows


def find_layer_modules(model: PreTrainedModel) -> dict[int, torch.nn.Module]:
    """The innermost module of the decoder that has each layer index: usually its attention."""
    modules = model.get_decoder().modules()
    return {m.layer_idx: m for m in modules if isinstance(vars(m).get("layer_idx"), int)}


def get_module_device(module: torch.nn.Module) -> torch.device:
    """Where it computes. accelerate keeps offloaded parameters on the meta device."""
    for child in module.modules():
        if (device := getattr(vars(child).get("_hf_hook"), "execution_device", None)) is not None:
            return torch.device(device)
    return next(module.parameters()).device


def check_layer_exists(model: PreTrainedModel, index: int) -> None:
    """Rejects a model whose layers were removed without an update of its config."""
    indices = find_layer_modules(model)
    if indices and index not in indices:
        raise ValueError(
            f"model: its config has a layer {index}, and no module has that layer_idx: set "
            "num_hidden_layers and layer_idx to match the model's layers"
        )


def shares_keys(config: Any) -> bool:
    """Whether some layers attend to the keys and values of an earlier layer."""
    modes = getattr(config, "kv_sharing_modes", None) or ()
    return "reuse" in modes or bool(getattr(config, "num_kv_shared_layers", 0))


def get_cache_argument(kwargs: dict[str, Any]) -> Any:
    """Versions with the new keyword also take the old one."""
    cache = kwargs.get("cache")
    return kwargs.get("past_key_values") if cache is None else cache


def activate_past_recording(cache: Cache, token_count: int) -> None:
    """Lets a later crop remove up to `token_count` tokens. Older versions take no count."""
    takes_count = len(inspect.signature(Cache.activate_past_recording).parameters) > 1
    options = {"recurrent_states_to_keep": token_count} if takes_count else {}
    cache.activate_past_recording(**options)


def run_model(model: PreTrainedModel, ids: Any, positions: Any, cache: Any) -> Any:
    """The model's first output."""
    device = get_module_device(model.get_input_embeddings())
    inputs = {"position_ids": positions.to(device), "use_cache": True, CACHE_KEYWORD: cache}
    return model(ids.to(device), **inputs)[0]


def get_identity(model: PreTrainedModel) -> ModelIdentity:
    config, embeddings = get_decoder_config(model), model.get_input_embeddings()
    weight = embeddings.weight
    if weight.is_meta:  # Offloaded by accelerate.
        weight = embeddings._hf_hook.weights_map["weight"]
    layer_count = max(config.num_hidden_layers, max(get_layer_windows(model)) + 1)
    name = model.config.name_or_path
    return ModelIdentity.of(name, config.model_type, layer_count, weight.detach())
