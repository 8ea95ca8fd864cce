"""A turn's own tokens for MCP servers."""

import asyncio
import base64
import json
from uuid import uuid4

import pytest
from pydantic import SecretStr, ValidationError

import agent_worker.app
import gateway.app
from anabranch.local import postgres
from anabranch.testing.steps import Call, Refuse
from shared.errors import StartupError
from shared.settings import Settings
from shared.turns.vault import Vault, WrongKey
from tests.agent_worker.tools.personal_mcp_server import PersonalServer
from tests.deploy.programs import from_conda_forge, output_of
from tests.support.processes import Cluster
from tests.support.stack import Stack, sent, stack_settings
from tests.support.waiting import eventually

KEY = "credentials-key-of-the-tests-0123456789"
TOKENS = {name: f"{name}.{uuid4().hex}" for name in ("ada", "bob", "renewed")}
ADA = {"credentials": {"crm": TOKENS["ada"]}}


@pytest.fixture(scope="module")
async def running_crm():
    async with PersonalServer({token: name for name, token in TOKENS.items()}).running() as server:
        yield server


@pytest.fixture
def crm(running_crm):
    running_crm.clear()
    return running_crm


def settings_for(crm):
    return {"mcp_servers": {"crm": {"url": crm.url, "credentials": "turn"}}, "credentials_key": KEY}


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model, running_crm):
    async with Stack(
        await new_settings(**stack_settings(scripted_model), **settings_for(running_crm))
    ) as stack:
        await stack.add_gateway()
        await stack.add_worker()
        yield stack


def crm_tools(request):
    names = (tool["function"]["name"] for tool in request.body["tools"])
    return {name.removeprefix("crm__") for name in names if name.startswith("crm__")}


async def encrypted(stack, turn_id):
    return await stack.sql.fetchval("SELECT credentials FROM turns WHERE id = $1", turn_id)


async def all_in_redis(redis):
    """Reads each value by its type, since `DUMP` compresses."""
    commands = {
        b"string": ["GET"],
        b"list": ["LRANGE", 0, -1],
        b"set": ["SMEMBERS"],
        b"zset": ["ZRANGE", 0, -1],
        b"hash": ["HGETALL"],
        b"stream": ["XRANGE", "-", "+"],
        b"none": ["EXISTS"],
    }
    values = {}
    async for key in redis.scan_iter():
        command, *arguments = commands[await redis.type(key)]
        values[key] = await redis.execute_command(command, key, *arguments)
    return repr(values)


