"""Identifies a model's weights from samples, whichever floating-point type they were loaded in."""

import hashlib
import math

import torch
from transformers import PreTrainedModel

from . import _model

# Of each parameter. Biases and norms are mostly shorter, and so count in full.
_SAMPLE_SCALARS = 8192
# Above the norm of what float16 rounds to zero.
_MIN_NORM = 1e-4


def sample_parameter(parameter: torch.Tensor) -> torch.Tensor:
    # An odd stride visits every column.
    return parameter.detach().flatten()[:: parameter.numel() // _SAMPLE_SCALARS | 1].cpu()


def hash_signs(sample: torch.Tensor) -> str:
    """Rounding keeps every sign, and training flips some. Packed integers count in full."""
    bits = sample.float().signbit() if sample.is_floating_point() else sample
    return hashlib.sha256(bits.numpy().tobytes()).hexdigest()[:16]


def compute_log_norm(sample: torch.Tensor) -> float:
    """Detects a change of scale, which keeps the signs."""
    return math.log(float(sample.double().norm()) + _MIN_NORM)


def hash_attention_weights(model: PreTrainedModel) -> dict[str, str]:
    """By name and shape, for the first and last attention layers. Fine-tuning changes some."""
    modules, indices = _model.find_layer_modules(model), _model.get_layer_windows(model)
    return {
        f"{index}.{name}:{list(parameter.shape)}": hash_signs(sample_parameter(parameter))
        for index in sorted({min(indices), max(indices)} & modules.keys())
        for name, parameter in modules[index].named_parameters()
        if not parameter.is_meta
    }
