"""Admins list their users, give them keys and groups, and disable them, by API and by command."""

import asyncio
import csv
import io
import time

import httpx
import jwt
import pytest
from pydantic import SecretStr
from websockets import ConnectionClosed

from anabranch.testing.steps import Call
from shared.owners import owner_key
from tests.anabranch.running import Shell
from tests.gateway.protocols.openai.test_responses_socket import raw_socket
from tests.gateway.test_revocation import breaks
from tests.support.client import Client, token_for
from tests.support.stack import Stack, stack_settings
from tests.support.waiting import eventually

DISABLED = (403, "user_disabled")


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model):
    claims = {"jwt_org_claim": "org_id", "jwt_groups_claim": "realm.groups"}
    async with Stack(await new_settings(**stack_settings(scripted_model), **claims)) as stack:
        for _ in range(2):
            await stack.add_gateway()
        await stack.add_worker()
        yield stack


@pytest.fixture
def boss(stack, org):
    return stack.user("boss", admin=True, org=org)


@pytest.fixture
def shell(stack, tmp_path):
    return Shell(tmp_path, ANABRANCH_DATABASE_URL=stack.settings.database_url)


async def keyed(admin, name, /, **fields):
    made = await admin.post("/v1/keys", user=name, **fields)
    return Client(admin.http, admin.url, name, made["key"])


def change(admin, name, **fields):
    return admin.call("PATCH", f"/v1/users/{name}", json=fields)


async def listed(caller, path, field, **params):
    """Reads a list in pages of two, and gives one field of each item."""
    values = []
    while True:
        page = await caller.get(path, limit=2, **params)
        values += [item[field] for item in page["items"]]
        if not page["next_cursor"]:
            return values
        params["cursor"] = page["next_cursor"]


async def audited(admin):
    entries = reversed((await admin.get("/v1/audit"))["items"])
    return [(entry["actor"], entry["action"], entry["target"]) for entry in entries]


async def public_link(user):
    share = await user.post(f"/v1/chats/{(await user.ask('hi')).chat_id}/shares", audience="anyone")
    return share["id"], f"{user.url}/v1/shared/{share['token']}"


async def test_the_operator_makes_an_organisation_and_its_admin_changes_single_settings(
    stack, operator, org, boss
):
    path, member = f"/v1/orgs/{org}", stack.user(org=org)
    assert await operator.refusal("GET", path) == (404, "not_found")
    made = await operator.call("PUT", path, json={"retention_days": 30})
    assert made | {"created_at": None} == {
        "id": org,
        "created_at": None,
        "retention_days": 30,
        "public_shares": True,
        "support_access": False,
    }
    assert await boss.call("PUT", path, json={"support_access": True}) == made | {"support_access": True}
    assert (await member.get("/v1/me"))["support_access"] is True
    assert await boss.call("PUT", path, json=made) == await boss.get(path) == made
    assert (await boss.call("PUT", path, json={"retention_days": None}))["retention_days"] is None
    for bad in ({"retention_days": 0}, {"public_shares": None}, {"public_shares": "no"}, {"retention": 1}):
        assert await boss.refusal("PUT", path, json=bad) == (422, "invalid_request")

    assert await member.refusal("GET", path) == await member.refusal("PUT", path) == (403, "admin_only")
    assert await boss.refusal("GET", "/v1/orgs") == (403, "operator_only")
    await stack.user(org=f"{org}-seen").get("/v1/chats")
    assert {org, f"{org}-seen"} <= set(await listed(operator, "/v1/orgs", "id"))
    assert (await audited(boss))[:3] == [
        ("root", "org.create", org),
        ("root", "org.settings", f'{org} {{"retention_days":30.0}}'),
        ("boss", "org.settings", f'{org} {{"support_access":true}}'),
    ]


async def test_users_are_listed_from_their_first_request_and_a_later_one_writes_nothing(
    stack, operator, org, boss
):
    ada = stack.user("Ada", org=org)
    await ada.ask("hi")
    await stack.user("100%", org=org).get("/v1/me")
    await keyed(boss, "nevada")
    assert sorted(await listed(boss, "/v1/users", "id")) == ["100%", "Ada", "boss", "nevada"]
    assert await listed(boss, "/v1/users", "id", q="%") == ["100%"]
    seen, unseen = (await operator.get("/v1/users", org=org, q="ADA"))["items"]
    assert unseen == {"id": "nevada", "org": org, "disabled": False, "groups": [], "last_seen_at": None}

    await ada.ask("again")
    await ada.get("/v1/me")
    assert (await boss.get("/v1/users", q="ada"))["items"][0] == seen
    await stack.sql.execute(
        "UPDATE users SET last_seen_at = now() - interval '6 minutes' WHERE org = $1", org
    )
    await ada.ask("later")
    assert (await boss.get("/v1/users", q="ada"))["items"][0]["last_seen_at"] > seen["last_seen_at"]
    assert await ada.refusal("GET", "/v1/users") == (403, "admin_only")


