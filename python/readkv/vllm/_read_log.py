"""Logs the mean bits that decoding reads, from one sampled step in each interval."""

import time

import torch
from vllm import envs
from vllm.logger import init_logger
from vllm.platforms import current_platform

_log = init_logger("vllm.readkv")


class ReadLog:
    def __init__(self, max_tokens: int) -> None:
        self._max_tokens = max_tokens
        self._buffers: dict[str, torch.Tensor] = {}
        self._next_sample_time = time.monotonic() + envs.VLLM_LOG_STATS_INTERVAL
        #: The sequence length of each decoded token, in the sampled step.
        self._sampled_lengths: torch.Tensor | None = None

    def add_layer(self, name: str, kv_heads: int) -> torch.Tensor:
        """Returns the layer's `bits_read` array, whose address graphs may keep."""
        shape, device = (self._max_tokens, kv_heads, 2), current_platform.device_type
        self._buffers[name] = torch.zeros(shape, dtype=torch.float32, device=device)
        return self._buffers[name]

    def is_reported_by(self, layer_names: list[str]) -> bool:
        """Each group of layers builds every step, and exactly one of them must report it."""
        return next(iter(self._buffers), None) in layer_names

    def observe_step(self, query_starts: list[int], lengths: torch.Tensor) -> None:
        """Samples the decodes of a step that has not run yet, and logs the previous one."""
        if self._sampled_lengths is not None:
            self._log_mean_bits(self._sampled_lengths)
            self._sampled_lengths = None
        elif query_starts[-1] and time.monotonic() >= self._next_sample_time:
            self._next_sample_time = time.monotonic() + envs.VLLM_LOG_STATS_INTERVAL
            counts = torch.tensor(query_starts).diff()
            self._sampled_lengths = lengths[: len(counts)].cpu().repeat_interleave(counts)

    def _log_mean_bits(self, lengths: torch.Tensor) -> None:
        layers = [buffer[: len(lengths)].mean(1) for buffer in self._buffers.values()]
        bits = torch.stack(layers).mean(0).cpu()
        key_bits, value_bits = (lengths.float() @ bits / lengths.sum()).tolist()
        _log.info(
            "ReadKV mean bits read: %.2f (keys %.2f, values %.2f), at a mean length of %d tokens",
            *((key_bits + value_bits) / 2, key_bits, value_bits, lengths.float().mean().item()),
        )
