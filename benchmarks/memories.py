"""What memories, a webhook and the search of chats cost: `python -m benchmarks.memories [--streams N]`."""

import argparse
import asyncio
import textwrap
from pydoc_data.topics import topics
from uuid import uuid4

import uvloop

from anabranch.testing.scripted_model import ScriptedModel
from benchmarks.lived_in import LivedIn, first_tokens_ms
from benchmarks.ours import Ours, cpu_seconds, cpu_seconds_since, run_ours
from benchmarks.returning_user import native_users
from benchmarks.rig import Rig, open_rig
from benchmarks.search.rig import wait_for_index
from tests.support.client import token_for
from tests.support.receiver import Receiver

_MEMORIES = 50
_QUESTION = "Tell me more about how classes can be customised."
_ANSWER_CHARACTERS = 1000
_CHUNKS = "SELECT count(*) FROM note_chunks"
_TOOLS = 'tools = ["*", "remember", "forget", "search_chats"]\n'
# What `POST /v1/memories` stores.
_FILL = """
    INSERT INTO memories (id, user_id, text)
    SELECT gen_random_uuid(), $1, 'Takes the 7:' || n || ' train, and works from home on Fridays in winter.'
    FROM generate_series(1, $2::int) n
"""


async def memories(rig: Rig, streams: int = 50) -> None:
    await _cost_of_a_turn(rig, streams)
    await _cost_of_indexing(rig)


async def _cost_of_a_turn(rig: Rig, streams: int) -> None:
    """Two deployments take turns, so that the machine's changes of speed meet both alike."""
    async with (
        Receiver() as receiver,
        run_ours(rig, "gateway", "worker") as plain,
        run_ours(rig, "gateway", "worker", toml=_TOOLS + receiver.toml("app")) as full,
    ):
        one_query = asyncio.Lock()

        async def user_with_memories() -> str:
            async with one_query:
                await full.sql.execute(_FILL, name := uuid4().hex, _MEMORIES)
            return str(token_for(name))

        systems = {
            "without": LivedIn(rig, native_users(rig, plain)),
            "with": LivedIn(rig, native_users(rig, full, user_with_memories)),
        }
        for users in systems.values():
            await users.warm_up()
        _report("first token", "ms", await first_tokens_ms(systems))
        cpu = {
            name: sum((await users.load(streams)).complete().cpu.values()) for name, users in systems.items()
        }
        _report(f"a token's CPU in {streams} streams", "µs", cpu)
        await _check_that_both_were_used(full, receiver)


async def _check_that_both_were_used(ours: Ours, receiver: Receiver) -> None:
    sent = await ours.sql.fetchval("SELECT min(regexp_count(recipe, 'memory:')) FROM request_recipes")
    if sent != _MEMORIES or not receiver.of("turn.done"):
        raise RuntimeError(
            f"A request had {sent} memories, and the receiver {len(receiver.accepted)} events."
        )


async def _cost_of_indexing(rig: Rig, turns: int = 20) -> None:
    """Counts all the CPU of an indexer with the default embedder, while each turn is indexed by itself."""
    answers = textwrap.wrap(topics["specialnames"], _ANSWER_CHARACTERS)
    async with (
        ScriptedModel() as model,
        run_ours(rig, "gateway", "worker", "indexer", openai_base_url=model.url) as ours,
    ):
        model.script(*answers)
        user, pids = ours.cluster.user(), {"indexer": ours.pids["indexer"]}
        chat_id = (await user.ask(_QUESTION)).chat_id
        await user.get("/v1/search", q="classes", **{"in": "chats"})
        await wait_for_index(user)
        before, chunks = cpu_seconds(pids), await ours.sql.fetchval(_CHUNKS)
        for _ in range(turns):
            await user.ask(_QUESTION, chat_id=chat_id)
            await wait_for_index(user)
        seconds = cpu_seconds_since(before, pids)["indexer"]
        added = await ours.sql.fetchval(_CHUNKS) - chunks
    print(
        f"indexer's CPU for a turn with an answer of {_ANSWER_CHARACTERS:,} characters: "
        f"{1000 * seconds / turns:.0f} ms, for {added / turns:.1f} chunks"
    )


def _report(what: str, unit: str, values: dict[str, float]) -> None:
    print(
        f"{what}: {values['without']:.1f} {unit} without, {values['with']:.1f} {unit} with "
        f"{_MEMORIES} memories and a webhook, ratio {values['with'] / values['without']:.2f}"
    )


async def _main(streams: int) -> None:
    async with open_rig() as rig:
        await memories(rig, streams)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=50)
    uvloop.run(_main(parser.parse_args().streams))
