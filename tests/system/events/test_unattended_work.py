"""The events of schedules and of sub-agents."""

from uuid import uuid4

import pytest

from agent_worker.purge import purge_bin
from agent_worker.retention import erase_idle_chats
from anabranch.testing.steps import Call
from tests.agent_worker.portability.helpers import exported, imported
from tests.agent_worker.sub_agents.helpers import ask, children_of, play
from tests.gateway.notes.helpers import put
from tests.support.waiting import eventually
from tests.system.events.helpers import feed_of


@pytest.mark.parametrize("way", ["purge", "bin", "retention"])
async def test_erasing_its_chat_pauses_a_schedule(stack, receiver, way):
    user, backends = stack.user(org=(org := uuid4().hex)), stack.workers[0].app.state.context.backends
    chat_id = (await user.ask("hi")).chat_id
    made = await user.post("/v1/schedules", message="Hi", cron="0 9 1 1 *", timezone="UTC", chat_id=chat_id)
    path = f"/v1/schedules/{made['id']}"

    if way == "retention":
        await stack.sql.execute("UPDATE orgs SET retention_days = 1 WHERE org = $1", org)
        await stack.sql.execute("UPDATE chats SET updated_at = '2000-01-01' WHERE uid = $1", chat_id)
        await erase_idle_chats(backends, 10)
    else:
        await user.delete(f"/v1/chats/{chat_id}", purge=way == "purge")
        await purge_bin(backends.db, bin_days=0)

    event = await receiver.next("schedule.paused", user_id=user.id)
    assert event == {"org": org, "user_id": user.id, "schedule_id": made["id"], "code": "not_found"}
    assert await user.refusal("PATCH", path, json={"paused": False}) == (404, "not_found")
    resumed = await user.call("PATCH", path, json={"paused": False, "chat_id": None})
    assert (resumed["message"], resumed["next_at"]) == ("Hi", made["next_at"])


async def test_a_schedule_whose_chat_was_erased_is_still_exported(stack, user):
    chat_id, other = (await user.post("/v1/chats"))["id"], stack.user()
    await user.post("/v1/schedules", message="Hi", cron="0 9 1 1 *", timezone="UTC", chat_id=chat_id)
    await user.delete(f"/v1/chats/{chat_id}", purge=True)
    await imported(other, await exported(user))
    [copy] = (await other.get("/v1/schedules"))["items"]
    assert (copy["message"], copy["chat_id"], copy["paused"]) == ("Hi", None, True)


async def test_a_parent_stands_for_its_children_in_webhooks_the_feed_and_the_list(
    stack, receiver, user, model
):
    await put(user, "plan.md", "A plan.")
    reading = [Call("read_note", {"path": "plan.md"}), Call("current_time", {}), "Read."]
    play(model, go=[ask("read", "careful")], read=reading)
    async with feed_of(user) as feed:
        turn = await user.post("/v1/turns", message="go", agent="lead", stream=False, wait=30)
        waiting = (await user.get("/v1/turns", status="waiting"))["items"]
        assert [each["id"] for each in waiting] == [turn["id"]]
        await user.post(
            f"/v1/turns/{turn['id']}/resume", calls=[{"id": turn["calls"][0]["id"], "approve": True}]
        )
        await receiver.next("turn.done", turn_id=turn["id"])
        assert list((await children_of(stack, turn["id"])).values()) == ["done"]
        # This rewrites the child's chat.
        await user.delete("/v1/notes/plan.md", purge=True)
        last_id = (await user.post("/v1/chats"))["id"]
        await eventually(lambda: any(each["data"].get("chat_id") == last_id for each in feed.events))

    assert {each["data"].get("chat_id") for each in feed.events} - {None} == {turn["chat_id"], last_id}
    stored = (
        "SELECT type, ids ->> 'turn_id' FROM webhook_deliveries WHERE user_id = $1 AND type LIKE 'turn.%'"
    )
    assert sorted(map(tuple, await stack.sql.fetch(stored, user.id))) == [
        ("turn.done", turn["id"]),
        ("turn.waiting", turn["id"]),
    ]
