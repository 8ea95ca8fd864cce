"""Nothing is stored for a user who was erased or moved after their request began."""

import asyncio
import json
from contextlib import asynccontextmanager
from uuid import uuid4

import pytest

from gateway.accounts import erase
from gateway.accounts.move import move_user
from gateway.accounts.tables import owned_tables
from gateway.auth.authenticator import Authenticator
from gateway.auth.keys import create_key
from indexer.embedding import remote
from shared.errors import Conflict
from tests.gateway.notes.helpers import put
from tests.support.belongings import all_rows
from tests.support.waiting import eventually

LATE = "sent-too-late"
WRITES = {
    "turn": ("POST", "/v1/turns", json.dumps({"message": LATE})),
    "completion": (
        "POST",
        "/v1/chat/completions",
        json.dumps({"messages": [{"role": "user", "content": LATE}]}),
    ),
    "hook": ("POST", "/api/chat", json.dumps({"message": LATE, "sessionId": "thread"})),
    "chat": ("POST", "/v1/chats", json.dumps({"title": LATE})),
    "note": ("PUT", "/v1/notes/late.md", LATE),
    "attachment": ("POST", "/v1/attachments?name=late.txt", LATE),
    "import": ("POST", "/v1/imports", "[]"),
}


def new_name():
    return f"n{uuid4().hex[:12]}"


def transaction(stack):
    return stack.gateways[0].app.state.gateway.db.transaction()


async def tables_with(stack, text):
    return {table for table, row in await all_rows(stack) if text in row} - {"audit_log"}


async def with_a_key(stack, name, org=None, admin=False):
    user = stack.user(name, org=org)
    async with transaction(stack) as conn:
        user.token = await create_key(conn, name, admin, org)
    return user


@pytest.fixture
def slow_request(monkeypatch):
    """Holds back the body of a request whose caller has been identified, until the block ends."""
    identified, user_for = [], Authenticator.user_for

    async def noting(authenticator, token, **options):
        user = await user_for(authenticator, token, **options)
        identified.append(token)
        return user

    monkeypatch.setattr(Authenticator, "user_for", noting)

    @asynccontextmanager
    async def slow_request(user, method, path, body):
        may_go_on = asyncio.Event()

        async def content():
            yield b""
            await may_go_on.wait()
            yield body.encode()

        identified.clear()
        response = asyncio.create_task(user.request(method, path, content=content()))
        await eventually(lambda: user.token in identified)
        try:
            yield response
        finally:
            may_go_on.set()
            await response

    return slow_request


def refusal_in(request):
    response = request.result()
    return response.status_code, response.is_error and response.json()["error"]["code"]


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("erased", ["user", "org"])
async def test_a_body_that_ends_after_an_erasure_is_not_stored(stack, operator, slow_request, write, erased):
    user = stack.user(new_name(), org=(org := new_name()))
    paths = {"user": f"/v1/users/{user.id}?org={org}", "org": f"/v1/orgs/{org}"}
    await user.get("/v1/me")
    async with slow_request(user, *WRITES[write]) as request:
        await operator.call("DELETE", paths[erased])
    assert refusal_in(request) == (403, "user_removed")
    assert await tables_with(stack, org if erased == "org" else user.id) == set()


async def test_an_erased_user_may_start_afresh_but_not_with_an_earlier_request(stack, operator, slow_request):
    user = stack.user(new_name())
    await user.get("/v1/me")
    async with slow_request(user, *WRITES["hook"]) as request:
        await operator.delete(f"/v1/users/{user.id}")
        afresh = await user.request("POST", "/api/chat", json={"message": "anew", "sessionId": "thread"})
    assert afresh.is_success
    assert refusal_in(request) == (403, "user_removed")
    assert await tables_with(stack, LATE) == set()


async def test_a_late_note_does_not_replace_one_of_the_user_who_started_afresh(stack, operator, slow_request):
    user = stack.user(new_name())
    async with slow_request(user, *WRITES["note"]) as request:
        await operator.delete(f"/v1/users/{user.id}")
        await put(user, "late.md", "anew")
    assert refusal_in(request) == (403, "user_removed")


async def test_an_erased_admins_late_note_is_not_stored_for_the_organisation(stack, operator, slow_request):
    admin = stack.user(new_name(), admin=True, org=(org := new_name()))
    await put(admin, "@org/rules.md", "the rules")
    async with slow_request(admin, "PUT", "/v1/notes/@org/rules.md", LATE) as request:
        await operator.delete(f"/v1/users/{admin.id}", org=org)
    assert refusal_in(request) == (403, "user_removed")


