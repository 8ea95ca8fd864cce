"""Every route, taken from the app's own table, is tried on another user's things."""

import asyncio
import itertools
import re
from uuid import uuid4

import pytest

from gateway.app import create_app
from shared.settings import Settings

SECRET = "zanzibar"
OPEN = {"/healthz", "/readyz"}
ROUTES = [
    (method.upper(), path, operation)
    for path, methods in create_app(Settings(model="offline")).openapi()["paths"].items()
    for method, operation in methods.items()
    if path not in OPEN
]
# A route that takes a body needs one here, or its test fails.
BODIES = {
    "POST /v1/turns": [{"message": "hi", "chat_id": "{chat_id}"}],
    "POST /v1/messages/{message_id}/edit": [{"message": "hi"}],
    "POST /v1/messages/{message_id}/regenerate": [{"if_busy": "interrupt"}],
    "POST /v1/turns/{turn_id}/abort": [{}],
    "POST /v1/chats": [{}],
    "PATCH /v1/chats/{chat_id}": [{"title": "mine now"}],
    "POST /v1/chats/{chat_id}/shares": [{"audience": "anyone"}],
    "PUT /v1/notes/{path}": [{}],
    "POST /api/chat": [
        {"message": "hi", "sessionId": "{chat}"},
        {
            "messages": [{"id": "{message_id}", "role": "user", "content": "hi"}],
            "stream": True,
            "sessionId": "{chat_id}",
        },
    ],
    "POST /api/ai-sdk": [
        {
            "id": "{chat}",
            "trigger": "submit-message",
            "messages": [{"id": "{message_id}", "role": "user", "parts": [{"type": "text", "text": "hi"}]}],
        },
    ],
}
each_route = pytest.mark.parametrize(
    ("method", "path", "operation"), ROUTES, ids=[f"{m} {p}" for m, p, _ in ROUTES]
)


def fill(template, things):
    if isinstance(template, dict):
        return {key: fill(value, things) for key, value in template.items()}
    if isinstance(template, list):
        return [fill(value, things) for value in template]
    return template.format(**things) if isinstance(template, str) else template


@pytest.fixture(scope="module")
async def victim(shared_stack, scripted_model):
    """A user with one thing of every kind, and the ids of those things by the names that routes give them."""
    user = shared_stack.user()
    scripted_model.clear()
    ended = await user.ask(SECRET)
    deleted = await user.ask(SECRET, chat_id=ended.chat_id)
    await user.delete(f"/v1/messages/{deleted.question_id}")
    binned = await user.ask(SECRET)
    await user.delete(f"/v1/chats/{binned.chat_id}")
    for text in (SECRET, f"{SECRET} again"):
        await user.call("PUT", "/v1/notes/diary.md", content=text)
    revision = (await user.get("/v1/note-revisions", path="diary.md"))["items"][-1]["id"]
    scripted_model.script([SECRET, asyncio.Event()])
    body = {"message": SECRET, "sessionId": "standup", "on_disconnect": "continue"}
    async with user.open("POST", "/api/chat", json=body) as live:
        await live.until_answer(SECRET)
    share = await user.post(f"/v1/chats/{ended.chat_id}/shares")
    common = {
        "share_id": share["id"],
        "token": share["token"],
        "user_id": user.id,
        "org": "acme",
        "path": "diary.md",
        "revision_id": revision,
        "chat": "standup",
    }
    return [
        {**common, "chat_id": turn.chat_id, "turn_id": turn.turn_id, "message_id": turn.question_id}
        for turn in (ended, deleted, binned, live)
    ]


async def rows_of(stack, user_id):
    queries = [
        "SELECT * FROM chats c JOIN chat_messages m ON m.chat_id = c.id WHERE user_id = $1 ORDER BY m.id",
        "SELECT id, status, abort_requested_at FROM turns WHERE user_id = $1 ORDER BY id",
        "SELECT * FROM shares WHERE user_id = $1",
        "SELECT * FROM ledger WHERE user_id = $1 ORDER BY id",
    ]
    owner = stack.user(user_id)
    notes = [await owner.get("/v1/notes/diary.md"), await owner.get("/v1/note-revisions", path="diary.md")]
    return [notes, *[await stack.sql.fetch(query, user_id) for query in queries]]


@each_route
async def test_no_route_shows_or_changes_another_users_things(stack, victim, method, path, operation):
    before = await rows_of(stack, victim[0]["user_id"])
    names = {each["name"] for each in operation.get("parameters", ()) if each["in"] == "query"}
    bodies = BODIES[f"{method} {path}"] if "requestBody" in operation else [None]
    switches = [{}, *({name: True} for name in names & {"deleted", "purge", "all"})]
    by_id = re.search(r"\{(chat|turn|message|revision|share)_id}", path) or path == "/v1/turns"

    for things, body, switch in itertools.product(victim, bodies, switches):
        filters = {"chat_id": things["chat_id"], "path": "diary.md", "q": SECRET[:-1]}
        params = {name: value for name, value in filters.items() if name in names} | switch
        # Who has a share's token may read it, if they are in its organisation.
        things = things | {"token": things["token"][:-1]}
        response = await stack.user().request(
            method, fill(path, things), params=params, json=fill(body, things)
        )
        # Search needs an indexer, which this stack lacks; tests/notes has that route.
        assert response.status_code < 500 or path == "/v1/search"
        assert SECRET not in response.text
        assert not any(str(things[name]) in response.text for name in ("turn_id", "user_id"))
        if by_id:
            never_was = {name: uuid4() if name.endswith("_id") else value for name, value in things.items()}
            never_was["revision_id"] = 10**9 if isinstance(things["revision_id"], int) else uuid4()
            other = await stack.user().request(
                method, fill(path, never_was), params=params, json=fill(body, never_was)
            )
            assert (response.status_code, response.json()) == (404, other.json())
    assert await rows_of(stack, victim[0]["user_id"]) == before


@each_route
async def test_every_route_needs_a_token_before_it_reads_a_body(stack, victim, method, path, operation):
    response = await stack.http.request(
        method, stack.gateways[0].url + fill(path, victim[0]), content=b"{not json"
    )
    assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
