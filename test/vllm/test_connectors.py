"""KV offloading, and transfer between engines."""

import contextlib
import multiprocessing
import os
import socket
from concurrent.futures import ProcessPoolExecutor

import pytest
from vllm import SamplingParams
from vllm.platforms import current_platform

import language_models
from readkv.transformers import calibrate
from served import (
    FULL_READ_ERROR,
    ServedModel,
    assert_rejected,
    assert_similar,
    generate_completions,
    get_attention_layers,
    get_counter,
    measure_error,
)

HOST_COPY = {"spec_name": "HostOffloadingSpec", "spec_module_path": "host_offload"}


def create_transfer_config(connector, role="kv_both", **options):
    return {"kv_connector": connector, "kv_role": role, "kv_connector_extra_config": options}


@pytest.mark.parametrize(
    ("family", "settings"), [("llama", {"stored_bits": "compact"}), ("gemma3_text", {})], ids=str
)
def test_offloaded_pages_are_loaded_back(small, family, settings):
    served = small(family, **settings)
    spec = HOST_COPY if current_platform.is_cpu() else {}
    transfer = create_transfer_config("OffloadingConnector", cpu_bytes_to_use=2**25, **spec)
    prompts = served.create_prompts(700, 300)
    with served.start_readkv(settings, kv_transfer_config=transfer) as llm:
        generate_completions(llm, prompts)
        expected = generate_completions(llm, prompts)  # From the prefix cache.
        assert llm.reset_prefix_cache()
        for layer in get_attention_layers(llm):
            layer.kv_cache.zero_()
        loaded = generate_completions(llm, prompts)
    assert [a.cached_tokens for a in loaded] == [640, 256]
    assert_similar(loaded, expected)


@pytest.mark.parametrize(
    ("transfer", "message"),
    [
        (create_transfer_config("DecodeBenchConnector"), "connector DecodeBenchConnector"),
        (
            create_transfer_config("NixlConnector", enforce_handshake_compat=False),
            "enforce_handshake_compat",
        ),
    ],
    ids=["connector", "handshake"],
)
def test_connectors_without_a_profile_check_are_rejected(small, transfer, message):
    assert_rejected(small("llama").start_readkv(kv_transfer_config=transfer), message)


def create_nixl_engine(served, role, settings=None):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    os.environ |= {
        "VLLM_NIXL_SIDE_CHANNEL_HOST": "127.0.0.1",
        "VLLM_NIXL_SIDE_CHANNEL_PORT": str(port),
        "UCX_NET_DEVICES": "lo",
    }
    transfer = create_transfer_config("NixlConnector", role)
    transfer |= {"kv_buffer_device": current_platform.device_type, "kv_load_failure_policy": "fail"}
    return served.start_readkv(settings, kv_transfer_config=transfer)


_producer_context = contextlib.ExitStack()


def prefill_remotely(name, profile, prompts):
    """Runs in a process of its own, where the engine stays alive for the consumers."""
    served = ServedModel(name, language_models.create_model(), profile, False)
    llm = _producer_context.enter_context(create_nixl_engine(served, "kv_producer"))
    parameters = {"kv_transfer_params": {"do_remote_decode": True}}
    sampling = SamplingParams(temperature=0, max_tokens=1, extra_args=parameters)
    return [result.kv_transfer_params for result in llm.generate(prompts, sampling, use_tqdm=False)]


def stop_producer():
    _producer_context.close()


def test_nixl_transfers_pages_only_to_an_engine_with_the_same_profile(small, tmp_path):
    served = small("llama")
    prompts = served.create_prompts(700, 300)
    other_profile = tmp_path / "profile"
    calibrate(served.model, language_models.generate_prompt(256, batch=2, seed=1)).save(
        other_profile
    )
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as producer:
        parameters = producer.submit(
            prefill_remotely, served.name, served.profile, prompts
        ).result()
        try:
            with create_nixl_engine(served, "kv_consumer", {"read_bits": 8}) as llm:
                extra = {"kv_transfer_params": parameters[0]}
                completions = generate_completions(llm, prompts[:1], extra_args=extra)
                assert get_counter(llm, "external_prefix_cache_hits") == 700
            with create_nixl_engine(served, "kv_consumer", {"profile": str(other_profile)}) as llm:
                sampling = SamplingParams(extra_args={"kv_transfer_params": parameters[1]})
                rejected = llm.generate(prompts[1:], sampling, use_tqdm=False)[0].outputs[0]
        finally:
            producer.submit(stop_producer).result()
    assert measure_error(served, completions) < FULL_READ_ERROR
    assert (rejected.finish_reason, list(rejected.token_ids)) == ("error", [])
