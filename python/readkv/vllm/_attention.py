"""vLLM's attention interface. It selects compressed or stock attention for each layer."""

from typing import Any

import torch
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.attention import Attention
from vllm.v1.attention.backend import AttentionImpl, AttentionType

from ._compatibility import reject_features
from ._compressed_attention import CompressedAttention
from ._configure import configure_engine, is_loading_drafter
from ._connectors import add_page_identity_to_backend
from ._metadata import Step
from ._prompt_batches import LayerShape
from ._rank import Rank
from ._stock_layers import use_stock_backend


class ReadKVAttention(AttentionImpl[Step]):
    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int,
        alibi_slopes: list[float] | None,
        sliding_window: int | None,
        kv_cache_dtype: str,
        logits_soft_cap: float | None,
        attn_type: str,
        kv_sharing_target_layer_name: str | None,
        **options: Any,
    ) -> None:
        self._config = get_current_vllm_config()
        self._is_draft = is_loading_drafter()
        reject_features(
            {
                f"{attn_type} attention": attn_type != AttentionType.DECODER,
                "ALiBi under vLLM": alibi_slopes is not None,
            }
            | {f"the option {name} of attention": name != "sinks" for name in options}
        )
        configure_engine(self._config)
        self.num_heads, self.num_kv_heads, self.head_size = num_heads, num_kv_heads, head_size
        self.scale, self.kv_cache_dtype = float(scale), "auto"
        self.kv_sharing_target_layer_name = kv_sharing_target_layer_name
        self._window, self._softcap = sliding_window, logits_soft_cap or None
        self._options, sinks = options, options.get("sinks")
        self._sinks = None if sinks is None else torch.empty_like(sinks, dtype=torch.float32)
        self._stock_arguments = (
            *(num_heads, head_size, scale, num_kv_heads, alibi_slopes, sliding_window),
            *("auto", logits_soft_cap, attn_type, kv_sharing_target_layer_name),
        )
        self._is_prepared = False

    def process_weights_after_loading(self, act_dtype: torch.dtype) -> None:
        """vLLM calls this again after a reload, when graphs hold the addresses of the arrays."""
        if not self._is_prepared:
            self._prepare_layer()
            self._is_prepared = True
        if self._sinks is not None:
            self._sinks.copy_(self._options["sinks"].detach())

    def _prepare_layer(self) -> None:
        """Compiles and allocates all that steps need, before vLLM measures the free memory."""
        config = self._config
        layers = config.compilation_config.static_forward_context.values()
        layer = next(layer for layer in layers if getattr(layer, "impl", None) is self)
        layer.kv_cache_dtype, layer.kv_cache_torch_dtype = "auto", layer.dtype
        rank = Rank.latest if self._is_draft else Rank.get_or_create(config)
        storage = rank.add_layer(layer, self._is_draft)
        if storage is None:
            use_stock_backend(layer, config, self._stock_arguments, self._options)
        else:
            has_keys = self.kv_sharing_target_layer_name is None
            options = self.scale, self._window, self._softcap, has_keys
            shape = LayerShape(self.num_heads, storage.geometry, layer.dtype, *options)
            self._compressed = CompressedAttention(storage, shape, self._sinks)
        add_page_identity_to_backend(layer, config)

    def forward(
        self,
        layer: Attention,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        attn_metadata: Step | None,
        output: torch.Tensor,
        output_scale: torch.Tensor | None = None,
        output_block_scale: torch.Tensor | None = None,
    ) -> torch.Tensor:
        if attn_metadata is None or not kv_cache.numel():  # A warm-up.
            self._compressed.allocate_temporaries(query)
            return output.zero_()
        self._compressed.run_step(attn_metadata, query, key, value, kv_cache, output)
        return output
