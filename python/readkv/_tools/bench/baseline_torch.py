"""PyTorch's scaled_dot_product_attention, and a copy on the GPU."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from .baseline import create_baseline, try_gpu_baseline
from .inputs import Inputs, schedule_calls
from .reference import ValidationResult, compute_exact_attention
from .timing import Call, Candidate, Entry, Machine, allocate_host_memory

NAME = "PyTorch SDPA"
_CPU_TYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}
_GPU_BACKENDS = {"flash": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}


def to_host(tensor: Any) -> Any:
    return tensor.float().cpu().numpy()


def _create_dense_caches(inputs: Inputs, machine: Machine, dtype: Any) -> list[tuple[Any, Any]]:
    size = inputs.case.count_cache_bytes(8 * dtype.itemsize)
    copies = machine.count_copies(size)
    if machine.device == "cpu":
        memory = torch.from_numpy(allocate_host_memory(copies * size))
    else:
        memory = torch.empty(copies * size, dtype=torch.uint8, device=machine.device)
    sides = memory.view(dtype).view(2, copies, inputs.case.batch, *inputs.keys.shape)
    for side, tokens in zip(sides, (inputs.keys, inputs.values), strict=True):
        side.copy_(torch.from_numpy(tokens).to(machine.device))
    return list(zip(*sides, strict=True))


def _reshape_groups_to_rows(inputs: Inputs) -> NDArray[np.float32]:
    """Each group as the query rows of one head, which then reads its keys and values once."""
    case = inputs.case
    row_count = case.group * case.query_tokens
    return inputs.queries.reshape(-1, case.batch, case.kv_heads, row_count, case.head_dim)


def _remove_causal_mask(inputs: Inputs) -> Inputs:
    """SDPA's fastest forms cannot mask several query tokens, so their reference has no mask."""
    if inputs.case.query_tokens == 1:
        return inputs
    exact = compute_exact_attention(inputs.queries, inputs.keys, inputs.values, causal=False)
    return replace(inputs, exact=exact)


def generate_cpu_entries(inputs: Inputs, machine: Machine) -> Iterator[Entry]:
    torch.set_num_threads(machine.threads)
    inputs = _remove_causal_mask(inputs)
    for form, dtype in _CPU_TYPES.items():
        queries = list(torch.tensor(_reshape_groups_to_rows(inputs), dtype=dtype))
        call_sequence = schedule_calls(_create_dense_caches(inputs, machine, dtype), queries)
        calls = [partial(scaled_dot_product_attention, q, k, v) for (k, v), q in call_sequence]
        yield create_baseline(NAME, form, inputs, machine, 8 * dtype.itemsize, calls, to_host)


def _attend_with(backend: Any, q: Any, k: Any, v: Any) -> Any:
    with sdpa_kernel(backend):
        return scaled_dot_product_attention(q, k, v, enable_gqa=q.shape[1] != k.shape[1])


def generate_gpu_entries(inputs: Inputs, machine: Machine) -> Iterator[Entry]:
    inputs = _remove_causal_mask(inputs)
    caches = _create_dense_caches(inputs, machine, torch.bfloat16)

    def create_calls(backend: Any, queries: NDArray[np.float32]) -> list[Call]:
        call_sequence = schedule_calls(caches, list(machine.convert_queries(queries)))
        return [partial(_attend_with, backend, q, k, v) for (k, v), q in call_sequence]

    for layout, queries in (("heads", inputs.queries), ("rows", _reshape_groups_to_rows(inputs))):
        for label, backend in _GPU_BACKENDS.items():
            form, create = f"{label}, {layout}", partial(create_calls, backend, queries)
            yield try_gpu_baseline(f"{NAME} bf16", form, inputs, machine, 16, create, to_host)


def generate_copy_entries(inputs: Inputs, machine: Machine) -> Iterator[Entry]:
    """Reading the keys and writing them over the values moves as much as reading both."""
    caches = _create_dense_caches(inputs, machine, torch.bfloat16)
    calls = [partial(v.copy_, k) for k, v in caches]
    validation = ValidationResult(
        failure=None if torch.equal(calls[0](), caches[0][0]) else "the copy differs"
    )
    yield Candidate(
        "device copy, 16 bits",
        "yardstick",
        machine.create_timer(calls),
        validation,
        bytes_moved=inputs.case.count_cache_bytes(16),
        copies=len(caches),
    )
