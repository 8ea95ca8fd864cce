from contextlib import AsyncExitStack
from uuid import uuid4

import pytest

from tests.agent_worker.agents.helpers import approval, decide
from tests.support.proxy import Link
from tests.support.waiting import eventually
from tests.system.events.helpers import feed_of, operator_of, waiting_turn


def types_in(feed):
    return [event["type"] for event in feed.events]


async def test_a_feed_on_another_gateway_has_its_own_users_events_in_order(stack, model):
    user, namesake = stack.user("ada", org=uuid4().hex), stack.user("ada", org=uuid4().hex)
    async with feed_of(user.at(stack.gateways[1].url)) as feed, feed_of(namesake) as other_feed:
        turn = await waiting_turn(user, model)
        await decide(user, turn["id"], approval(turn["calls"][0]))
        await eventually(lambda: any(event["type"] == "turn.done" for event in feed.events))
        of_turn = [event for event in feed.events if event["data"].get("turn_id") == turn["id"]]
        assert [event["type"] for event in of_turn] == ["turn.started", "turn.waiting", "turn.done"]
        assert {event["data"]["chat_id"] for event in feed.events} == {turn["chat_id"]}

        own = await namesake.post("/v1/chats")
        await eventually(lambda: other_feed.events)
        assert [event["data"]["chat_id"] for event in other_feed.events] == [own["id"]]


async def test_every_change_to_a_chat_is_announced(user, model):
    first = await user.ask("one")
    await user.edit(first.question_id, "two")
    chat, question = f"/v1/chats/{first.chat_id}", f"/v1/messages/{first.question_id}"
    rating = f"/v1/messages/{first.answer_id}/feedback"
    waiting = await waiting_turn(user, model)
    async with feed_of(user) as feed:
        for method, path, body in (
            ("PATCH", chat, {"title": "Mine"}),
            # This message is not on the active path.
            ("DELETE", question, None),
            ("POST", f"{question}/restore", None),
            ("POST", f"{question}/activate", None),
            ("PUT", rating, {"rating": "up"}),
            ("DELETE", rating, None),
            ("DELETE", chat, None),
            ("POST", f"{chat}/restore", None),
            ("DELETE", f"{chat}?purge=true", None),
        ):
            await user.call(method, path, json=body)
            await feed.next("chat.changed", chat_id=first.chat_id)

        held = await user.post(
            "/v1/turns", message="x", chat_id=waiting["chat_id"], if_busy="queue", stream=False
        )
        await eventually(lambda: feed.events)
        assert [event["type"] for event in feed.events] == ["chat.changed"]
        await user.abort(waiting["id"])
        await feed.next("turn.started", turn_id=held["id"])


async def test_changes_to_notes_memories_schedules_and_shares_are_announced(user):
    chat_id = (await user.ask("one")).chat_id
    async with feed_of(user) as feed:
        for type_, path, body in (
            ("memory.changed", "/v1/memories", {"text": "Rows."}),
            ("schedule.changed", "/v1/schedules", {"message": "Hi", "cron": "0 9 1 1 *", "timezone": "UTC"}),
            ("share.changed", f"/v1/chats/{chat_id}/shares", {}),
        ):
            made = await user.post(path, **body)
            await feed.next(type_)
            await user.delete(f"/v1/{path.rpartition('/')[2]}/{made['id']}")
            await feed.next(type_)
        for method in ("PUT", "DELETE"):
            await user.call(method, "/v1/notes/a.md", content="Text.")
            await feed.next("note.changed")


async def test_an_admins_act_reaches_the_admins_of_that_organisation_and_the_operator(stack):
    org = uuid4().hex
    actor, colleague = (stack.user(admin=True, org=org) for _ in range(2))
    member = stack.user(org=org)
    others = member, stack.user(admin=True, org=uuid4().hex), stack.user()
    async with AsyncExitStack() as feeds:
        own, operators, *closed_to_it = [
            await feeds.enter_async_context(feed_of(each))
            for each in (colleague, await operator_of(stack), *others)
        ]
        for action, method, path, body in (
            ("agent.publish", "PUT", "/v1/agents/desk", {"prompt": "Be brief."}),
            ("user.add", "PATCH", "/v1/users/new", {}),
            ("user.disable", "PATCH", "/v1/users/new", {"disabled": True}),
        ):
            await actor.call(method, path, json=body)
            for feed in (own, operators):
                event = await feed.next("org.changed", action=action, org=org)
                assert event["data"] == {"org": org, "user_id": None, "action": action}

        await actor.call("PUT", "/v1/notes/@org/a.md", content="Text.")
        await own.next("note.changed")
        while (await colleague.get("/v1/notes/@org/a.md"))["status"] != "indexed":
            await own.next("note.changed")

        for user, feed in zip(others, closed_to_it, strict=True):
            await user.post("/v1/chats")
            await eventually(lambda feed=feed: "chat.changed" in types_in(feed))
            assert types_in(feed) == ["account.changed"] * (user is member) + ["chat.changed"]