async def test_a_read_does_not_wait_for_a_transaction_that_is_adding_its_user(stack, org):
    async with stack.sql.acquire() as conn, conn.transaction():
        await conn.execute("INSERT INTO users (user_id) VALUES ($1)", owner_key("ada", org))
        assert (await stack.user("ada", org=org).get("/v1/chats"))["items"] == []


async def test_an_admin_manages_the_keys_of_their_own_organisation_alone(stack, operator, org, boss):
    made = await boss.post("/v1/keys", user="ada", name="laptop")
    ada, deputy = Client(stack.http, boss.url, "ada", made.pop("key")), await keyed(boss, "dee", admin=True)
    roles = [
        [(await each.get("/v1/me"))[name] for name in ("org", "admin", "operator")] for each in (ada, deputy)
    ]
    assert roles == [[org, False, False], [org, True, False]]
    assert (await boss.get("/v1/keys", user="ada"))["items"] == [made]
    assert await listed(operator, "/v1/keys", "user", org=org) == ["ada", "dee"]

    path, stranger = f"/v1/keys/{made['id']}", stack.user(admin=True, org="another")
    for method, url in (("POST", "/v1/keys"), ("GET", "/v1/keys"), ("DELETE", path)):
        body = {"json": {"user": "ada", "admin": True}} if method == "POST" else {}
        assert await ada.refusal(method, url, **body) == (403, "admin_only")
        assert await stranger.refusal(method, url, params={"org": org}, **body) == (403, "operator_only")
    assert await stranger.refusal("DELETE", path) == (404, "not_found")
    assert await boss.refusal("POST", "/v1/keys", json={"user": ""}) == (422, "invalid_user")

    await deputy.delete(path)
    assert await ada.refusal("GET", "/v1/me") == (401, "invalid_key")
    target = f"{made['id']} for ada"
    assert {("boss", "key.create", target), ("dee", "key.revoke", target)} <= set(await audited(boss))


async def test_a_user_has_a_limited_number_of_keys_of_which_expired_ones_make_room(new_stack):
    stack = await new_stack(workers=0, jwt_org_claim="org_id", user_keys=2)
    boss, body = stack.user("boss", admin=True, org="acme"), {"user": "ada"}
    replies = await asyncio.gather(*(boss.request("POST", "/v1/keys", json=body) for _ in range(5)))
    assert sorted(reply.status_code for reply in replies) == [201, 201, 409, 409, 409]
    assert await boss.refusal("POST", "/v1/keys", json=body) == (409, "too_many_keys")
    await keyed(boss, "bob")

    expired, kept = await listed(boss, "/v1/keys", "id", user="ada")
    await stack.sql.execute("UPDATE api_keys SET expires_at = now() WHERE id = $1", expired)
    new = await boss.post("/v1/keys", **body)
    assert await listed(boss, "/v1/keys", "id", user="ada") == [kept, new["id"]]


async def test_a_key_stops_working_when_it_expires(stack, org, boss, model):
    ada = await keyed(boss, "ada", expires_in=3600)
    model.script(["before", asyncio.Event()])
    async with ada.start("hi") as turn:
        await turn.until_answer("before")
        left = "SELECT extract(epoch FROM expires_at - created_at) FROM api_keys WHERE org = $1"
        assert await stack.sql.fetchval(left, org) == 3600
        await stack.sql.execute("UPDATE api_keys SET expires_at = now() WHERE org = $1", org)
        with pytest.raises(httpx.RemoteProtocolError):
            await asyncio.wait_for(turn.next(), 8)
    assert await ada.refusal("POST", "/v1/turns", json={"message": "hi"}) == (401, "invalid_key")
    assert await ada.refusal("GET", "/v1/me") == (401, "invalid_key")


