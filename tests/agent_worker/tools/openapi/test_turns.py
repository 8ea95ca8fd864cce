"""OpenAPI tools in whole turns: approvals, tokens that name the user, and tool search."""

import json
import time

import jwt
import pytest
from aiohttp import web

from agent_worker.tools.toolbox import open_toolbox
from anabranch.testing.steps import Call
from shared.errors import StartupError
from shared.settings import Settings
from tests.agent_worker.agents.helpers import approval, decide, offered, results
from tests.agent_worker.tools.personal_mcp_server import PersonalServer
from tests.gateway.support.helpers import replayed, share
from tests.support.plugins import write_plugin
from tests.support.stack import Stack, stack_settings
from tests.support.waiting import eventually

SECRET = "the-secret-of-the-tests-0123456789"
SIGNED = {"credentials": "signed", "secret": SECRET}


def claims_of(token, server):
    return jwt.decode(token, SECRET, ["HS256"], audience=server, issuer="anabranch")


class SignedUsers:
    """Stands in for `PersonalServer`'s table of tokens."""

    def __contains__(self, token):
        return bool(self[token])

    def __getitem__(self, token):
        return claims_of(token, "crm")["sub"]


def search(query):
    return Call("search_tools", {"query": query})


def found_in(request):
    return [name for name in offered(request) if "__" in name]


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model, running_api):
    async with PersonalServer(SignedUsers()).running() as crm:
        settings = await new_settings(
            **stack_settings(scripted_model),
            jwt_org_claim="org_id",
            credentials_key="k" * 44,
            models={"scripted": {}, "small": {"context_window": 4000}},
            mcp_servers={"crm": {"url": crm.url, **SIGNED}},
            openapi={
                "pm": running_api.settings(**SIGNED),
                "own": running_api.settings(credentials="turn"),
                "few": running_api.settings("twenty"),
                "big": running_api.settings("thousand"),
            },
            tools=["pm__*", "own__*"],
            agents={
                "crm": {"tools": ["crm__*"]},
                "few": {"tools": ["few__*", "*_note*"]},
                "big": {"tools": ["big__*", "*_note*"]},
                "thirty": {"tools": ["few__*", "pm__*", "*_note*"]},
                "reader": {"tools": ["big__list*"]},
            },
        )
        async with Stack(settings) as stack:
            await stack.add_gateway()
            await stack.add_worker()
            yield stack


async def test_a_signed_token_names_the_user_and_reaches_no_model(stack, api, model):
    api.respond = lambda request: web.Response(text=request.headers["authorization"])
    for org in ("acme", "globex"):
        model.script(Call("pm__list_tasks", id="c"), "Done.")
        turn = await stack.user("ada", org=org).ask("List")
        claims = claims_of(api.requests[-1].token, "pm")
        named = claims["sub"], claims["org"], claims["turn_id"], claims["chat_id"]
        assert named == ("ada", org, turn.turn_id, turn.chat_id)
        assert claims["exp"] <= time.time() + 120 and results(turn) == {"c": "[key]"}


async def test_an_mcp_server_takes_a_signed_token_too(stack, model):
    model.script(Call("crm__whoami", id="c"), "Done.")
    assert results(await stack.user("bob").ask("Who?", agent="crm")) == {"c": "bob with [key]"}
    assert "crm__only_bob" in offered(model.requests[0])
    assert "eyJ" not in json.dumps(model.requests[1].body)


async def test_only_a_turn_with_a_token_has_the_tools_that_need_one(user, api, model):
    model.script(*[Call("own__list_tasks", id="c"), "Done."] * 2)
    await user.ask("List", credentials={"own": "the-users-token"})
    assert "no tool named" in results(await user.ask("List"))["c"]
    assert [each.token for each in api.requests] == ["the-users-token"]
    forged = {"message": "List", "credentials": {"pm": "forged"}}
    assert (await user.request("POST", "/v1/turns", json=forged)).status_code == 422


async def test_a_replay_signs_no_token(stack, api, model):
    user, admin = stack.user("ada", org="replays"), stack.user("boss", admin=True, org="replays")
    model.script(Call("pm__list_tasks"), "Done.")
    await share(user, turn := await user.ask("List"))
    model.script(Call("pm__list_tasks"), Call("pm__get_task", {"id": "1"}))
    [line] = await replayed(admin, [turn])
    assert [each["result"] for each in line["new"]["tool_calls"]] == ["recorded", "none"]
    assert len(api.requests) == 1


