"""The whole stack on a real model, SmolLM2 under llama-server.

Opt in with REAL_MODEL=1. The first run downloads the model and two programs into the cache.
"""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import httpx
import pytest

from anabranch.local.conda import conda_prefix
from anabranch.local.folders import cache_dir
from anabranch.local.ports import free_port
from anabranch.local.process import Process
from tests.anabranch.running import Shell
from tests.support.waiting import eventually

pytestmark = [
    pytest.mark.skipif(not os.environ.get("REAL_MODEL"), reason="set REAL_MODEL=1 to run a real model"),
    pytest.mark.timeout(900),
]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def answers(url):
    try:
        return httpx.get(url).is_success
    except httpx.TransportError:
        return False


def converted_model():
    """The model as a GGUF file. Ollama is used for its converter alone."""
    from huggingface_hub import snapshot_download

    gguf = cache_dir() / "smollm2-135m-instruct.gguf"
    if gguf.exists():
        return gguf
    program = conda_prefix("ollama * cpu*") / "bin/ollama"
    with tempfile.TemporaryDirectory(dir=cache_dir()) as name:
        folder, address = Path(name), f"127.0.0.1:{free_port()}"
        files = ["*config.json", "model.safetensors", "tokenizer.json", "special_tokens_map.json"]
        snapshot_download(MODEL, allow_patterns=files, local_dir=folder / "model")
        (folder / "Modelfile").write_text(f"FROM {folder / 'model'}\n")
        env = {"HOME": name, "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}
        ollama = Process("ollama", folder)
        try:
            ollama.spawn([program, "serve"], env=env)
            ollama.wait_until(lambda: answers(f"http://{address}"))
            subprocess.run([program, "create", "smol"], cwd=folder, env=env, check=True, timeout=300)
        finally:
            ollama.stop()
        shutil.move(max(folder.glob(".ollama/models/blobs/*"), key=lambda blob: blob.stat().st_size), gguf)
    return gguf


class LlamaServer(Process):
    def __init__(self, folder):
        super().__init__("llama-server", folder)
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self, *options):
        program = conda_prefix("llama.cpp * cpu*") / "bin/llama-server"
        fixed = f"--port {self.port} --jinja --chat-template chatml --metrics --parallel 1 --ctx-size 8192"
        self.spawn([program, "--model", converted_model(), *fixed.split(), *options])
        self.wait_until(lambda: answers(f"{self.url}/health"))

    def metric(self, name):
        return int(re.search(rf"^llamacpp:{name} (\d+)", httpx.get(f"{self.url}/metrics").text, re.M)[1])


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    server = LlamaServer(tmp_path_factory.mktemp("llama"))
    yield server
    server.stop()


@pytest.fixture(scope="module")
async def shell(tmp_path_factory, llama):
    shell = Shell(
        tmp_path_factory.mktemp("stack"),
        OPENAI_BASE_URL=f"{llama.url}/v1",
        OPENAI_API_KEY="unused",
        ANABRANCH_MODEL="smollm2",
    )
    async with shell.dev():
        yield shell


async def test_token_counts_are_the_servers(shell, llama):
    llama.start("--temp", "0", "--n-predict", "64")

    asked = await shell.call("ask", "What is the capital of France?")

    assert asked.returncode == 0, asked.stderr
    assert "Paris" in asked.stdout
    prompt, completion = llama.metric("prompt_tokens_total"), llama.metric("tokens_predicted_total")
    assert f"Tokens: {prompt} prompt + {completion} completion\n" in asked.stderr


async def test_ctrl_c_stops_the_generation(shell, llama):
    llama.start("--ignore-eos")  # left alone, it would talk for minutes
    ask = shell.start("ask", "Tell me a long story.")
    await eventually(lambda: len(ask.output) > 40, seconds=60)
    assert llama.metric("requests_processing") == 1

    ask.send_signal(signal.SIGINT)

    assert await ask.ended() == 130
    assert "Aborted." in ask.output
    await eventually(lambda: llama.metric("requests_processing") == 0, seconds=5)
