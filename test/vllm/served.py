"""A model with its profile, as vLLM serves it and as transformers runs it."""

import contextlib
import functools
import gc
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

import pytest
import torch
import transformers
from vllm import LLM, SamplingParams
from vllm.config import get_layers_from_vllm_config
from vllm.distributed import cleanup_dist_env_and_memory
from vllm.model_executor.layers.attention import Attention
from vllm.platforms import current_platform

import language_models
from readkv import ModelProfile
from readkv.transformers import DenseStore, ReadKVCache, StoreCache, _model, calibrate
from readkv.transformers import default_profile as fit_default_profile

MAX_TOKENS = 2048
TOP_COUNT = 20
#: Of log-probabilities, with all 8 bits read. A wrong token or page gives several times as much.
FULL_READ_ERROR = 0.02
#: vLLM needs experts in this family, and its CPU kernels need these sizes.
QWEN3_NEXT = {
    "linear_key_head_dim": 64,
    "linear_value_head_dim": 64,
    "mlp_only_layers": (),
    "num_experts": 2,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 64,
    "shared_expert_intermediate_size": 64,
}

# vLLM does this for each engine, by a scan of all modules that fails once Numba is among them.
_platform = type(current_platform)
_platform.register_triton_kernel_overrides = staticmethod(
    functools.cache(_platform.register_triton_kernel_overrides)
)


@dataclass
class ServedModel:
    name: str
    model: transformers.PreTrainedModel
    profile: Path
    has_tokenizer: bool

    @classmethod
    def create_small(cls, directory, family, stored_bits=8, **settings):
        settings = {key: list(x) if isinstance(x, tuple) else x for key, x in settings.items()}
        settings = {"max_position_embeddings": MAX_TOKENS} | settings
        model = language_models.create_model(family, **settings)
        model.save_pretrained(directory / "model")
        text = language_models.generate_prompt(256, batch=2)
        calibrate(model, text, stored_bits=stored_bits).save(directory / "profile")
        return cls(str(directory / "model"), model, directory / "profile", False)

    @classmethod
    def create_real(cls, directory, name):
        model = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=torch.float32, attn_implementation="readkv"
        )
        fit_default_profile(model.requires_grad_(False)).save(directory / "profile")
        return cls(name, model, directory / "profile", True)

    def create_prompts(self, *lengths):
        if not self.has_tokenizer:
            return [language_models.generate_prompt(n, seed=n)[0].tolist() for n in lengths]
        text = " ".join(" ".join(topics[name] for name in ("execmodel", "objects")).split())
        ids = transformers.AutoTokenizer.from_pretrained(self.name).encode(text, verbose=False)
        return [ids[100 * sequence :][:length] for sequence, length in enumerate(lengths)]

    def start_readkv(self, settings=None, **options):
        section = {"profile": str(self.profile)} | (settings or {})
        readkv_options = {"attention_backend": "READKV", "additional_config": {"readkv": section}}
        return self.start_stock(**readkv_options | options)

    @contextlib.contextmanager
    def start_stock(self, **options):
        defaults = {
            "dtype": "float32",
            "skip_tokenizer_init": not self.has_tokenizer,
            "kv_cache_memory_bytes": 2**29 if self.has_tokenizer else 2**25,
            "gpu_memory_utilization": 0.3,
            "max_model_len": min(MAX_TOKENS, self.model.config.max_position_embeddings),
            "max_num_seqs": 8,
            "disable_log_stats": False,
            # A GPU replays graphs. Compiling for the CPU is left to the server's test.
            "enforce_eager": current_platform.is_cpu(),
        }
        llm = None
        try:
            llm = LLM(self.name, **defaults | options)
            yield llm
        finally:
            if llm is not None:
                llm.llm_engine.engine_core.shutdown()
            del llm
            gc.collect()
            cleanup_dist_env_and_memory()

    def compute_exact_logprobs(self, completion):
        cache = StoreCache(self.model, lambda _, k, v: DenseStore(k, v))
        return self._compute_logprobs(completion, cache)

    def compute_transformers_logprobs(self, completion, **options):
        profile = ModelProfile.load(options.pop("profile", self.profile))
        cache = ReadKVCache(self.model, profile=profile, **options)
        if cache.read_bits is not None:
            # As in vLLM, an explicit pair also holds for a sequence's first tokens.
            cache.read_bits = profile.rates(0, cache.read_bits, options.get("stored_bits", 8))
        return self._compute_logprobs(completion, cache)

    def _compute_logprobs(self, completion, cache):
        """For the completion's top tokens, [steps, TOP]. A second call goes through the reader."""
        ids, first = (
            torch.tensor([completion.prompt + completion.tokens[:-1]]),
            len(completion.prompt),
        )
        positions = torch.arange(ids.shape[1])[None]
        logits = [
            _model.run_model(self.model, ids[:, part], positions[:, part], cache)[0]
            for part in (slice(first), slice(first, None))
        ]
        return (
            torch.cat([logits[0][-1:], logits[1]]).log_softmax(-1).gather(1, completion.top_tokens)
        )