@pytest.mark.parametrize("has_key", [False, True], ids=["jwt", "key"])
async def test_a_disabled_user_is_refused_at_once_on_every_route_and_gateway(
    stack, org, boss, model, has_key
):
    ada = (await keyed(boss, "ada") if has_key else stack.user("ada", org=org)).at(stack.gateways[1].url)
    _, link = await public_link(ada)
    assert (await change(boss, "ada", disabled=True))["disabled"] is True

    for body in ({"message": "hi"}, {"message": "hi", "model": "unknown"}, {"unknown": "field"}):
        assert await ada.refusal("POST", "/v1/turns", json=body) == DISABLED
    chat = {"messages": [{"role": "user", "content": "hi"}]}
    for path in ("/v1/chat/completions", "/api/chat"):
        assert await ada.refusal("POST", path, json=chat) == DISABLED
    assert await ada.refusal("GET", "/v1/chats") == DISABLED
    assert (len(model.requests), (await stack.http.get(link)).status_code) == (1, 404)

    await change(boss, "ada", disabled=False)
    assert (await ada.ask("hi")).last["type"] == "turn_done"
    assert (await stack.http.get(link)).status_code == 200
    assert (await audited(boss))[-2:] == [("boss", "user.disable", "ada"), ("boss", "user.enable", "ada")]
    assert await boss.refusal("PATCH", "/v1/users/boss", json={"disabled": True}) == (409, "own_account")


async def test_disabling_closes_streams_and_websockets_and_aborts_turns(stack, org, boss, model):
    ada = stack.user("ada", org=org).at(stack.gateways[1].url)
    model.script(["before", asyncio.Event()])
    turn = await ada.post("/v1/turns", message="hi", stream=False)
    await ada.post("/v1/turns", message="next", chat_id=turn["chat_id"], if_busy="queue", stream=False)
    async with (
        raw_socket(ada.url, ada.token) as socket,
        stack.http.stream("GET", ada.url + turn["events_url"]) as events,
    ):
        # The row alone, so that the stream cannot end first through the abort.
        await stack.sql.execute("UPDATE users SET disabled = true WHERE org = $1", org)
        await breaks(events.aiter_lines())
        with pytest.raises(ConnectionClosed) as closed:
            await asyncio.wait_for(socket.recv(), 8)
    assert closed.value.rcvd.code == 1008
    assert (await stack.http.get(ada.url + turn["events_url"])).status_code == 403

    for disabled in (False, True):
        await change(boss, "ada", disabled=disabled)
    statuses = "SELECT array_agg(status) = '{aborted,aborted}' FROM turns WHERE org = $1"
    await eventually(lambda: stack.sql.fetchval(statuses, org))
    assert len(model.requests) == 1


async def test_nothing_is_stored_for_a_request_that_began_before_its_user_was_disabled(stack, org, boss):
    ada = stack.user("ada", org=org)

    async def slow_body():
        yield b"the first half"
        await eventually(lambda: stack.sql.fetchval("SELECT count(*) FROM users WHERE org = $1", org))
        await change(boss, "ada", disabled=True)
        yield b" and the second"

    assert await ada.refusal("PUT", "/v1/notes/late.md", content=slow_body()) == DISABLED
    assert not await stack.sql.fetch("SELECT FROM notes WHERE path = 'late.md'")


async def test_neither_an_erasure_nor_a_move_lifts_a_disabling(stack, operator, org, boss, shell, model):
    ada = stack.user("ada", org=org)
    await ada.ask("hi")
    await change(boss, "ada", disabled=True, groups=["hr"])
    assert (await shell.call("users", "move", "ada", "--from", org, "--org", f"{org}-2")).returncode == 0
    for each in (ada, stack.user("ada", org=f"{org}-2")):
        assert await each.refusal("GET", "/v1/me") == DISABLED
    assert await listed(operator, "/v1/users", "groups", org=f"{org}-2") == [[]]

    await change(boss, "ada", groups=["hr"])
    for _ in range(2):
        await boss.delete("/v1/users/ada")
    assert await ada.refusal("GET", "/v1/me") == DISABLED
    [row] = (await boss.get("/v1/users", q="ada"))["items"]
    assert (row["disabled"], row["groups"], row["last_seen_at"]) == (True, [], None)
    await change(boss, "ada", disabled=False)
    model.script(Call("write_note", {"path": "back.md", "content": "again"}))
    assert (await ada.ask("hi")).last["type"] == "turn_done"
    assert (await ada.get("/v1/notes/back.md"))["text"] == "again"


