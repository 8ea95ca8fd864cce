"""Records Postgres and Redis as a release leaves them when its services stop with turns in every live state.

Run it in a checkout of the release: `python -m tests.stored.record_live_turns VERSION`.
"""

import asyncio
from dataclasses import replace

from agent_worker.tools.tool import Effect
from anabranch.testing.scripted_model import ScriptedModel
from anabranch.testing.steps import Call
from shared.db.migrate import migrate
from shared.settings import Settings
from tests.stored.record import add_user, dump, run_recorder, write_expected
from tests.support.stack import Stack, stack_settings
from tests.support.tools import Probe
from tests.support.waiting import eventually


def probes(held):
    """Returns a harmless tool, one with an outside effect, and one that also needs approval."""
    effects = {"look_up": Effect.NONE, "pay": Effect.OUTSIDE, "refund": Effect.OUTSIDE}
    look_up, pay, refund = (Probe(name, effect, held=held) for name, effect in effects.items())
    refund.tool = replace(refund.tool, asks_first=True)
    return look_up, pay, refund


async def leave_turns_live(stack, user, model):
    """Returns each turn's transcript by its question, which names the state that the turn is left in."""
    turns, never = {}, asyncio.Event()

    async def start(question, reply, until, **body):
        model.script(reply)
        async with user.start(question, **body) as turns[question]:
            await turns[question].until(until)
        return turns[question]

    # Three turns fill this worker, so that later ones stay queued.
    await stack.add_worker(worker_turns=3)
    look_up, pay, refund = probes(held=True)
    stack.offer(look_up.tool, pay.tool, refund.tool)

    await start("waiting for approval", Call("refund", id="refund"), "turn_waiting")
    approved = await start("in an approved call", Call("refund", id="refund"), "turn_waiting")
    await user.post(f"/v1/turns/{approved.turn_id}/resume", calls=[{"id": "refund", "approve": True}])
    write = Call("write_note", {"path": "once.md", "content": "Written once."})
    await start("in tool calls", [write, Call("pay"), Call("look_up")], "tool_call_result")
    await eventually(lambda: look_up.calls and pay.calls and refund.calls)
    answering = await start("in mid-answer", ["Half an", never], "answer_delta")

    leaving = await stack.add_worker()
    await start("handed over", ["Half an", never], "answer_delta")
    await leaving.stop()

    async with user.start("held", chat_id=answering.chat_id, if_busy="queue") as turns["held"]:
        pass
    async with user.start("queued") as turns["queued"]:
        pass
    return turns


async def read_redis(redis):
    """Returns each list as a list and each string as a string, by their keys."""
    contents = {}
    for key in sorted(await redis.keys()):
        if await redis.type(key) == b"list":
            contents[key.decode()] = [entry.decode() for entry in await redis.lrange(key, 0, -1)]
        else:
            contents[key.decode()] = (await redis.get(key)).decode()
    return contents


async def record(folder, database_url, redis_url, data_dir):
    await migrate(database_url)
    async with ScriptedModel() as model:
        stores = {"database_url": database_url, "redis_url": redis_url, "data_dir": data_dir}
        async with Stack(
            Settings(**stores, **stack_settings(model), wait_seconds=10**9, drain_seconds=0)
        ) as stack:
            await stack.add_gateway()
            user = await add_user(stack, "user")
            turns = await leave_turns_live(stack, user, model)
            (folder / "database.sql").write_text(dump(database_url), encoding="utf-8")
            readers = {
                question: {"events": turn.events, "cursor": turn.cursor, "answer": turn.answer}
                for question, turn in turns.items()
            }
            write_expected(
                folder, {"key": user.token, "readers": readers, "redis": await read_redis(stack.redis)}
            )


if __name__ == "__main__":
    run_recorder(record, "live_turns")