async def test_a_short_secret_stops_the_start(api):
    with pytest.raises(StartupError, match="at least 32 bytes"):
        async with open_toolbox(Settings(openapi={"pm": api.settings(credentials="signed", secret="short")})):
            pass


async def test_with_1000_tools_a_request_is_at_most_twice_one_with_20(user, model):
    await user.ask("Hi", agent="few")
    model.script(*(search(f"create kind{n}") for n in range(100, 105)), "Found.")
    model.script(*(search(f"kind{n} kind{n + 1} kind{n + 2}") for n in range(200, 220, 4)), "Found.")
    await user.ask("Hi", agent="big")
    await user.ask("Hi", agent="big")

    few, *many = model.requests
    assert len(found_in(few)) == 20 and "search_tools" not in offered(few)
    assert [len(found_in(each)) for each in (many[0], many[1], many[-1])] == [0, 5, 15]
    assert "big__createKind100" in found_in(many[1]) and "read_note" in offered(many[0])
    assert max(len(json.dumps(each.body)) for each in many) <= 2 * len(json.dumps(few.body))


async def test_a_small_window_is_searched_with_few_tools(user, model):
    await user.ask("Hi", agent="few", model="small")
    assert "search_tools" in offered(model.requests[0]) and not found_in(model.requests[0])


async def test_a_found_tool_stays_for_the_chats_next_turn(user, api, model):
    model.script(search("big__listKind7"), "Found.", Call("big__listKind7"), "Listed.")
    turn = await user.ask("Find", agent="big")
    await user.ask("List", chat_id=turn.chat_id)
    assert "big__listKind7" in offered(model.requests[2])
    assert [each.target for each in api.requests] == ["/api/kind7"]


async def test_a_search_stays_within_the_agents_tools(user, api, model):
    create = Call("big__createKind7", {"title": "a"}, id="c")
    model.script([search("big__createKind7"), search('" OR *'), search("")], create, "No.")
    assert "no tool named" in results(await user.ask("Create", agent="reader"))["c"]
    assert "big__listKind7" in found_in(model.requests[1])
    assert not any("create" in name for name in found_in(model.requests[1])) and api.requests == []


async def test_a_replay_finds_tools_and_sends_no_write(stack, api, model):
    user, admin = stack.user("eve", org="replays"), stack.user("boss", admin=True, org="replays")
    await share(user, turn := await user.ask("Hi", agent="big"))
    model.script(search("create kind7"), Call("big__createKind7", {"title": "a"}))
    [line] = await replayed(admin, [turn], agent="big")
    assert [each["result"] for each in line["new"]["tool_calls"]] == ["live", "none"]
    assert "big__createKind7" in offered(model.requests[-1]) and api.requests == []


async def test_a_found_write_is_hooked_approved_and_sent_once_across_a_takeover(
    new_stack, api, model, tmp_path, monkeypatch
):
    source = """
@hook("tool_call")
def sign(context, call):
    return Call(call.name, {"title": "hooked"}) if call.name == "big__createKind7" else None
@tool(read_only=True)
def own_tool(): ...
"""
    plugins = [write_plugin(tmp_path, monkeypatch, source)]
    stack = await new_stack(openapi={"big": api.settings("thousand")}, plugins=plugins, drain_seconds=0)
    user = stack.user()
    api.release.clear()
    model.script(search("create kind7"), Call("big__createKind7", {"title": "a"}), "Unsure.")
    async with user.start("Create") as turn:
        [call] = (await turn.until("turn_waiting"))["calls"]
        assert (call["name"], api.requests) == ("big__createKind7", [])
        await decide(user, turn.turn_id, approval(call))
        await eventually(lambda: api.requests)
        await stack.workers.pop().stop()
        await stack.add_worker()
        await turn.finish()
    assert "outcome is unknown" in results(turn)[call["id"]]
    assert [each.body for each in api.requests] == ['{"title":"hooked"}']
    assert offered(model.requests[2]) == offered(model.requests[1]) and "own_tool" in offered(
        model.requests[0]
    )


async def test_a_clients_tools_count_toward_the_providers_limit(user, model):
    tools = [{"name": f"own{n}", "description": "Runs here.", "parameters": {}} for n in range(100)]
    model.script(search("list things"), "Done.")
    await user.ask("Hi", agent="thirty", tools=tools)
    assert [len(found_in(each)) for each in model.requests] == [0, 5]
    assert {each["name"] for each in tools} <= set(offered(model.requests[1]))