@pytest.mark.slow
async def test_parallel_turns_each_use_their_own_token_and_leave_it_nowhere(new_stack, model, crm, tmp_path):
    stores = await new_stack(gateways=0, workers=0)
    (tmp_path / "anabranch.toml").write_text(f'[mcp_servers.crm]\nurl = "{crm.url}"\ncredentials = "turn"')
    urls = {"database_url": stores.settings.database_url, "redis_url": stores.settings.redis_url}
    pg_dump = await asyncio.to_thread(from_conda_forge, "pg_dump", postgres.PACKAGE)
    model.respond = lambda body: "Done." if body["messages"][-1]["role"] == "tool" else Call("crm__whoami")
    crm.barrier = asyncio.Barrier(3)
    refused = f"refused.{uuid4().hex}"

    async def dumps():
        return await asyncio.to_thread(output_of, pg_dump, urls["database_url"]) + await all_in_redis(
            stores.redis
        )

    async with Cluster(
        tmp_path, **urls, **stack_settings(model), credentials_key=KEY, log_level="debug"
    ) as cluster:
        await cluster.start("gateway", "worker")

        def ask(name, token):
            return cluster.user(name).ask(
                f"I am {name}", {"Idempotency-Key": "k"}, credentials={"crm": token}
            )

        asking = asyncio.gather(ask("ada", TOKENS["ada"]), ask("bob", TOKENS["bob"]))
        await eventually(lambda: crm.barrier.n_waiting == 2)
        while_live = await dumps()
        assert await stores.sql.fetchval("SELECT count(credentials) FROM turns") == 2
        await crm.barrier.wait()
        turns = [*await asking, await ask("eve", refused)]
    logs = "".join(process.log.read_text() for process in cluster.processes)

    assert sorted(crm.calls) == [("whoami", name, TOKENS[name]) for name in ("ada", "bob")]
    assert [turn.of("tool_call_result")[0]["content"] for turn in turns[:2]] == [
        "ada with [key]",
        "bob with [key]",
    ]
    assert {(sent(request)[0][1], *sorted(crm_tools(request))) for request in model.requests} == {
        ("I am ada", "only_ada", "pay", "whoami"),
        ("I am bob", "only_bob", "pay", "whoami"),
        ("I am eve",),
    }
    assert await stores.sql.fetchval("SELECT count(credentials) FROM turns") == 0
    assert ("I am ada" in while_live, "tool_call_start" in while_live, "mcp_server_down" in logs) == (
        True,
    ) * 3
    said = json.dumps([[turn.events for turn in turns], [request.body for request in model.requests]])
    everything = while_live + await dumps() + logs + said
    for secret in (TOKENS["ada"], TOKENS["bob"], refused, KEY):
        forms = secret, secret.encode().hex(), base64.b64encode(secret.encode()).decode()[:-4]
        assert not [form for form in forms if form in everything]


async def test_a_turn_without_a_token_is_not_offered_the_servers_tools(user, model, crm):
    first = await user.ask("With", **ADA)
    await eventually(lambda: crm.connections == 0)
    crm.clear()

    await user.ask("Without", chat_id=first.chat_id)
    await user.regenerate(first.answer_id)

    assert [len(crm_tools(request)) for request in model.requests] == [3, 0, 0]
    assert crm.requests == 0


async def test_the_model_is_told_of_a_refused_token_but_not_its_start(user, model, crm):
    # The server's refusal is cut within it.
    token = uuid4().hex * 100

    await user.ask("Hi", credentials={"crm": token})

    system = model.requests[0].body["messages"][0]["content"]
    assert ("crm" in system, "401" in system, token[:16] in system) == (True, True, False)


async def test_a_waiting_turn_holds_no_connection_and_resumes_with_a_new_token(stack, user, model, crm):
    model.script([Call("crm__pay")], [Call("crm__pay")], "Paid.")

    async with user.start("Pay twice", **ADA) as turn:
        for renewal in ({}, {"credentials": {"crm": TOKENS["renewed"]}}):
            [call] = (await turn.until("turn_waiting"))["calls"]
            await eventually(lambda: crm.connections == 0)
            await user.post(
                f"/v1/turns/{turn.turn_id}/resume", calls=[{"id": call["id"], "approve": True}], **renewal
            )
        await turn.finish()
    await user.post(f"/v1/turns/{turn.turn_id}/resume", calls=[{"id": call["id"], "approve": True}], **ADA)

    assert [token for *_, token in crm.calls] == [TOKENS["ada"], TOKENS["renewed"]]
    assert await encrypted(stack, turn.turn_id) is None


@pytest.mark.parametrize("ending", ["failed", "aborted while it runs", "aborted while it waits"])
async def test_a_token_goes_with_its_turn_however_that_ends(stack, user, model, crm, ending):
    go_on, waits = asyncio.Event(), ending.endswith("waits")
    model.script([Call("crm__pay")] if waits else [go_on, Refuse(400, "No.")])

    async with user.start("Hi", **ADA) as turn:
        await (turn.until("turn_waiting") if waits else eventually(lambda: model.requests))
        assert await encrypted(stack, turn.turn_id)
        if ending == "failed":
            go_on.set()
        else:
            await user.abort(turn.turn_id)
        await turn.finish()

    assert await encrypted(stack, turn.turn_id) is None
    await eventually(lambda: crm.connections == 0)


