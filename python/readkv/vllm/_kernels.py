"""The plans and the workspace that a rank's layers of one shape share."""

import functools

import torch
from vllm.config import VllmConfig
from vllm.platforms import current_platform

from .. import _core
from .._model_profile.read_policy import ReadPolicy
from .._options.geometry import KERNELS, Geometry
from .._options.reader import CODES
from .._plan.plan import Plan
from .._support.openmp import open_openmp_device


def get_page_tokens(code: str) -> int:
    """vLLM asks for this before it makes any layer, so it cannot come from a plan."""
    return _core.get_page_tokens(CODES[code], current_platform.device_type)


def compute_table_width(tokens: int, page_tokens: int) -> int:
    return max(-(-tokens // page_tokens), 1)


def get_rank_device() -> object:
    return (
        open_openmp_device() if current_platform.is_cpu() else f"cuda:{torch.cuda.current_device()}"
    )


class Kernels:
    """Compiles and allocates everything at once, before vLLM captures any graph."""

    def __init__(
        self, config: VllmConfig, q_heads: int, geometry: Geometry, policy: ReadPolicy
    ) -> None:
        create_plan = functools.partial(
            Plan,
            q_heads=q_heads,
            kv_heads=geometry.kv_heads,
            head_dim=geometry.key_dim,
            value_dim=geometry.value_dim,
            stored_bits=geometry.stored_bits,
            code=geometry.code,
            dtype=config.model_config.dtype,
            device=get_rank_device(),
        )
        self.plan = create_plan(
            kernels=KERNELS, reader=policy.reader, budget=policy.budget, slots=True
        )
        #: Reads all stored bits for the prompts that dense attention does not take.
        self.full_reader = create_plan(
            kernels=["attend"],
            reader="full",
            query_block=_core.get_max_query_block(q_heads // geometry.kv_heads),
        )
        page_tokens = get_page_tokens(geometry.code)
        if self.plan.page_tokens != page_tokens:
            raise ValueError(f"expected pages of {page_tokens} tokens, got {self.plan.page_tokens}")
        #: Of one token in one KV head, with its scales.
        self.token_bytes = self.plan.page_bytes // (geometry.kv_heads * page_tokens)
        token_count = config.scheduler_config.max_num_batched_tokens
        table_width = compute_table_width(config.model_config.max_model_len, page_tokens)
        size = max(
            plan.workspace_size(1, token_count, table_width)
            for plan in (self.plan, self.full_reader)
        )
        self.workspace = self.plan.view(self.plan.allocate(size))
