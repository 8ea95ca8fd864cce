"""Tries every route of the OpenAPI document, and every tool, on the things of a user in another organisation.

The callers have that user's name. To add a route or a tool, give it a line in isolation_cases.py.
"""

import asyncio
import io
import json
import re
from contextlib import AsyncExitStack
from dataclasses import dataclass
from uuid import uuid4
from zipfile import ZipFile

import pytest

from agent_worker.tools.toolbox import BUILT_IN
from anabranch.testing.scripted_model import ScriptedModel
from anabranch.testing.steps import Call
from gateway.app import create_app
from shared.settings import Settings
from tests.agent_worker.portability.helpers import exported, imported
from tests.gateway import isolation_cases as cases
from tests.gateway.notes.fixtures import embeddings_server  # noqa: F401
from tests.gateway.notes.helpers import add_indexer, no_tasks
from tests.support.belongings import SECRET, SHARED, all_rows, furnish
from tests.support.stack import Stack, stack_settings

NAME, ORG = "ada", "acme"
OPEN = {"/healthz", "/readyz"}
# The separator of an owner key, as it is and as JSON and URLs spell it.
OWNER_KEY = re.compile(r"\x1f|\\u001f|%1f", re.IGNORECASE)


@dataclass
class Route:
    method: str
    path: str
    parameters: set[str]

    def __str__(self):
        return f"{self.method} {self.path}"

    @property
    def takes_an_id(self):
        return bool(re.search(r"\{(?!user_id)\w+_id}", self.path)) or str(self) in (
            "POST /v1/turns",
            "POST /v1/replays",
            "POST /v1/schedules",
        )

    def requests(self, things):
        """Gives the arguments of each request that tries this route on the things."""
        always = {name: value for name, value in cases.ALWAYS.items() if name in self.parameters}
        always |= cases.REQUIRED.get(str(self), {})
        queries = [always | each for each in [{}, *cases.IN_TURN] if each.keys() <= self.parameters]
        paths = dict.fromkeys([self.path, self.path.replace("{path}", f"@org/{SHARED}.md")])
        return [
            fill({"method": self.method, "path": path, "params": query, "json": body}, things)
            for path in paths
            for query in queries
            for body in cases.ROUTES[str(self)]
        ]


ROUTES = [
    Route(method.upper(), path, {each["name"] for each in it.get("parameters", ()) if each["in"] == "query"})
    for path, methods in create_app(Settings(model="offline")).openapi()["paths"].items()
    for method, it in methods.items()
    if path not in OPEN
]
each_route = pytest.mark.parametrize("route", ROUTES, ids=str)


def fill(template, things):
    if isinstance(template, dict):
        return {key: fill(value, things) for key, value in template.items()}
    if isinstance(template, list):
        return [fill(value, things) for value in template]
    return template.format(**things) if isinstance(template, str) else template


@dataclass
class World:
    stack: Stack
    # A deployment with nothing in it, to which an outsider must find the first one equal.
    empty: Stack
    model: ScriptedModel
    things: list[dict]
    furnished: set

    def namesakes(self):
        """Gives a user and an admin with the owner's name, each in a new organisation."""
        return [self.stack.user(NAME, admin, org=uuid4().hex) for admin in (False, True)]

    async def owners_rows(self):
        """Gives the rows that are still as they were furnished, and any with the organisation's key."""
        rows = await all_rows(self.stack)
        return (rows & self.furnished) | {(table, row) for table, row in rows if f'"{ORG}\\u001f' in row}


@pytest.fixture(scope="module")
async def world(new_settings, embeddings_server, tmp_path_factory):  # noqa: F811
    async with AsyncExitStack() as held:
        model, stacks = await held.enter_async_context(ScriptedModel()), []
        for _ in range(2):
            settings = stack_settings(model) | embeddings_server.settings | {"jwt_org_claim": "org_id"}
            settings |= {"credentials_key": "k" * 32, "org_model_urls": [model.url], "feed_seconds": 0.01}
            # The owner's running turn must outlast every test of this module.
            settings |= {"turn_seconds": 3600, "model_silence_seconds": 3600}
            settings["tools"] = ["*", "remember", "forget", "search_chats"]
            settings = await new_settings(**settings, data_dir=tmp_path_factory.mktemp("data"))
            stacks.append(stack := await held.enter_async_context(Stack(settings)))
            await stack.add_gateway()
            await add_indexer(stack)
        stack, empty = stacks
        await stack.add_worker()
        things = await furnish(stack, model, stack.user(NAME, org=ORG))
        assert (await stack.user(NAME, org=ORG).get("/v1/search", q=SECRET, **{"in": "chats"}))["items"]
        await no_tasks(stack.sql)
        yield World(stack, empty, model, things, await all_rows(stack))


