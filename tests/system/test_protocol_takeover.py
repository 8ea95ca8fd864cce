"""An answer breaks off under every client at once, and the model words each attempt differently."""
# ruff: noqa: F811

import asyncio
import json
from collections import Counter

import pytest

from anabranch.testing.steps import Break, Call, Refuse, Think
from tests.gateway.protocols.ai_sdk import CLIENT, Page, running_driver
from tests.gateway.protocols.clients import ag_ui_question, read_in_python, said, sdk_for
from tests.gateway.protocols.fixtures import new_user, read_in_node  # noqa: F401
from tests.gateway.protocols.hook import hook_send
from tests.support.node import node_environment
from tests.support.processes import Cluster
from tests.support.stack import stack_settings
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

SETTINGS = """
[models.scripted]
fallbacks = ["spare"]
[models.spare]
"""
BEGUN = "The river leaves its bed"
# How the next model call goes on, and the answer that must come of it.
ENDINGS = {
    "onward": ([" and ", "wanders."], " and wanders."),
    "overlap": (["its ", "bed and ", "floods."], " and floods."),
    "again": (["The river ", "leaves its ", "bed in spring."], " in spring."),
    "nothing": ([], ""),
}


@pytest.fixture(scope="module")
async def cluster(new_settings, scripted_model, tmp_path_factory):
    """A gateway and a worker as real processes, with a fallback model."""
    folder, stores = tmp_path_factory.mktemp("takeover"), await new_settings()
    (folder / "anabranch.toml").write_text(SETTINGS)
    settings = {"database_url": stores.database_url, "redis_url": stores.redis_url, "lease_seconds": 2}
    async with Cluster(folder, **settings, **stack_settings(scripted_model)) as cluster:
        await cluster.start("gateway", "worker")
        cluster.sdk_http = None
        yield cluster


@pytest.fixture
def stack(cluster, model):
    return cluster


@pytest.fixture(scope="module")
async def drive():
    async with running_driver(await node_environment(CLIENT)) as drive:
        yield drive


def breaking_off(model, *then):
    """Has each question get a round with a tool, then `BEGUN` and these steps, and then its ending."""
    asked = Counter()

    def respond(body):
        question = body["messages"][1]["content"]
        asked[question] += 1
        if asked[question] == 1:
            return ["Wait.", Call("current_time")]
        if asked[question] == 2:
            return [Think("First."), "The river ", "leaves its bed", *then]
        return [Think("Second."), *ENDINGS[question.split()[0]][0]]

    model.respond = respond
    return asked


async def stored_answer(user):
    (chat,) = (await user.get("/v1/chats"))["items"]
    return [each for each in await user.messages(chat["id"]) if each["role"] == "assistant"]


@pytest.mark.parametrize("fault", ["broken stream", "killed worker", "fallback"])
async def test_an_append_only_client_gets_one_answer_which_is_the_stored_one(
    cluster, new_user, model, read_in_node, drive, fault
):
    strike = asyncio.Event()
    breaking_off(model, strike, Refuse(503, "overloaded") if fault == "fallback" else Break())
    users, readings, pages, hooks = {}, {}, {}, {}
    for ending in ENDINGS:
        for language, read in [("python", read_in_python), ("node", read_in_node)]:
            user = users[key := (ending, "chat", language)] = new_user()
            readings[key] = read(user, "chat", model="scripted", messages=[said("user", " ".join(key))])
            user = users[key := (ending, "responses", language)] = new_user()
            readings[key] = read(user, "responses", model="scripted", input=" ".join(key))
        for version in (6, 7):
            user = users[key := (ending, "ai", str(version))] = new_user()
            opening = {"version": version, "url": user.url, "token": user.token, "id": "c", "messages": []}
            pages[key] = await Page(drive).do("open", **opening)
            await pages[key].begin("sendMessage", text=" ".join(key))
        user = users[key := (ending, "hook")] = new_user()
        hooks[key] = asyncio.create_task(hook_send(user, said("user", " ".join(key), id="m1")))
    await eventually(lambda: all(each.text.endswith(BEGUN) for each in readings.values()), seconds=60)
    for page in pages.values():
        await page.until(lambda page: page.texts[-1].endswith(BEGUN))
    for key in hooks:
        await has_published(users[key], BEGUN)

    if fault == "killed worker":
        await cluster.of("worker")[-1].kill()
        await cluster.start("worker")
    strike.set()

    got = {key: ((await reading).text, reading.error) for key, reading in readings.items()}
    got |= {key: ((await page.do("settle")).texts[1], page.errors or None) for key, page in pages.items()}
    got |= {key: ((bubble := await hook).text, bubble.metadata["error"]) for key, hook in hooks.items()}
    for key, user in users.items():
        ending, rounds = ENDINGS[key[0]][1], await stored_answer(user)
        assert got[key] == (f"Wait.\n\n{BEGUN}{ending}", None), key
        assert "".join(each["content"] for each in rounds) == got[key][0], key
        assert rounds[-1]["metadata"].get("joined_at") == ([len(f"\n\n{BEGUN}")] if ending else None), key
        assert rounds[-1]["reasoning"] == "First.", key
        assert rounds[-1]["model_id"] == ("spare" if fault == "fallback" else "scripted"), key
    assert all(BEGUN in json.dumps(each.body["messages"]) for each in model.requests[-len(users) :])


async def has_published(user, text):
    async def live_turn():
        chats = (await user.get("/v1/chats"))["items"]
        return chats and chats[0]["live_turn_id"]

    async with user.open("GET", f"/v1/turns/{await eventually(live_turn)}/events") as turn:
        while not turn.answer.endswith(text):
            await turn.next()


async def test_a_client_that_can_drop_text_gets_a_fresh_answer(cluster, new_user, model, read_in_node):
    asked = breaking_off(model, asyncio.Event())
    run = read_in_node(new_user(), "agUi", thread="t", add=[ag_ui_question("again agUi")])
    whole = asyncio.create_task(
        sdk_for(new_user()).chat.completions.create(model="scripted", messages=[said("user", "again whole")])
    )
    await eventually(lambda: BEGUN in run.text and asked["again whole"] == 2)

    await cluster.of("worker")[-1].kill()
    await cluster.start("worker")

    shown = [each["content"] for each in (await run).final["messages"] if each["role"] != "tool"]
    assert shown == ["again agUi", "Wait.", "", "Second.", f"{BEGUN} in spring."]
    assert (await whole).choices[0].message.content == f"Wait.\n\n{BEGUN} in spring."
    assert not any(BEGUN in json.dumps(each.body["messages"]) for each in model.requests)
