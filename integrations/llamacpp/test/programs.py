"""Runs llama.cpp's programs, with or without the plugin."""

import json
import os
import re
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

# ./dev test-llamacpp fills this directory.
WORK_DIRECTORY = Path(os.environ["READKV_LLAMACPP_DIR"])
PLUGIN_DIRECTORY = WORK_DIRECTORY / "plugin"
MODEL = WORK_DIRECTORY / "model.gguf"
TEXT = topics["execmodel"]  # About 9,000 characters of English prose.
TIMEOUT_SECONDS = 600
MAX_ATTEMPTS = 8
THREAD_COUNT = os.environ.get("READKV_NUM_THREADS", "2")

Environment = dict[str, str]


def create_environment(profile: Path | None, **variables: str) -> Environment:
    """The variables that load the plugin."""
    plugin = {
        "GGML_BACKEND_PATH": str(PLUGIN_DIRECTORY / "libggml-readkv.so"),
        "LLAMA_ARG_DEVICE": "ReadKV",
    }
    return plugin | ({"READKV_PROFILE": str(profile)} if profile else {}) | variables


def create_command(program: str, *args: object, model: Path = MODEL) -> list[str]:
    path = WORK_DIRECTORY / "build" / "bin" / program
    return [str(arg) for arg in (path, "-m", model, "-t", THREAD_COUNT, *args)]


def run_program(
    environment: Environment,
    program: str,
    *args: object,
    model: Path = MODEL,
    expected_status: int = 0,
) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(
        create_command(program, *args, model=model),
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=TIMEOUT_SECONDS,
    )
    assert result.returncode == expected_status, result.stderr[-3000:]
    return result


def search_log(pattern: str, *args: Any, **kwargs: Any) -> re.Match[str]:
    """Runs a program until it logs `pattern`: llama.cpp can exit before it has flushed its log."""
    for _ in range(MAX_ATTEMPTS):
        result = run_program(*args, **kwargs)
        if match := re.search(pattern, result.stdout + result.stderr):
            return match
    raise AssertionError(f"expected {pattern!r} in the log, got {result.stderr[-3000:]}")


def get_error_message(environment: Environment, *args: object, model: Path = MODEL) -> str:
    """Expects the plugin to terminate llama-completion, and returns the plugin's message."""
    result = run_program(environment, "llama-completion", *args, model=model, expected_status=1)
    return result.stderr.partition("\nReadKV: ")[2]


def get_kv_buffer_mib(result: subprocess.CompletedProcess[str]) -> float:
    """The total size of the KV buffers of the last context in a verbose log."""
    log = result.stderr.rpartition("constructing llama_context")[2]
    sizes = re.findall(r"KV buffer size = +(\S+) MiB", log)
    assert sizes
    return sum(map(float, sizes))


def calibrate_model(model: Path, profile: Path, *args: str) -> None:
    command = PLUGIN_DIRECTORY / "readkv-gguf-calibrate"
    subprocess.run([command, model, "-o", profile, "-t", THREAD_COUNT, *args], check=True)


class KlMeter:
    """Records the logits of llama.cpp's f16 cache, and compares other runs with them."""

    def __init__(self, directory: Path, *args: object, model: Path = MODEL) -> None:
        self._model = model
        self._args = (*args, "--kl-divergence-base", directory / "logits")
        (directory / "text").write_text(TEXT)
        run_program({}, "llama-perplexity", *self._args, "-f", directory / "text", model=model)

    def measure_kl(self, environment: Environment, *args: object) -> float:
        """The mean KL divergence from the f16 cache."""
        options = (*self._args, "--kl-divergence", *args)
        pattern = r"Mean +KLD: +(\S+)"
        match = search_log(pattern, environment, "llama-perplexity", *options, model=self._model)
        return float(match[1])


def create_passkey_prompt(passkey: int, filler_count: int = 12) -> str:
    filler = "The grass is green. The sky is blue. The sun is yellow. " * filler_count
    return f"The pass key is {passkey}. Remember it. {filler}What is the pass key? The pass key is"


class Server:
    def __init__(self, port: int) -> None:
        self._url = f"http://127.0.0.1:{port}"
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def send_request(self, path: str, **fields: object) -> Any:
        body = json.dumps(fields).encode() if fields else None
        request = urllib.request.Request(
            self._url + path, body, {"Content-Type": "application/json"}
        )
        with self._opener.open(request, timeout=TIMEOUT_SECONDS) as response:
            return json.load(response)

    def complete_prompt(self, prompt: str, **fields: object) -> Any:
        defaults = {"n_predict": 8, "temperature": 0, "n_probs": 3}
        return self.send_request("/completion", prompt=prompt, **(defaults | fields))

    def is_ready(self) -> bool:
        try:
            return bool(self.send_request("/health")["status"] == "ok")
        except OSError:
            return False


@contextmanager
def start_server(environment: Environment, *args: object) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = create_command("llama-server", "--host", "127.0.0.1", "--port", port, *args)
    with subprocess.Popen(command, env=os.environ | environment) as process:
        try:
            server, deadline = Server(port), time.monotonic() + TIMEOUT_SECONDS
            while not server.is_ready():
                assert process.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.1)
            yield server
        finally:
            process.kill()