def test_every_route_and_tool_has_a_case_and_every_case_a_route_or_tool():
    assert set(map(str, ROUTES)) == cases.ROUTES.keys()
    assert {tool.name for tool in BUILT_IN} == cases.TOOLS.keys()


@pytest.mark.slow
@each_route
async def test_a_route_shows_counts_and_changes_nothing_of_another_organisation(world, route):
    before, tried = await world.owners_rows(), set()
    for things in world.things:
        never_were = things | {name: uuid4() for name in things if name.endswith("_id") and name != "user_id"}
        for request, in_vain in zip(route.requests(things), route.requests(never_were), strict=True):
            if str(request) in tried:
                continue
            tried.add(str(request))
            callers = world.namesakes()
            if route.takes_an_id and str(route) not in cases.FOR_ADMINS:
                # No admin reads another user's chats or notes, even in their own organisation.
                callers.append(world.stack.user("boss", admin=True, org=ORG))
            for caller in callers:
                response = await asyncio.wait_for(caller.request(**request), 30)
                assert response.status_code < 500
                assert SECRET not in response.text
                assert things["turn_id"] not in response.text
                assert not OWNER_KEY.search(response.text)
                if route.takes_an_id or route.method == "GET":
                    expected = await caller.at(world.empty.gateways[0].url).request(**in_vain)
                    assert (response.status_code, response.text) == (expected.status_code, expected.text)
                if route.takes_an_id:
                    assert response.status_code in ({403, 404} if str(route) in cases.FOR_ADMINS else {404})
    assert await world.owners_rows() == before


@pytest.mark.slow
@pytest.mark.parametrize("route", [route for route in ROUTES if route.method == "GET"], ids=str)
async def test_the_same_reads_work_for_the_owner_and_show_no_owner_key(world, route):
    owner, statuses = world.stack.user(NAME, admin=True, org=ORG), set()
    # The named chat has a live turn, whose stream would not end.
    for request in route.requests(world.things[0] | {"chat": "at rest"}):
        response = await owner.request(**request)
        statuses.add(response.status_code)
        assert not OWNER_KEY.search(response.text)
    assert statuses == {403} if str(route) in cases.FOR_THE_OPERATOR else statuses & {200, 204}


@pytest.mark.slow
@pytest.mark.parametrize("name", [tool.name for tool in BUILT_IN])
async def test_a_tool_finds_and_changes_nothing_of_another_organisation(world, name):
    before = await world.owners_rows()
    for arguments in fill(cases.TOOLS[name], world.things[0]):
        for caller in world.namesakes():
            world.model.script(Call(name, arguments), "done")
            (result,) = (await caller.ask("please")).of("tool_call_result")
            assert not re.search(f"{SECRET}|{SHARED}", json.dumps(result))
            assert not OWNER_KEY.search(json.dumps(world.model.requests[-1].body))
    assert await world.owners_rows() == before


@pytest.mark.slow
async def test_a_job_neither_reads_nor_finds_anything_of_another_organisation(world):
    before, (user, admin) = await world.owners_rows(), world.namesakes()
    time = "2025-01-01T00:00:00Z"
    root = {"id": "1", "parent_id": None, "session_id": "1", "role": "system", "content": ""}
    times = {"created_at": time, "updated_at": time}
    # It claims the id and the name of the owner's chat.
    chat = {"id": str(world.things[0]["chat_id"]), "key": "standup", "title": "mine", **times}
    job, file = await asyncio.gather(imported(user, chat | {"messages": [root | times]}), exported(admin))
    assert (job["counts"]["chats"], job["skipped"]) == (1, [])
    assert [each["key"] for each in (await user.get("/v1/chats"))["items"]] == ["standup"]
    archive = ZipFile(io.BytesIO(file))
    assert archive.namelist() == ["manifest.json", "notes.json"]
    assert json.loads(archive.read("notes.json")) == []
    assert json.loads(archive.read("manifest.json"))["user"] == NAME
    assert await world.owners_rows() == before


@pytest.mark.slow
@each_route
async def test_every_route_needs_a_token_before_it_reads_a_body(world, route):
    url = world.stack.gateways[0].url + fill(route.path, world.things[0])
    response = await world.stack.http.request(route.method, url, content=b"{not json")
    assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