async def test_limits_can_be_set_for_someone_never_seen_who_cannot_be_erased(stack, operator, org, boss):
    reply = await boss.call("PUT", "/v1/users/ada/limits", json={"tokens_per_day": 5, "live_turns": 10**6})
    in_force = reply["in_force"]
    assert (reply["known"], in_force["tokens_per_day"]["set_by"], in_force["live_turns"]["set_by"]) == (
        False,
        "admin",
        "default",
    )
    assert await boss.refusal("DELETE", "/v1/users/ada") == (404, "not_found")
    assert await operator.refusal("DELETE", f"/v1/orgs/{org}-typo") == (404, "not_found")
    assert (await operator.get(f"/v1/orgs/{org}-typo/limits"))["known"] is False
    await stack.user("ada", org=org).get("/v1/me")
    assert (await boss.call("PUT", "/v1/users/ada/limits", json=reply))["known"] is True
    assert "user.erase" not in [action for _, action, _ in await audited(boss)]


async def test_a_spent_budget_says_so_and_a_limit_of_0_promises_no_later_time(
    stack, operator, org, boss, model
):
    ada, send = stack.user("ada", org=org), {"method": "POST", "path": "/v1/turns", "json": {"message": "hi"}}
    await ada.ask("hi")
    used = model.requests[0].usage["total_tokens"]
    await boss.call("PUT", "/v1/users/ada/limits", json={"tokens_per_day": 1})
    assert (await ada.request(**send)).json()["error"]["message"] == (
        f"Your token budget for today is spent: {used:,} of 1 tokens are used. It resets at midnight UTC. "
        "For more, ask your admin."
    )

    await operator.call("PUT", f"/v1/orgs/{org}/limits", json={"turns_per_minute": 0})
    response = await ada.request(**send)
    error = response.json()["error"]
    assert (error["code"], error["resets_at"], response.headers.get("retry-after")) == (
        "rate_limit",
        None,
        None,
    )
    assert error["message"] == (
        "Your organisation's limit `turns_per_minute` is 0, so waiting will not help. "
        "Ask the operator of this service to raise it."
    )
    by_sdk = await ada.request("POST", "/v1/responses", json={"input": "hi"})
    assert (by_sdk.status_code, by_sdk.headers["x-should-retry"]) == (429, "false")


async def test_groups_come_from_the_token_and_the_admin_and_reach_the_turn_as_of_each_request(
    stack, org, boss, model
):
    ada = Client(
        stack.http, boss.url, "ada", token_for("ada", org_id=org, realm={"groups": ["sales team", 7, None]})
    )

    async def in_turn(turn_id):
        return await stack.sql.fetchval(
            "SELECT ARRAY(SELECT jsonb_array_elements_text(spec -> 'groups')) FROM turns WHERE id = $1",
            turn_id,
        )

    assert (await change(boss, "ada", groups=["hr", "7", "hr"]))["groups"] == ["7", "hr"]
    assert (await ada.get("/v1/me"))["groups"] == ["7", "hr", "sales team"]
    model.script(Call("ask"))
    turn = await ada.post("/v1/turns", message="hi", tools=[{"name": "ask"}], stream=False, wait=30)
    assert await in_turn(turn["id"]) == ["7", "hr", "sales team"]

    await change(boss, "ada", groups=[])
    await ada.post(f"/v1/turns/{turn['id']}/resume", calls=[{"id": turn["calls"][0]["id"], "result": "1"}])
    assert await in_turn(turn["id"]) == (await ada.get("/v1/me"))["groups"] == ["7", "sales team"]
    await ada.get(f"/v1/turns/{turn['id']}", wait=30)
    assert await boss.refusal("PATCH", "/v1/users/ada", json={"groups": [""]}) == (422, "invalid_group")
    assert await ada.refusal("PATCH", "/v1/users/ada", json={"groups": ["hr"]}) == (403, "admin_only")
    assert await audited(boss) == [
        ("boss", "user.groups", 'ada ["7","hr"]'),
        ("boss", "user.groups", "ada []"),
    ]


