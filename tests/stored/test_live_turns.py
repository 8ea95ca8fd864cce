"""Turns that were live when a release's services stopped end once, and rightly, on this release's."""

import asyncio
import json
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from shared.db.migrate import migrate
from tests.agent_worker.agents.helpers import decide
from tests.stored.record_live_turns import probes
from tests.stored.test_releases import NOTHING_EXPIRES, restore
from tests.support.client import Client, Transcript
from tests.support.stack import Stack, sent, stack_settings
from tests.support.tree_rules import broken_tree_rules

RECORDINGS = sorted(Path(__file__).parent.glob("*/live_turns"))
assert RECORDINGS


async def restore_redis(redis, contents):
    for key, value in contents.items():
        await (redis.rpush(key, *value) if isinstance(value, list) else redis.set(key, value))


def transcript_of(reader):
    transcript = Transcript()
    transcript.events, transcript.cursor, transcript.answer = (
        reader["events"],
        reader["cursor"],
        reader["answer"],
    )
    return transcript


@pytest.mark.parametrize("redis", ["kept", "emptied"])
@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda folder: folder.parent.name)
async def test_each_live_turn_ends_once_and_its_reader_goes_on_from_where_it_was(
    recording, redis, new_database, new_settings, model
):
    recorded = json.loads((recording / "expected.json").read_text(encoding="utf-8"))
    await restore(recording, database_url := await new_database(empty=True))
    await migrate(database_url)
    settings = await new_settings(database_url=database_url, **stack_settings(model), **NOTHING_EXPIRES)
    turns = {question: transcript_of(reader) for question, reader in recorded["readers"].items()}
    look_up, pay, refund = probes(held=False)

    async with Stack(settings) as stack, AsyncExitStack() as streams:
        if redis == "kept":
            await restore_redis(stack.redis, recorded["redis"])
        user = Client(stack.http, (await stack.add_gateway()).url, "user", recorded["key"])
        for turn in turns.values():
            await streams.enter_async_context(user.resume(turn))
        async with stack.sql.acquire() as conn, conn.transaction():
            # No turn is claimed until the worker has the tools.
            await conn.execute("SELECT FROM turns FOR UPDATE")
            await stack.add_worker()
            stack.offer(look_up.tool, pay.tool, refund.tool)

        waiting = turns["waiting for approval"]
        await asyncio.gather(*(turn.finish() for turn in turns.values() if turn is not waiting))
        assert (await user.get(f"/v1/turns/{waiting.turn_id}"))["status"] == "waiting"
        assert (look_up.calls, pay.calls, refund.calls) == (1, 0, 0)
        await decide(user, waiting.turn_id, {"id": "refund", "approve": True})
        await waiting.finish()
        assert (look_up.calls, pay.calls, refund.calls) == (1, 0, 1)

        for question, turn in turns.items():
            assert (turn.last["type"], turn.answer) == ("turn_done", f"echo: {question}")
            assert (await user.replay(turn.turn_id)).result == turn.result

        async def stored(question):
            return await user.texts(turns[question].chat_id)

        assert await stored("queued") == ["queued", "echo: queued"]
        assert await stored("handed over") == ["handed over", "echo: handed over"]
        assert await stored("held") == ["in mid-answer", "echo: in mid-answer", "held", "echo: held"]
        assert (await stored("waiting for approval"))[2:] == ["refund is done", "echo: waiting for approval"]
        _, _, refunded, _ = await stored("in an approved call")
        _, _, written, paid, looked_up, _ = await stored("in tool calls")
        assert "outcome is unknown" in refunded and "outcome is unknown" in paid
        assert (written, looked_up) == ("Saved once.md as revision 1.", "look_up is done")
        assert len((await user.get("/v1/note-revisions", path="once.md"))["items"]) == 1

        asked = [[text for role, text in sent(request) if role == "user"][-1] for request in model.requests]
        assert sorted(asked) == sorted(turns)
        # Of its five model calls the release finished three, gave one up at the handover, and left one open.
        ledger = await stack.sql.fetch("SELECT status, count(*) FROM ledger GROUP BY status")
        assert dict(map(tuple, ledger)) == {"done": 3 + len(turns), "aborted": 1, "lost": 1}
        assert not any(chat["live_turn_id"] for chat in (await user.get("/v1/chats"))["items"])
        assert await broken_tree_rules(stack.sql) == []