async def test_nothing_is_stored_while_an_erasure_is_under_way(stack, operator, monkeypatch):
    user, drop_points, refusals = stack.user(new_name()), erase._drop_points, []
    await user.ask("hello")

    async def with_a_request_in_between(*arguments):
        refusals.append((await user.request("POST", "/v1/chats", json={})).status_code)
        await drop_points(*arguments)

    monkeypatch.setattr(erase, "_drop_points", with_a_request_in_between)
    await operator.delete(f"/v1/users/{user.id}")
    assert refusals == [403]
    assert await tables_with(stack, user.id) == set()


async def test_an_admin_can_erase_themselves(stack):
    admin = await with_a_key(stack, new_name(), new_name(), admin=True)
    await admin.ask("hello")
    await admin.delete(f"/v1/users/{admin.id}")
    assert await tables_with(stack, admin.id) == set()


async def test_an_embedding_that_begins_after_an_erasure_is_billed_without_the_name(
    stack, operator, monkeypatch
):
    user, open_call = stack.user(new_name(), org=(org := new_name())), remote.open_call

    async def after_an_erasure(conn, call):
        await operator.delete(f"/v1/users/{user.id}", org=org)
        await open_call(conn, call)

    monkeypatch.setattr(remote, "open_call", after_an_erasure)
    await put(user, "note.md", "a walrus")
    closed = "SELECT count(*) FROM ledger WHERE org = $1 AND status = 'done'"
    await eventually(lambda: stack.sql.fetchval(closed, org))
    assert await tables_with(stack, user.id) == set()


@pytest.mark.parametrize("write", ["turn", "note", "attachment"])
@pytest.mark.parametrize("token", ["key", "jwt"])
async def test_a_body_that_ends_after_a_move_is_not_stored(stack, slow_request, write, token):
    user = await with_a_key(stack, name := new_name())
    async with (
        slow_request(user if token == "key" else stack.user(name), *WRITES[write]) as request,
        transaction(stack) as conn,
    ):
        await move_user(conn, name, "hooli", None)
    assert refusal_in(request) == (403, "user_removed")
    assert await tables_with(stack, f'"{name}"') == set()


async def test_a_request_that_begins_just_before_a_move_commits_is_not_stored(stack, slow_request):
    user = await with_a_key(stack, name := new_name())
    late = slow_request(user, *WRITES["chat"])
    async with transaction(stack) as conn:
        await move_user(conn, name, "hooli", None)
        during = await user.request("POST", "/v1/chats", json={})
        request = await late.__aenter__()
    await late.__aexit__(None, None, None)

    assert (during.status_code, refusal_in(request)) == (503, (403, "user_removed"))
    await user.post("/v1/chats")
    assert await tables_with(stack, f'"{name}"') == set()


async def test_a_move_that_is_refused_stops_no_request(stack, model, slow_request):
    user = await with_a_key(stack, name := new_name())
    model.script(["So far", asyncio.Event()])
    async with user.start("go") as turn, slow_request(user, *WRITES["chat"]) as request:
        await turn.until_answer("So far")
        with pytest.raises(Conflict):
            async with transaction(stack) as conn:
                await move_user(conn, name, "hooli", None)
    assert request.result().is_success
    await user.abort(turn.turn_id)
    await user.delete(f"/v1/chats/{request.result().json()['id']}", purge=True)


async def test_a_user_and_their_organisation_get_a_row_with_their_first_write(stack, operator):
    user = stack.user(new_name(), org=(org := new_name()))
    rows = "SELECT (SELECT count(*) FROM users WHERE org = $1), count(*) FROM orgs WHERE org = $1"
    await operator.call("PUT", f"/v1/users/{user.id}/limits", params={"org": org}, json={"live_turns": 5})
    assert tuple(await stack.sql.fetchrow(rows, org)) == (0, 0)
    await asyncio.gather(*(user.post("/v1/chats") for _ in range(4)), put(user, "note.md", "text"))
    assert tuple(await stack.sql.fetchrow(rows, org)) == (1, 1)


async def test_every_owned_table_checks_the_owner_of_a_new_row(stack):
    checked = await stack.sql.fetch(
        "SELECT tgrelid::regclass::text FROM pg_trigger WHERE tgname = 'check_owner'"
    )
    # These are written by the check itself, or only together with a row of a table that has it.
    unchecked = {"users", "orgs", "spending", "turn_starts", "note_tasks"}
    # `emit_event_v1` leaves out an owner who is being erased, whose turns must still be able to end.
    unchecked.add("webhook_deliveries")
    assert {table for (table,) in checked} == {table.name for table, _ in owned_tables()} - unchecked


async def test_a_key_that_the_gateway_knows_follows_its_user_into_an_organisation(stack):
    user, org = await with_a_key(stack, new_name()), new_name()
    await user.get("/v1/chats")
    async with transaction(stack) as conn:
        await move_user(conn, user.id, org, None)
    turn = await user.post("/v1/turns", message="after the move", stream=False, wait=30)
    assert await stack.sql.fetchval("SELECT org FROM turns WHERE id = $1", turn["id"]) == org
