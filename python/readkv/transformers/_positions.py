"""The positions that a model supports, and those at which calibration places its text."""

from typing import Any

import numpy as np
import torch

from .._model_profile.model_profile import PositionRange

# Long runs of consecutive positions keep the text natural, and many runs cover RoPE's angles
# evenly. The counts are for all sequences together.
_RUN_TOKENS = 16
_MIN_RUN_COUNT, _MAX_RUN_COUNT = 32, 128


def _get_rope_parameters(config: Any) -> list[dict[str, Any]]:
    """One dictionary, or one for each layer type."""
    parameters = getattr(config, "rope_parameters", None) or {}
    by_layer_type = [value for _, value in sorted(parameters.items()) if isinstance(value, dict)]
    return by_layer_type or ([parameters] if "rope_theta" in parameters else [])


def compute_position_limits(config: Any) -> list[int]:
    """The longest sequence for each set of RoPE frequencies, in descending order. May be empty.

    A scaling factor extends the range even if max_position_embeddings was not raised with it.
    Dynamic and LongRoPE scaling use other frequencies while a sequence is short.
    """
    configured = getattr(config, "max_position_embeddings", None)
    if configured is None:
        return []
    longest, shorter = configured, set()
    all_parameters = _get_rope_parameters(config)
    for rope in all_parameters:
        original = rope.get("original_max_position_embeddings")
        # Parameters by layer type ship with checkpoints, whose configured length is scaled.
        if rope.get("rope_type", "default") != "default" and (original or len(all_parameters) == 1):
            longest = max(longest, int((original or configured) * (rope.get("factor") or 1)))
        if rope.get("rope_type") == "longrope":
            shorter.add(rope["original_max_position_embeddings"])
        elif rope.get("rope_type") == "dynamic":
            shorter.add(configured)
    return sorted({longest, *shorter}, reverse=True)


def describe_rope(config: Any) -> str:
    """The parameters that decide RoPE's angles. Empty for a model without RoPE."""
    return ", ".join(
        f"{rope.get('rope_type', 'default')}"
        f"(theta={rope['rope_theta']:g}, factor={rope.get('factor') or 1:g})"
        for rope in _get_rope_parameters(config)
    )


def compute_position_range(config: Any) -> PositionRange | None:
    """What calibration at spread positions covers, or None if keys do not rotate."""
    limits, rope = compute_position_limits(config), describe_rope(config)
    return PositionRange(limits[0], rope) if limits and rope else None


def spread_positions(limit: int, sequence_count: int, token_count: int) -> torch.Tensor:
    """[sequences, tokens] positions that together cover those below `limit`.

    RoPE rotates keys with their position, so statistics of the first positions fail at later ones.
    Sequences jump ahead between runs of consecutive positions. The first token stays at 0, since
    it is the model's attention sink.
    """
    run_count = -(
        -min(max(sequence_count * token_count // _RUN_TOKENS, _MIN_RUN_COUNT), _MAX_RUN_COUNT)
        // sequence_count
    )
    # One jump in each equal part of the range, at a random offset to avoid aliasing with RoPE.
    parts = np.arange(run_count * sequence_count).reshape(run_count, sequence_count).T
    fractions = (parts + np.random.default_rng(0).random(parts.shape)) / parts.size
    jumps = (fractions * max(limit - token_count, 0)).astype(np.int64)
    positions = np.arange(token_count) + jumps[:, np.arange(token_count) * run_count // token_count]
    positions[:, 0] = 0
    return torch.from_numpy(positions % limit)