async def test_an_admin_sees_and_revokes_members_links_and_can_close_the_public_ones(stack, org, boss):
    ada, bob = stack.user("ada", org=org), stack.user("bob", org=org)
    share_id, link = await public_link(ada)
    [shown] = (await boss.get("/v1/shares", all=True))["items"]
    assert shown.keys() == {"id", "user", "org", "chat_id", "audience", "created_at", "expires_at"}
    assert (shown["id"], shown["user"], (await boss.get("/v1/shares"))["items"]) == (share_id, "ada", [])
    assert await bob.refusal("GET", "/v1/shares", params={"all": True}) == (403, "admin_only")
    assert await bob.refusal("DELETE", f"/v1/shares/{share_id}") == (404, "not_found")

    await boss.call("PUT", f"/v1/orgs/{org}", json={"public_shares": False})
    assert (await stack.http.get(link)).status_code == 401
    assert (await bob.get(link.removeprefix(bob.url)))["title"] == "hi"
    refused = await ada.refusal("POST", f"/v1/chats/{shown['chat_id']}/shares", json={"audience": "anyone"})
    assert refused == (403, "audience_not_allowed")

    await boss.delete(f"/v1/shares/{share_id}")
    assert await bob.refusal("GET", link.removeprefix(bob.url)) == (404, "not_found")
    assert (await audited(boss))[-1] == ("boss", "share.revoke", share_id)


async def test_the_audit_log_is_also_a_csv_file_whose_text_stays_text(org, boss):
    for name in ("=1+1", "ada"):
        await change(boss, name, disabled=True)
    response = await boss.request("GET", "/v1/audit", params={"format": "csv", "limit": 1})
    header, *rows = csv.reader(io.StringIO(response.content.decode("utf-8-sig")))
    assert header == ["at", "actor", "actor_org", "action", "target", "org"]
    assert [row[1:] for row in rows] == [
        ["boss", org, "user.disable", name, org] for name in ("ada", "'=1+1")
    ]
    assert await listed(boss, "/v1/audit", "target", since=rows[0][0]) == ["ada"]
    assert await listed(boss, "/v1/audit", "target", until=rows[0][0]) == ["=1+1"]


async def test_the_commands_do_what_the_api_does(stack, org, boss, shell):
    async def run(*arguments):
        done = await shell.call(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    line = f"{org}  retention_days=7  public_shares=true  support_access=true"
    assert await run("orgs", "set", org, "--retention-days", 7, "--support-access") == line
    assert line in await run("orgs", "list")
    assert "retention_days=default" in await run("orgs", "set", org, "--retention-days", "default")
    assert (await shell.call("orgs", "set", org, "--retention-days", "soon")).returncode == 1

    key = await run("keys", "create", "ada", "--org", org, "--name", "laptop", "--expires-in", 60)
    assert f"ada  in {org}  (laptop)  until " in await run("keys", "list", "--org", org, "--user", "ada")
    ada = Client(stack.http, boss.url, "ada", key)
    share_id, link = await public_link(ada)
    assert (await run("shares", "list", "--org", org)).startswith(share_id)
    await run("shares", "revoke", share_id)
    assert (await stack.http.get(link)).status_code == 404

    await run("users", "groups", "ada", "hr", "sales", "--org", org)
    await run("users", "disable", "ada", "--org", org)
    assert (await run("users", "list", "--org", org)).endswith(f"disabled  ada  in {org}  groups: hr, sales")
    assert await ada.refusal("GET", "/v1/me") == DISABLED
    await run("users", "enable", "ada", "--org", org)
    assert (await ada.get("/v1/me"))["groups"] == ["hr", "sales"]
    by_command = {action for actor, action, _ in await audited(boss) if actor is None}
    assert by_command == {
        "org.create",
        "org.settings",
        "key.create",
        "share.revoke",
        "user.groups",
        "user.disable",
        "user.enable",
    }


async def test_tokens_of_both_secrets_work_during_a_rotation(stack):
    old_secret, new_secret = stack.settings.jwt_secret, SecretStr("a new secret " * 5)

    async def statuses(**secrets):
        gateway = await stack.add_gateway(**secrets)
        claims = {"sub": "ada", "exp": time.time() + 60}
        keys = (old_secret.get_secret_value(), new_secret.get_secret_value(), "no secret of ours " * 4)
        callers = [Client(stack.http, gateway.url, "ada", jwt.encode(claims, key)) for key in keys]
        return [(await each.request("GET", "/v1/me")).status_code for each in callers]

    assert await statuses(jwt_secret=new_secret, jwt_previous_secret=old_secret) == [200, 200, 401]
    assert await statuses(jwt_secret=new_secret) == [401, 200, 401]