async def test_a_member_hears_of_what_an_admin_changes_for_them_and_of_nothing_else(stack):
    org = uuid4().hex
    admin, operator = stack.user(admin=True, org=org), await operator_of(stack)
    member, colleague, outsider = stack.user(org=org), stack.user(org=org), stack.user(org=uuid4().hex)
    async with feed_of(member) as own, feed_of(colleague) as colleagues, feed_of(outsider) as outsiders:

        async def heard(user, feed):
            """Events come in order, so all the earlier ones have come once a new memory's has."""
            await user.post("/v1/memories", text=uuid4().hex)
            await eventually(lambda: "memory.changed" in types_in(feed))
            *earlier, _ = types_in(feed)
            feed.events.clear()
            return earlier

        for actor, method, path, body, listeners in (
            (admin, "PUT", "/v1/agents/desk?draft=true", {"prompt": "Be brief."}, ()),
            (admin, "POST", "/v1/agents/desk/publish", {"version": 1}, (member, colleague)),
            (admin, "DELETE", "/v1/agents/desk", None, (member, colleague)),
            (admin, "PUT", f"/v1/orgs/{org}", {"public_shares": False}, (member, colleague)),
            (operator, "PUT", f"/v1/orgs/{org}/limits", {"tokens_per_day": 900}, (member, colleague)),
            (admin, "PUT", f"/v1/users/{member.id}/limits", {"tokens_per_day": 500}, (member,)),
            (admin, "PATCH", f"/v1/users/{member.id}", {"groups": ["sales"]}, (member,)),
        ):
            await actor.call(method, path, json=body)
            for user, feed in ((member, own), (colleague, colleagues), (outsider, outsiders)):
                assert await heard(user, feed) == ["account.changed"] * (user in listeners), path


async def test_a_user_hears_that_an_admin_has_revoked_their_link(stack):
    org = uuid4().hex
    admin, member = stack.user(admin=True, org=org), stack.user(org=org)
    turn = await member.post("/v1/turns", message="Hello", stream=False, wait=30)
    share = await member.post(f"/v1/chats/{turn['chat_id']}/shares")
    async with feed_of(member) as feed:
        await admin.call("DELETE", f"/v1/shares/{share['id']}")
        assert (await feed.next("share.changed"))["data"] == {"org": org, "user_id": member.id}


async def test_a_job_is_announced_as_it_is_added_makes_progress_and_is_removed(stack, user):
    job_id = uuid4()
    async with feed_of(user) as feed:
        # No worker takes a job whose file is still being uploaded.
        add = "INSERT INTO jobs (id, user_id, admin, kind, status) VALUES ($1, $2, false, 'import', $3)"
        await stack.sql.execute(add, job_id, user.id, "uploading")
        await feed.next("job.changed", job_id=str(job_id))
        await stack.sql.execute("""UPDATE jobs SET progress = '{"done": 1}' WHERE id = $1""", job_id)
        await feed.next("job.changed", job_id=str(job_id))
        await user.call("DELETE", f"/v1/jobs/{job_id}")
        event = await feed.next("job.changed")
    assert event["data"] == {"org": None, "user_id": user.id, "job_id": str(job_id)}


async def test_a_user_has_few_feeds_across_gateways_and_nothing_is_stored_without_one(stack, user):
    async with feed_of(user), feed_of(user.at(stack.gateways[1].url)):
        assert await user.refusal("GET", "/v1/events") == (429, "feed_limit")
    await eventually(lambda: stack.sql.fetchval("SELECT NOT EXISTS (SELECT FROM feeds)"))
    count = "SELECT last_value, is_called FROM feed_events_id_seq"
    before = await stack.sql.fetchrow(count)
    await user.ask("hi")
    assert await stack.sql.fetchrow(count) == before


async def test_a_feed_closes_when_its_user_is_disabled(stack, user):
    async with feed_of(user) as feed:
        await (await operator_of(stack)).call("PATCH", f"/v1/users/{user.id}", json={"disabled": True})
        await feed.closed()
    assert await user.refusal("GET", "/v1/events") == (403, "user_disabled")


@pytest.mark.slow
async def test_a_feed_closes_when_its_user_is_erased(stack, user):
    async with feed_of(user) as feed:
        await (await operator_of(stack)).delete(f"/v1/users/{user.id}")
        await feed.closed()


async def test_a_feed_closes_when_its_backlog_is_full_and_when_its_gateway_stops(stack, user):
    gateway = await stack.add_gateway(feed_backlog=2)
    stack.gateways.remove(gateway)
    async with feed_of(user.at(gateway.url)) as feed:
        three_chats = "SELECT create_chat_v1($1, NULL, NULL, '', NULL) FROM generate_series(1, 3)"
        await stack.sql.execute(three_chats, user.id)
        await feed.closed()
    async with feed_of(user.at(gateway.url)) as feed:
        await gateway.stop()
        await feed.closed()


async def test_a_feed_closes_when_postgres_is_lost(stack, user):
    async with Link(stack.settings.database_url) as link:
        gateway = await stack.add_gateway(database_url=link.url)
        stack.gateways.remove(gateway)
        async with feed_of(user.at(gateway.url)) as feed:
            link.cut()
            await feed.closed()
        await gateway.stop()


async def test_waiting_turns_are_listed_for_their_user_and_by_ids_for_an_admin(stack, model):
    org = uuid4().hex
    user, admin, outsider = stack.user(org=org), stack.user(admin=True, org=org), stack.user(org=uuid4().hex)
    await user.ask("this one has ended")
    first, second, _ = [await waiting_turn(each, model) for each in (user, user, outsider)]

    async def waiting(caller, **params):
        return await caller.get("/v1/turns", status="waiting", **params)

    page = await waiting(user, limit=1)
    found = page["items"] + (await waiting(user, cursor=page["next_cursor"]))["items"]
    assert [(each["id"], each["calls"]) for each in found] == [(t["id"], t["calls"]) for t in (first, second)]
    assert (await waiting(admin))["items"] == []
    assert await user.refusal("GET", "/v1/turns?status=waiting&all=true") == (403, "admin_only")

    await user.abort(first["id"])
    ids = [{"id": second["id"], "chat_id": second["chat_id"], "user_id": user.id, "org": org}]
    assert (await waiting(admin, all=True))["items"] == ids
    assert (await waiting(await operator_of(stack), all=True, org=org))["items"] == ids