async def test_a_queued_turn_keeps_its_own_token(user, model, crm):
    go_on = asyncio.Event()
    model.script([go_on, "One."], [Call("crm__whoami")], "Two.")

    async with user.start("One", **ADA) as first:
        bobs = {"credentials": {"crm": TOKENS["bob"]}}
        held = await user.post(
            "/v1/turns", message="Two", chat_id=first.chat_id, if_busy="queue", stream=False, **bobs
        )
        go_on.set()
        await user.replay(held["id"])

    assert [token for *_, token in crm.calls] == [TOKENS["bob"]]


async def test_a_repeat_with_a_renewed_token_is_the_same_turn(user, crm):
    key = {"Idempotency-Key": "once"}
    turns = [await user.ask("Hi", key, credentials={"crm": TOKENS[name]}) for name in ("ada", "renewed")]

    assert turns[0].turn_id == turns[1].turn_id


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/api/chat", {"message": "Hi"}),
        ("/api/chat", {"messages": [{"role": "user", "content": "Hi"}]}),
        ("/api/ai-sdk", {"messages": [{"role": "user", "parts": [{"type": "text", "text": "Hi"}]}]}),
    ],
)
async def test_each_dialect_takes_credentials(user, model, crm, path, body):
    assert (await user.request("POST", path, json=body | ADA)).status_code == 200
    assert "only_ada" in crm_tools(model.requests[0])


@pytest.mark.parametrize(
    "credentials",
    [
        {"other": "s3cret-token"},
        {"s3cret-token": "crm"},
        {"s3cret-token": 5},
        {"crm": "s3cret-token\r\nX: y"},
        {"crm": "s3cret-token…"},
        {"crm": "s3cret-token" * 2000},
        {"crm": ""},
        "s3cret-token",
    ],
    ids=range(8),
)
async def test_bad_credentials_are_refused_and_not_repeated(user, credentials):
    response = await user.request("POST", "/v1/turns", json={"message": "Hi", "credentials": credentials})

    assert (response.status_code, "credentials" in response.text, "s3cret" in response.text) == (
        422,
        True,
        False,
    )
    assert (await user.get("/v1/chats"))["items"] == []


async def test_a_worker_with_another_key_fails_the_turn_and_names_the_setting(new_stack, crm):
    stack = await new_stack(workers=0, **settings_for(crm))
    await stack.add_worker(credentials_key=SecretStr(KEY[::-1]))

    turn = await stack.user().ask("Hi", **ADA)

    assert (turn.last["code"], turn.last["setting"]) == (
        "unreadable_credentials",
        "ANABRANCH_CREDENTIALS_KEY",
    )


def test_a_sealed_token_opens_only_for_its_own_turn_and_server():
    server = {"url": "http://127.0.0.1/mcp", "credentials": "turn"}
    vault, turn_id = Vault(Settings(mcp_servers={"a": server, "b": server}, credentials_key=KEY)), uuid4()
    stored = vault.encrypt(turn_id, {"a": SecretStr("token")})

    assert vault.decrypt(turn_id, stored) == {"a": SecretStr("token")}
    for elsewhere in ((uuid4(), stored), (turn_id, {"b": stored["a"]})):
        with pytest.raises(WrongKey):
            vault.decrypt(*elsewhere)


def test_mistakes_in_the_settings_stop_the_start():
    url = {"url": "http://127.0.0.1/mcp", "credentials": "turn"}
    for service in (gateway.app, agent_worker.app):
        with pytest.raises(StartupError, match="ANABRANCH_CREDENTIALS_KEY"):
            service.create_app(Settings(model="offline", mcp_servers={"crm": url}))
    for server in (url | {"headers": {"authorization": "x"}}, {"command": "x", "credentials": "turn"}):
        with pytest.raises(ValidationError, match="goes with"):
            Settings(mcp_servers={"crm": server})
