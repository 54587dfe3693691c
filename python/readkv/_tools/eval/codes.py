"""Other methods' fixed codes. Each quantizes and dequantizes a float32 tensor's last axis."""

import functools

import torch

from ..._profile.calibration import compute_rotations

GROUP = 32
#: Scales, zero points and norms are float16.
PARAMETER_BITS = 16
_LLOYD_ROUNDS = 500


def _round_to_half(parameters: torch.Tensor) -> torch.Tensor:
    return parameters.half().float()


def _divide_safely(x: torch.Tensor, divisor: torch.Tensor) -> torch.Tensor:
    """A group that has no scale is all zeros."""
    return x / divisor.where(divisor != 0, 1)


def reshape_to_groups(x: torch.Tensor) -> torch.Tensor:
    if x.shape[-1] % GROUP:
        raise ValueError(f"expected a head size that {GROUP} divides, got {x.shape[-1]}")
    return x.unflatten(-1, (x.shape[-1] // GROUP, GROUP))


def round_to_min_max(x: torch.Tensor, bits: int) -> torch.Tensor:
    """Uniform steps from the minimum element to the maximum."""
    low, high = x.aminmax(dim=-1, keepdim=True)
    zero, step = _round_to_half(low), _round_to_half((high - low) / (2**bits - 1))
    return _divide_safely(x - zero, step).round().clamp(0, 2**bits - 1) * step + zero


def round_to_q4_0(x: torch.Tensor) -> torch.Tensor:
    """Each group's element of the largest size becomes level -8, of the levels -8 to 7."""
    x = reshape_to_groups(x)
    step = x.take_along_dim(x.abs().argmax(-1, keepdim=True), -1) / -8
    return ((_divide_safely(x, step) + 0.5).floor().clamp(max=7) * _round_to_half(step)).flatten(-2)


def round_to_q8_0(x: torch.Tensor) -> torch.Tensor:
    x = reshape_to_groups(x)
    step = x.abs().amax(-1, keepdim=True) / 127
    return (_divide_safely(x, step).round() * _round_to_half(step)).flatten(-2)


def round_to_fp8(x: torch.Tensor) -> torch.Tensor:
    """e4m3 with a scale of 1, as vLLM stores it. PyTorch's conversion alone overflows to NaN."""
    limit = torch.finfo(torch.float8_e4m3fn).max
    return x.clamp(-limit, limit).to(torch.float8_e4m3fn).float()


def round_to_rotated_lloyd_max(x: torch.Tensor, bits: int) -> torch.Tensor:
    """TurboQuant's keys: a norm, and a rotated direction that is renormalized after rounding."""
    dim, norms = x.shape[-1], x.norm(dim=-1, keepdim=True)
    rotation = torch.from_numpy(compute_rotations(1, dim, dim, seed=0)[0][0]).to(x)
    levels = compute_lloyd_max_levels(bits).to(x)
    normal = _divide_safely(x, norms) @ rotation * dim**0.5
    dequantized = levels[torch.bucketize(normal, (levels[1:] + levels[:-1]) / 2)]
    return torch.nn.functional.normalize(dequantized, dim=-1) @ rotation.T * _round_to_half(norms)


@functools.cache
def compute_lloyd_max_levels(bits: int) -> torch.Tensor:
    """The best levels for N(0, 1). Unlike ReadKV's, those of different depths are not nested."""
    normal = torch.distributions.Normal(0.0, 1.0)
    # The best density of many levels is that of N(0, 3), which makes a close start.
    levels = 3**0.5 * normal.icdf((torch.arange(2**bits, dtype=torch.float64) + 0.5) / 2**bits)
    infinity = levels.new_tensor([torch.inf])
    for _ in range(_LLOYD_ROUNDS):
        edges = torch.cat([-infinity, (levels[1:] + levels[:-1]) / 2, infinity])
        levels = -normal.log_prob(edges).exp().diff() / normal.cdf(edges).diff()
    return levels
