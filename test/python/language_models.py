"""Models for the transformers tests. The small ones share one geometry, and so their kernels."""

import functools

import pytest

from contract import DIM, KV_HEADS, Q_HEADS

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from readkv.transformers._model import CACHE_KEYWORD  # noqa: E402

VOCABULARY, WINDOW = 300, 8
SLIDING = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
FAMILIES = {
    "llama": {},
    "qwen2": {},
    "qwen3": {},
    "mistral": {"sliding_window": WINDOW},
    "gemma": {},
    "gemma2": SLIDING | {"attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 16},
    "gemma3_text": SLIDING,
    "gpt_oss": SLIDING | {"num_local_experts": 2, "num_experts_per_tok": 2},
}
_STATE_SPACE = {"mamba_d_state": 8, "mamba_n_heads": 4, "mamba_d_head": 32, "mamba_chunk_size": 16}
_SHARED_KEYS = {
    "num_hidden_layers": 4,
    "num_kv_shared_layers": 2,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "sliding_window": WINDOW,
    "vocab_size_per_layer_input": VOCABULARY,
    "hidden_size_per_layer_input": 8,
}
#: Models in which some layers have a recurrent state, or the keys of another layer.
HYBRID_FAMILIES = {
    "qwen3_next": {
        "num_hidden_layers": 4,
        "layer_types": ["linear_attention", "full_attention"] * 2,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 2,
        "linear_key_head_dim": 16,
        "linear_value_head_dim": 16,
        "mlp_only_layers": [0, 1, 2, 3],
    },
    "bamba": _STATE_SPACE | {"num_hidden_layers": 3, "attn_layer_indices": [1]},
    "falcon_h1": _STATE_SPACE | {"mamba_d_ssm": 128},
    "gemma3n_text": _SHARED_KEYS | {"activation_sparsity_pattern": [0.0] * 4, "laurel_rank": 4},
    "gemma4_text": _SHARED_KEYS | {"global_head_dim": DIM},
}


class DeterministicLinear(torch.nn.Linear):
    """Rounds identically for any batch. A last bit can change a code, and so a whole logit."""

    def forward(self, x):
        bias = None if self.bias is None else self.bias.double()
        return torch.nn.functional.linear(x.double(), self.weight.double(), bias).to(x.dtype)


def rename_cache_keyword(model, args, kwargs):
    """Lets tests pass `cache=` to older versions of transformers."""
    return args, {CACHE_KEYWORD if name == "cache" else name: x for name, x in kwargs.items()}


def create_model(family="llama", attention="readkv", seed=0, **settings):
    config = transformers.AutoConfig.for_model(
        family,
        **{
            "vocab_size": VOCABULARY,
            "hidden_size": 64,
            "intermediate_size": 64,
            "num_hidden_layers": 2,
            "num_attention_heads": Q_HEADS,
            "num_key_value_heads": KV_HEADS,
            "head_dim": DIM,
            "initializer_range": 0.12,  # Large enough for attention to be far from uniform.
            "pad_token_id": 0,
            "bos_token_id": None,
            "eos_token_id": None,
            **(FAMILIES | HYBRID_FAMILIES).get(family, {}),
            **settings,
        },
    )
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    for module in model.modules():
        if type(module) is torch.nn.Linear:
            module.__class__ = DeterministicLinear
    for name, parameter in model.named_parameters():
        if name.endswith("sinks"):
            parameter.data.normal_(2, 1)
    if CACHE_KEYWORD != "cache":
        model.register_forward_pre_hook(rename_cache_keyword, with_kwargs=True)
    return model.eval().requires_grad_(False)


@functools.cache
def get_model_pair(family="llama"):
    """A small model with ReadKV's attention, and the same with transformers' eager attention."""
    return create_model(family), create_model(family, "eager")


def generate_prompt(tokens, batch=1, seed=0):
    rng = torch.Generator().manual_seed(seed)
    return torch.randint(1, VOCABULARY, (batch, tokens), generator=rng)


def run_model(model, ids, cache, **inputs):
    """The logits of one call, in any supported version of transformers."""
    return model(ids, **{CACHE_KEYWORD: cache}, **inputs).logits


def run_chunks(model, cache, ids, chunks, mask=None):
    """Feeds `ids` in chunks of the given sizes, with positions that skip the pads."""
    mask = torch.ones_like(ids) if mask is None else mask
    positions, parts, stop = (mask.cumsum(1) - 1).clamp(min=0), [], 0
    for size in chunks:
        new, stop = slice(stop, stop + size), stop + size
        inputs = {"attention_mask": mask[:, :stop].clone(), "position_ids": positions[:, new]}
        parts.append(run_model(model, ids[:, new], cache, **inputs))
    return torch.cat(parts, dim=1)


def generate(model, cache, ids, tokens=12, **options):
    options = {"do_sample": False, "attention_mask": torch.ones_like(ids)} | options
    return model.generate(ids, max_new_tokens=tokens, **{CACHE_KEYWORD: cache}, **options)


def compute_relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


def compute_kl(actual, expected):
    """The mean KL divergence of the given logits from the expected ones."""
    actual, expected = actual.log_softmax(-1), expected.log_softmax(-1)
    return float((expected.exp() * (expected - actual)).sum(-1).mean())
