"""Writes small GGUF models with random weights and a byte vocabulary."""

from dataclasses import dataclass, field
from pathlib import Path

import gguf
import numpy as np

HIDDEN_SIZE, HEAD_COUNT, KV_HEAD_COUNT, HEAD_SIZE = 256, 4, 2, 64
KV_SIZE = KV_HEAD_COUNT * HEAD_SIZE
TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]

VECTOR, MATRIX = (HIDDEN_SIZE,), (HIDDEN_SIZE, HIDDEN_SIZE)
Shapes = dict[str, tuple[int, ...]]

ATTENTION: Shapes = {
    "attn_q.weight": MATRIX,
    "attn_k.weight": (KV_SIZE, HIDDEN_SIZE),
    "attn_v.weight": (KV_SIZE, HIDDEN_SIZE),
    "attn_output.weight": MATRIX,
}
QKV_BIASES: Shapes = {"attn_q.bias": VECTOR, "attn_k.bias": (KV_SIZE,), "attn_v.bias": (KV_SIZE,)}
QK_NORMS: Shapes = {"attn_q_norm.weight": (HEAD_SIZE,), "attn_k_norm.weight": (HEAD_SIZE,)}
POST_NORMS: Shapes = {"post_attention_norm.weight": VECTOR, "post_ffw_norm.weight": VECTOR}
FEED_FORWARD: Shapes = {
    "ffn_norm.weight": VECTOR,
    **{f"ffn_{name}.weight": MATRIX for name in ("gate", "up", "down")},
}
EXPERTS: Shapes = {
    "ffn_gate_inp.weight": (2, HIDDEN_SIZE),
    **{f"ffn_{name}_exps.weight": (2, *MATRIX) for name in ("gate", "up", "down")},
}
CONVOLUTION: Shapes = {
    "shortconv.conv.weight": (HIDDEN_SIZE, 3),
    "shortconv.in_proj.weight": (3 * HIDDEN_SIZE, HIDDEN_SIZE),
    "shortconv.out_proj.weight": MATRIX,
}
GPT_OSS_EXTRAS: Shapes = {
    "attn_sinks.weight": (HEAD_COUNT,),
    "attn_output.bias": VECTOR,
    "post_attention_norm.weight": VECTOR,
    "ffn_gate_inp.bias": (2,),
    **{f"ffn_{name}_exps.bias": (2, *VECTOR) for name in ("gate", "up", "down")},
}
GROK_NORMS: Shapes = {
    f"{name}_norm.weight": VECTOR for name in ("attn_output", "ffn", "layer_output")
}
EXPERT_METADATA = {
    "expert_count": 2,
    "expert_used_count": 2,
    "expert_feed_forward_length": HIDDEN_SIZE,
}
# Not a multiple of the page size. Layer 0 has the window, and layer 1 is global.
WINDOW = {"attention.sliding_window": 40, "attention.sliding_window_pattern": 2}


@dataclass
class Architecture:
    layers: list[Shapes]
    metadata: dict[str, int | float | list[int]] = field(default_factory=dict)
    global_tensors: Shapes = field(
        default_factory=lambda: {
            "output_norm.weight": VECTOR,
            "output.weight": (len(TOKENS), HIDDEN_SIZE),
        }
    )
    qk_norm_weight: float = 1.4


ARCHITECTURES = {
    "gemma2": Architecture(
        [ATTENTION | FEED_FORWARD | POST_NORMS] * 2,
        WINDOW | {"attn_logit_softcapping": 2.0},
        {"output_norm.weight": VECTOR},
    ),
    "gemma3": Architecture(
        [ATTENTION | QK_NORMS | FEED_FORWARD | POST_NORMS] * 2,
        WINDOW | {"rope.freq_base": 1e6},
    ),
    # The last two layers attend to the caches of the first two.
    "gemma4": Architecture(
        [ATTENTION | QK_NORMS | FEED_FORWARD | POST_NORMS] * 4,
        WINDOW
        | {
            "attention.sliding_window_pattern": [True, False] * 2,
            "attention.shared_kv_layers": 2,
            "attention.key_length_swa": HEAD_SIZE,
            "attention.value_length_swa": HEAD_SIZE,
            "embedding_length_per_layer_input": 0,
        },
        {"output_norm.weight": VECTOR, "rope_freqs.weight": (HEAD_SIZE // 2,)},
        # Gemma 4 does not scale its logits.
        qk_norm_weight=0.5,
    ),
    "gpt-oss": Architecture(
        [ATTENTION | QKV_BIASES | EXPERTS | GPT_OSS_EXTRAS] * 2,
        WINDOW | EXPERT_METADATA,
    ),
    "grok": Architecture([ATTENTION | EXPERTS | GROK_NORMS], EXPERT_METADATA),
    "lfm2": Architecture(
        [CONVOLUTION | FEED_FORWARD, ATTENTION | QK_NORMS | FEED_FORWARD],
        {"attention.head_count_kv": [0, KV_HEAD_COUNT], "shortconv.l_cache": 3},
        {"token_embd_norm.weight": VECTOR, "output.weight": (len(TOKENS), HIDDEN_SIZE)},
    ),
    "qwen2": Architecture([ATTENTION | QKV_BIASES | FEED_FORWARD] * 2),
    "qwen3": Architecture([ATTENTION | QK_NORMS | FEED_FORWARD] * 2),
    "refact": Architecture([ATTENTION | FEED_FORWARD] * 2),
}


def generate_weights(
    architecture: Architecture, name: str, shape: tuple[int, ...], rng: np.random.Generator
) -> np.ndarray:
    """Scaled so that attention is far from uniform, and determines the output."""
    noise = rng.standard_normal(shape, np.float32)
    if name.endswith(("attn_q_norm.weight", "attn_k_norm.weight")):
        return architecture.qk_norm_weight * (1 + noise / 10)
    if name.endswith(("norm.weight", "rope_freqs.weight")):
        return 1 + noise / 10
    if name.endswith("attn_sinks.weight"):
        return 5 + noise
    if name.endswith(".bias"):
        return noise / 4
    return noise * (1.4 / shape[-1] ** 0.5)


def write_random_model(path: Path, name: str) -> None:
    architecture = ARCHITECTURES[name]
    writer = gguf.GGUFWriter(path, name)
    metadata = {
        "block_count": len(architecture.layers),
        "context_length": 2048,
        "embedding_length": HIDDEN_SIZE,
        "feed_forward_length": HIDDEN_SIZE,
        "attention.head_count": HEAD_COUNT,
        "attention.head_count_kv": KV_HEAD_COUNT,
        "attention.layer_norm_rms_epsilon": 1e-6,
    }
    adders = {int: writer.add_uint32, float: writer.add_float32, list: writer.add_array}
    for key, value in (metadata | architecture.metadata).items():
        adders[type(value)](f"{name}.{key}", value)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(TOKENS)
    kinds = gguf.TokenType
    writer.add_token_types([kinds.UNKNOWN, kinds.CONTROL, kinds.CONTROL] + [kinds.BYTE] * 256)

    shapes = {"token_embd.weight": (len(TOKENS), HIDDEN_SIZE), **architecture.global_tensors}
    for index, layer in enumerate(architecture.layers):
        tensors = {"attn_norm.weight": VECTOR, **layer}
        shapes |= {f"blk.{index}.{tensor}": shape for tensor, shape in tensors.items()}
    rng = np.random.default_rng(0)
    for tensor, shape in shapes.items():
        writer.add_tensor(tensor, generate_weights(architecture, tensor, shape, rng))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
