"""The services on a real model under llama-server. Opt in with REAL_MODEL=1."""

import json
import os

import pytest

from tests.agent_worker.agents.helpers import approval, decide
from tests.gateway.protocols.clients import read_in_python, said
from tests.support.processes import Cluster
from tests.support.real_model import CONTEXT_WINDOW, LlamaServer
from tests.support.stack import stack_settings
from tests.support.waiting import eventually

pytestmark = [
    pytest.mark.skipif(not os.environ.get("REAL_MODEL"), reason="set REAL_MODEL=1 to run a real model"),
    pytest.mark.timeout(900),
]

SETTINGS = f"""
ask_before = ["write_note"]
model = "granite"
[models.granite]
context_window = {CONTEXT_WINDOW}
[models.prefilled]
context_window = {CONTEXT_WINDOW}
prefill = "assistant"
[agents.plain]
tools = ["none"]
prompt = "You are a helpful assistant."
"""


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    server = LlamaServer(tmp_path_factory.mktemp("llama"))
    server.start()
    yield server
    server.stop()


@pytest.fixture(scope="module")
async def cluster(new_settings, llama, tmp_path_factory):
    folder, stores = tmp_path_factory.mktemp("real-model"), await new_settings()
    (folder / "anabranch.toml").write_text(SETTINGS)
    settings = stack_settings(llama) | {"model": "granite", "openai_base_url": f"{llama.url}/v1"}
    async with Cluster(
        folder, database_url=stores.database_url, redis_url=stores.redis_url, **settings
    ) as cluster:
        await cluster.start("gateway", "worker")
        yield cluster


@pytest.fixture
def user(cluster):
    user = cluster.user()
    user.sdk_http = None
    return user


async def test_token_counts_are_the_servers(user, llama):
    def counts():
        return llama.metric("tokens_predicted_total")

    before = counts()
    turn = await user.ask("What is the capital of France?", agent="plain")
    assert "Paris" in turn.answer
    usage = turn.result["usage"]
    assert (usage["completion_tokens"], usage["estimated"]) == (counts() - before, False)


async def test_a_tool_loop(user):
    turn = await user.ask("What time is it in Tokyo?")
    (call,), (result,) = turn.of("tool_call_start"), turn.of("tool_call_result")
    assert (call["name"], result["is_error"]) == ("current_time", False)
    assert "Tokyo" in json.dumps(call["arguments"])
    assert turn.last["type"] == "turn_done" and "Tokyo" in turn.answer


async def test_a_write_waits_for_its_approval(user):
    async with user.start("Write a note at shopping.md that says: buy milk") as turn:
        (call,) = (await turn.until("turn_waiting"))["calls"]
        assert (call["name"], (await user.get("/v1/notes"))["items"]) == ("write_note", [])
        await decide(user, turn.turn_id, approval(call))
        await turn.finish()
    assert turn.last["type"] == "turn_done"
    assert "milk" in (await user.get("/v1/notes/shopping.md"))["text"]


@pytest.mark.parametrize("model", ["granite", "prefilled"])
async def test_an_answer_is_continued_after_a_killed_worker(cluster, user, model):
    question = said("user", "Explain in one long paragraph how a river forms a delta.")
    reading = read_in_python(user, "chat", model=model, messages=[question], extra_body={"agent": "plain"})
    await eventually(lambda: len(reading.text) > 100, seconds=120)

    await cluster.of("worker")[-1].kill()
    await cluster.start("worker")

    await reading
    (chat,) = (await user.get("/v1/chats"))["items"]
    stored = (await user.messages(chat["id"]))[-1]
    print(stored["metadata"]["joined_at"], stored["content"])
    assert (reading.error, reading.text) == (None, stored["content"])
    (joined_at,) = stored["metadata"]["joined_at"]
    assert 100 < joined_at < len(reading.text)
    assert reading.text.count(reading.text[:60]) == 1


async def test_an_abort_stops_the_generation(user, llama):
    # Left alone, it would now talk for minutes.
    llama.start("--ignore-eos")
    async with user.start("Tell me a long story.", agent="plain") as turn:
        await turn.until("answer_delta")
        assert llama.metric("requests_processing") == 1
        await user.abort(turn.turn_id)
        await turn.finish()
    assert turn.last["type"] == "aborted"
    await eventually(lambda: llama.metric("requests_processing") == 0, seconds=5)
