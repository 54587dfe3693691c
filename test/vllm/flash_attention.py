"""A float64 implementation of the documented contract of vLLM's flash_attn_varlen_func."""

import torch
from vllm.v1.attention.backends import fa_utils

from readkv.vllm import _compressed_attention
from readkv.vllm._gpu_prompts import GPUPromptAttention


def attend_exactly(q, k, v, scale, causal=True, window=None, softcap=None):
    """Takes [tokens, heads, dim], with the last query at the last key. Returns output and lse."""
    k, v = (x.double().repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    logits = torch.einsum("qhd,khd->hqk", q.double(), k) * scale
    if softcap:
        logits = softcap * (logits / softcap).tanh()
    distances = torch.arange(len(k) - len(q), len(k))[:, None] - torch.arange(len(k))
    if causal:
        logits[:, (distances < 0) | (distances >= (window or len(k)))] = -torch.inf
    return torch.einsum("hqk,khd->qhd", logits.softmax(-1), v), logits.logsumexp(-1)


def flash_attn_varlen_func(
    *,
    q,
    k,
    v,
    out,
    cu_seqlens_q,
    max_seqlen_q,
    max_seqlen_k,
    causal,
    softmax_scale,
    window_size,
    softcap,
    return_softmax_lse,
    fa_version,
    cu_seqlens_k=None,
    seqused_k=None,
    block_table=None,
):
    assert (cu_seqlens_k is None) == (seqused_k is not None) == (block_table is not None)
    assert cu_seqlens_q.dtype == torch.int32
    assert cu_seqlens_q[-1] == len(q)
    assert cu_seqlens_q.diff().max() <= max_seqlen_q
    assert window_size is None or (causal and window_size[1] == 0)
    assert v.isfinite().all()
    lse = torch.full((q.shape[1], len(q)), torch.inf)
    for sequence in range(len(cu_seqlens_q) - 1):
        tokens = slice(*cu_seqlens_q[sequence : sequence + 2])
        if block_table is None:
            keys, values = (x[slice(*cu_seqlens_k[sequence : sequence + 2])] for x in (k, v))
        else:
            keys, values = (
                x[block_table[sequence]].flatten(0, 1)[: seqused_k[sequence]] for x in (k, v)
            )
        assert len(keys) <= max_seqlen_k
        out[tokens] = 0
        if len(keys):
            window = window_size and window_size[0] + 1
            arguments = q[tokens], keys, values, softmax_scale, causal, window, softcap
            out[tokens], lse[:, tokens] = attend_exactly(*arguments)
    return out, lse


class AnyDtypePromptAttention(GPUPromptAttention):
    def __init__(self, shape):
        super().__init__(shape)
        self.is_supported = True


def install(monkeypatch):
    """Makes ReadKV's layers take the GPU's route for prompts."""
    monkeypatch.setattr(fa_utils, "flash_attn_varlen_func", flash_attn_varlen_func, raising=False)
    monkeypatch.setattr(fa_utils, "get_flash_attn_version", lambda head_size: 2)
    monkeypatch.setattr(_compressed_attention, "_PromptAttention", AnyDtypePromptAttention)
