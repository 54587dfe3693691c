"""The OpenAI-compatible server as users run it: compiled, and in processes of its own."""

import contextlib
import json
import os
import random
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import requests

REQUESTS, CONCURRENCY = 200, 16
STEP_TOKENS = 96
START_TIMEOUT_SECONDS = 1200


def is_healthy(url):
    with contextlib.suppress(requests.ConnectionError):
        return requests.get(f"{url}/health", timeout=60).ok
    return False


@pytest.fixture
def server(distilgpt2, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = json.dumps({"readkv": {"profile": str(distilgpt2.profile)}})
    # What `vllm serve` runs. That command fails in the community's CPU wheel.
    command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server"]
    command += ["--model", distilgpt2.name]
    command += ["--attention-backend", "READKV", "--additional-config", settings]
    command += ["--host", "127.0.0.1", "--port", str(port), "--kv-cache-memory-bytes", str(2**27)]
    command += ["--max-num-batched-tokens", str(STEP_TOKENS), "--max-num-seqs", str(CONCURRENCY)]
    environment = os.environ | {"VLLM_ENABLE_V1_MULTIPROCESSING": "1"}
    url, log = f"http://127.0.0.1:{port}", tmp_path / "server.log"
    with log.open("w") as file:
        process = psutil.Popen(command, env=environment, stdout=file, stderr=subprocess.STDOUT)
    try:
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while not is_healthy(url):
            assert process.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(1)
        assert "Using ReadKV" in log.read_text()
        yield url, process
    finally:
        if process.poll() is None:
            processes = [process, *process.children(recursive=True)]
            process.terminate()
            for survivor in psutil.wait_procs(processes, timeout=60)[1]:
                survivor.kill()


def test_server_answers_many_requests_in_constant_memory(distilgpt2, server):
    url, process = server
    (text,) = distilgpt2.create_prompts(3000)
    rng = random.Random(0)

    def create_request():
        length = rng.choice([1, 5, 20, 20, 60, 60, 150, 150, 505, 900])
        start = rng.randrange(len(text) - length)
        return {"prompt": text[start : start + length], "max_tokens": rng.randint(1, 24)}

    def send_request(request):
        options = {"model": distilgpt2.name, "temperature": 0, "ignore_eos": True, "logprobs": 0}
        reply = requests.post(f"{url}/v1/completions", json=request | options, timeout=600)
        assert reply.ok, reply.text
        usage, choice = reply.json()["usage"], reply.json()["choices"][0]
        assert usage["prompt_tokens"] == len(request["prompt"])
        assert usage["completion_tokens"] == request["max_tokens"]
        # The likeliest token is far above the 1 in 50,257 of a uniform distribution.
        assert all(-7 < logprob <= 0 for logprob in choice["logprobs"]["token_logprobs"])

    def measure_memory_after(count):
        with ThreadPoolExecutor(CONCURRENCY) as executor:
            list(executor.map(send_request, [create_request() for _ in range(count)]))
        return sum(p.memory_info().rss for p in [process, *process.children(recursive=True)])

    # vLLM keeps a matrix kernel for each size of step that it has seen.
    for size in range(1, STEP_TOKENS + 1):
        send_request({"prompt": text[:size], "max_tokens": 1})
    before = measure_memory_after(3 * CONCURRENCY)
    after = measure_memory_after(REQUESTS)
    print(f"Resident memory went from {before / 2**20:.0f} to {after / 2**20:.0f} MiB")
    assert after < 1.01 * before
