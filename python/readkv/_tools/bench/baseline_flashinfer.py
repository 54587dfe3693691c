"""FlashInfer's decode kernels over paged bfloat16 and FP8 caches: XQA, and the batch wrapper."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import flashinfer
import numpy as np
import torch
from numpy.typing import NDArray

from .baseline import try_gpu_baseline
from .baseline_torch import to_host
from .cases import Case
from .inputs import Inputs, schedule_calls
from .timing import Call, Entry, Machine

#: Takes [batch * q_tokens, q_heads, dim] queries and a cache's key and value pages.
Kernel = Callable[[Any, tuple[Any, Any]], Any]
#: Takes the case, the device and the cache's dtype.
KernelFactory = Callable[[Case, str, Any], Kernel]

_TYPES = {"bf16": torch.bfloat16, "FP8": torch.float8_e4m3fn}
_PAGE_TOKENS = 64
_WORKSPACE_BYTES = 128 << 20
_SEMAPHORE_BYTES = 8 << 20
_XQA_SPLIT_FACTORS = (1, 2, 4)
_MASK_WORD_BITS = 32


def _split_into_pages(sequences: Any) -> Any:
    """[batch, heads, tokens, dim] as [pages, heads, page tokens, dim]."""
    padded = torch.nn.functional.pad(sequences, (0, 0, 0, -sequences.shape[2] % _PAGE_TOKENS))
    return padded.unflatten(2, (-1, _PAGE_TOKENS)).transpose(1, 2).flatten(0, 1).contiguous()


def _create_wrapper_kernel(case: Case, device: str, dtype: Any, tensor_cores: bool) -> Kernel:
    full_pages, last = divmod(case.tokens - 1, _PAGE_TOKENS)
    indices = partial(torch.arange, dtype=torch.int32, device=device)
    workspace = torch.zeros(_WORKSPACE_BYTES, dtype=torch.uint8, device=device)
    wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(
        workspace, kv_layout="HND", use_tensor_cores=tensor_cores
    )
    wrapper.plan(
        indices(case.batch + 1) * (full_pages + 1),
        indices(case.batch * (full_pages + 1)),
        torch.full((case.batch,), last + 1, dtype=torch.int32, device=device),
        case.q_heads,
        case.kv_heads,
        case.head_dim,
        _PAGE_TOKENS,
        q_data_type=torch.bfloat16,
        kv_data_type=dtype,
        q_len_per_req=case.query_tokens,
    )
    kernel: Kernel = wrapper.run
    return kernel


def _pack_causal_mask(case: Case) -> NDArray[np.uint16]:
    """XQA's mask: bit j of row i is set if query token i sees query token j."""
    columns = case.query_tokens + -case.query_tokens % _MASK_WORD_BITS
    packed = np.packbits(np.tri(case.query_tokens, columns, dtype=bool), 1, bitorder="little")
    return np.tile(packed.view(np.uint16), (case.batch, 1, 1))


def _create_xqa_kernel(case: Case, device: str, dtype: Any, split_factor: int) -> Kernel:
    """The call that `xqa_batch_decode_with_kv_cache` makes, with `split_factor` times the splits.

    That function has no such option. The kernel derives its split count from `sm_count`.
    """
    page_count = case.batch * math.ceil(case.tokens / _PAGE_TOKENS)
    speculative = case.query_tokens > 1
    token_axis = (case.query_tokens,) if speculative else ()
    shape = (case.batch, 1, *token_axis, case.q_heads, case.head_dim)  # The beam width is 1.
    output = torch.empty(shape, dtype=torch.bfloat16, device=device)
    launch = partial(
        flashinfer.xqa,
        page_table=torch.arange(page_count, dtype=torch.int32, device=device).view(case.batch, -1),
        seq_lens=torch.full((case.batch, 1), case.tokens, dtype=torch.int32, device=device),
        output=output,
        workspace_buffer=torch.zeros(_WORKSPACE_BYTES, dtype=torch.uint8, device=device),
        semaphores=torch.zeros(_SEMAPHORE_BYTES, dtype=torch.uint8, device=device),
        num_kv_heads=case.kv_heads,
        page_size=_PAGE_TOKENS,
        kv_layout="HND",
        sm_count=split_factor * torch.cuda.get_device_properties(device).multi_processor_count,
        q_seq_len=case.query_tokens,
        mask=torch.from_numpy(_pack_causal_mask(case)).to(device) if speculative else None,
    )

    def attend(q: Any, cache: tuple[Any, Any]) -> Any:
        launch(q.view(shape), *cache)
        return output

    return attend


def _generate_entries(
    family: str, forms: Mapping[str, KernelFactory], inputs: Inputs, machine: Machine
) -> Iterator[Entry]:
    case = inputs.case
    shape = (case.batch, case.query_tokens, case.q_heads, case.head_dim)
    token_major = np.ascontiguousarray(inputs.queries.swapaxes(2, 3))
    queries = list(machine.convert_queries(token_major).flatten(1, 2))

    def create_calls(factory: KernelFactory, caches: Sequence[tuple[Any, Any]]) -> list[Call]:
        kernel = factory(case, machine.device, caches[0][0].dtype)
        return [partial(kernel, q, cache) for cache, q in schedule_calls(caches, queries)]

    def download(output: Any) -> Any:
        return to_host(output).reshape(shape).swapaxes(1, 2)

    pages = [
        _split_into_pages(machine.broadcast_tokens(x, case.batch))
        for x in (inputs.keys, inputs.values)
    ]
    for label, dtype in _TYPES.items():
        name, bits = f"{family} {label}", 8 * dtype.itemsize
        k, v = (side.to(dtype) for side in pages)
        caches = [
            (k.clone(), v.clone())
            for _ in range(machine.count_copies(case.count_cache_bytes(bits)))
        ]
        for form, factory in forms.items():
            create = partial(create_calls, factory, caches)
            yield try_gpu_baseline(name, form, inputs, machine, bits, create, download)


def generate_wrapper_entries(inputs: Inputs, machine: Machine) -> Iterator[Entry]:
    forms = {
        "tensor cores": partial(_create_wrapper_kernel, tensor_cores=True),
        "CUDA cores": partial(_create_wrapper_kernel, tensor_cores=False),
    }
    return _generate_entries("FlashInfer", forms, inputs, machine)


def generate_xqa_entries(inputs: Inputs, machine: Machine) -> Iterator[Entry]:
    forms = {
        f"{factor}x splits": partial(_create_xqa_kernel, split_factor=factor)
        for factor in _XQA_SPLIT_FACTORS
    }
    return _generate_entries("FlashInfer XQA", forms, inputs, machine)


def compile_xqa_modules(cases: Iterable[Case], job_count: int) -> None:
    """Fills FlashInfer's JIT cache in parallel. A first call would compile one module at a time."""
    from flashinfer.jit.xqa import gen_xqa_module

    shapes = dict.fromkeys((case.head_dim, case.group, case.query_tokens) for case in cases)
    modules = [
        gen_xqa_module(
            input_dtype=torch.bfloat16,
            kv_cache_dtype=dtype,
            page_size=_PAGE_TOKENS,
            head_dim=head_dim,
            head_group_ratio=group,
            use_sliding_window=False,
            output_dtype=torch.bfloat16,
            q_seq_len=query_tokens,
        )
        for head_dim, group, query_tokens in shapes
        for dtype in _TYPES.values()
    ]
    with ThreadPoolExecutor(job_count) as executor:
        list(executor.map(lambda module: module.build(need_lock=True), modules))
