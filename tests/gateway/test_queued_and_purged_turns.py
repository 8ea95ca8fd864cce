"""How turns end that are aborted before they start, wait too long for a worker, or are purged."""

import asyncio
from uuid import UUID

from gateway.streaming import reader
from shared.turns import state
from tests.support.belongings import all_rows
from tests.support.waiting import eventually

PRIVATE = "never-to-be-stored"


async def queue(user, chat_id, message, **options):
    body = {"message": message, "chat_id": chat_id, "if_busy": "queue", "stream": False}
    return (await user.post("/v1/turns", **body, **options))["id"]


async def tables_with(stack, text):
    return {table for table, row in await all_rows(stack) if text in row}


async def test_an_aborted_queued_send_leaves_none_of_its_text(stack, user, model):
    model.script([go_on := asyncio.Event(), "Done."])
    async with user.start("first") as first:
        tool = {"name": "look", "description": PRIVATE, "parameters": {"type": "object"}}
        held = await queue(user, first.chat_id, PRIVATE, metadata={"note": PRIVATE}, tools=[tool])
        aborted = await user.abort(held)
        go_on.set()
        await first.finish()
    assert (aborted["status"], aborted["model"]) == ("aborted", "scripted")
    assert await tables_with(stack, PRIVATE) == set()


async def test_a_queued_send_is_not_started_once_its_abort_was_asked_for(stack, user, model):
    model.script([go_on := asyncio.Event(), "Done."])
    async with user.start("first") as first:
        held, last = [await queue(user, first.chat_id, text) for text in ("second", "third")]
        # The first of an abort's two steps. The turn in front ends before the second.
        async with stack.gateways[0].app.state.gateway.db.connection() as conn:
            await state.request_abort(conn, UUID(held))
        go_on.set()
    await user.replay(last)
    assert (await user.abort(held))["status"] == "aborted"
    assert await user.texts(first.chat_id) == ["first", "Done.", "third", "echo: third"]


async def test_a_reader_whose_chat_is_purged_as_its_turn_ends_gets_a_last_event(user, monkeypatch, model):
    purged, from_log = asyncio.Event(), reader.Reader.read

    async def late(self):
        if self._checksum:
            self._inbox.clear()
            await purged.wait()
            self._inbox.clear()
        return await from_log(self)

    monkeypatch.setattr(reader.Reader, "read", late)
    model.script(["So far", asyncio.Event()])
    async with user.start("go") as turn:
        await turn.until_answer("So far")
        await user.delete(f"/v1/chats/{turn.chat_id}", purge=True)
        purged.set()
        await turn.finish()
    assert (turn.last["type"], turn.answer) == ("aborted", "")


async def test_a_turn_sent_with_tool_results_fails_if_no_worker_takes_it(new_stack):
    user = (await new_stack(workers=0, lease_seconds=1, queue_seconds=0.1)).user()
    call = {"id": "call_1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Look."},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": "A walrus."},
    ]
    _, code = await user.refusal("POST", "/v1/chat/completions", json={"messages": messages}, timeout=15)
    assert code == "overloaded"


async def test_a_burst_of_aborts_waits_its_turn_and_leaves_connections_for_others(new_stack):
    stack = await new_stack(workers=0, database_pool_size=4, user_live_turns=200, user_turns_per_minute=200)
    user = stack.user()
    turns = [await user.post("/v1/turns", message="hi", stream=False) for _ in range(30)]
    blocked = "SELECT count(*) >= 2 FROM pg_stat_activity WHERE $1 = ANY (pg_blocking_pids(pid))"
    async with stack.sql.acquire() as holder, holder.transaction():
        await holder.execute("SELECT FROM turns FOR UPDATE")
        aborts = asyncio.gather(*(user.post(f"/v1/turns/{turn['id']}/abort") for turn in turns))
        await eventually(lambda: stack.sql.fetchval(blocked, holder.get_server_pid()))
        assert len((await user.get("/v1/chats"))["items"]) == len(turns)
    assert {turn["status"] for turn in await aborts} == {"aborted"}