@dataclass
class Completion:
    prompt: list[int]
    tokens: list[int]
    top_tokens: torch.Tensor
    logprobs: torch.Tensor
    cached_tokens: int


def generate_completions(llm, prompts, tokens=16, **options):
    """Greedy continuations."""
    sampling = SamplingParams(
        temperature=0, max_tokens=tokens, ignore_eos=True, logprobs=TOP_COUNT, **options
    )
    completions = []
    for result in llm.generate(prompts, sampling, use_tqdm=False):
        output = result.outputs[0]
        steps = [list(step.items())[:TOP_COUNT] for step in output.logprobs]
        top_tokens = torch.tensor([[token for token, _ in step] for step in steps])
        logprobs = torch.tensor([[entry.logprob for _, entry in step] for step in steps])
        ids = result.prompt_token_ids, list(output.token_ids)
        completions.append(Completion(*ids, top_tokens, logprobs, result.num_cached_tokens))
    return completions


def compute_rms_difference(actual, expected):
    """The root-mean-square difference of two lists of log-probabilities."""
    return float((torch.cat(actual) - torch.cat(expected)).square().mean().sqrt())


def measure_error(served, completions):
    """The distance from exact attention."""
    return compute_rms_difference(
        [a.logprobs for a in completions], list(map(served.compute_exact_logprobs, completions))
    )


def measure_transformers_error(served, completions, **options):
    """What ReadKVCache's error is on the same tokens."""
    actual = [served.compute_transformers_logprobs(a, **options) for a in completions]
    return compute_rms_difference(actual, list(map(served.compute_exact_logprobs, completions)))


def get_counter(llm, name):
    return sum(metric.value for metric in llm.get_metrics() if metric.name == f"vllm:{name}")


def get_attention_layers(llm):
    """The attention layers of an engine in this process."""
    return list(get_layers_from_vllm_config(llm.llm_engine.vllm_config, Attention).values())


def get_backends(llm):
    """The package that implements each attention layer: "readkv" or "vllm"."""
    return [type(layer.impl).__module__.partition(".")[0] for layer in get_attention_layers(llm)]


def get_cache_config(llm):
    return llm.llm_engine.engine_core.engine_core.scheduler.kv_cache_config


def assert_similar(actual, expected):
    """Rounding elsewhere may flip a code or a depth, with far less effect than reading 4 bits."""
    assert [a.tokens for a in actual] == [a.tokens for a in expected]
    assert (
        compute_rms_difference([a.logprobs for a in actual], [a.logprobs for a in expected]) < 0.01
    )


def assert_rejected(engine, message, kind=ValueError):
    with pytest.raises(kind, match=message), engine:
        pass
