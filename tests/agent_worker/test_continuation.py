"""An answer that its client cannot take back is continued, whatever broke it off."""

import asyncio
import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_worker.agent.continuation import RepeatFilter
from agent_worker.providers.model import Reply
from anabranch.testing.steps import Break, Call
from shared.bus.turn_log import channel
from tests.gateway.protocols.clients import read_in_python
from tests.gateway.protocols.helpers import BREAK
from tests.gateway.protocols.hook import hook_send, hook_stream, said

LONG = "An anabranch is a stream that leaves a river, runs beside it for a while, and then joins it"


@pytest.mark.parametrize(
    ("earlier", "new", "whole"),
    [
        ("The river", " bends.", "The river bends."),
        ("The riv", "er bends.", "The river bends."),
        ("The riv", "river bends.", "The river bends."),
        ("The river", "The river bends.", "The river bends."),
        ("\n\nThe river ", "The river bends.", "\n\nThe river bends."),
        ("The river ", " bends.", "The river bends."),
        ("The river", "The", "The river"),
        ("It ends. So", ".", "It ends. So."),
        ("I", "I think so.", "I think so."),
        ("He said that", " that is all.", "He said that that is all."),
        ("It costs 10", "0 euros.", "It costs 100 euros."),
        ("河流离开了河床", "离开了河床，又回来了。", "河流离开了河床，又回来了。"),
        (
            "The capital of Peru is Lima.\n",
            "The capital of Mali",
            "The capital of Peru is Lima.\nThe capital of Mali",
        ),
        (LONG, LONG.removesuffix("joins it") + "returns.", f"{LONG} returns."),
    ],
)
@settings(max_examples=20, derandomize=True, deadline=None)
@given(cuts=st.lists(st.integers(0, 100), max_size=8))
def test_what_the_model_repeats_is_dropped_however_it_is_split(earlier, new, whole, cuts):
    repeats, bounds = RepeatFilter(earlier, Reply(is_prefilled=True)), [0, *sorted(cuts), len(new)]
    kept = [repeats.feed(new[start:end]) for start, end in pairwise(bounds)]
    assert earlier + "".join(kept) + repeats.finish() == whole


@pytest.mark.parametrize(
    ("begun", "rest", "whole"),
    [
        ("the creation of", "a delta.", "the creation of a delta."),
        ("It bends.", "Then it ends.", "It bends. Then it ends."),
        ("See example.", "com now.", "See example.com now."),
        ("It costs 10", "0 euros.", "It costs 100 euros."),
        ("河流", "回来了。", "河流回来了。"),
    ],
)
async def test_a_model_that_was_told_to_continue_gets_the_space_that_it_left_out(
    user, model, begun, rest, whole
):
    model.script([begun, Break()], rest)
    assert (await hook_send(user, said("user", "Go", "m1"))).text == whole


async def last_message(user, bubble):
    return (await user.messages(bubble.metadata["chat_id"]))[-1]


async def test_each_join_is_recorded_also_in_a_round_that_calls_a_tool(user, model):
    model.script(["One", Break()], [" two", Break()], [" three.", Call("current_time")], "Done.")
    bubble = await hook_send(user, said("user", "Count", "m1"))
    assert bubble.text == "One two three.\n\nDone."
    stored = await user.messages(bubble.metadata["chat_id"])
    assert [each["metadata"].get("joined_at") for each in stored] == [None, [3, 7], None, None]


async def test_a_turn_that_fails_in_the_end_stores_what_its_reader_has(user, model):
    model.script(["One", Break()], [" two", Break()], Break())
    bubble = await hook_send(user, said("user", "Count", "m1"))
    last = await last_message(user, bubble)
    assert (last["status"], last["content"]) == ("failed", "One two")
    assert bubble.text.startswith("One two\n\n") and BREAK not in bubble.text


async def test_a_continued_answer_is_checked_against_its_schema_as_a_whole(user, model):
    model.script(['{"depth": ', Break()], "3}")
    bubble = await hook_send(user, said("user", "How deep?", "m1"), output_schema={"type": "object"})
    assert (bubble.text, bubble.metadata["status"]) == ('{"depth": 3}', "done")
    assert "response_format" not in model.requests[1].body


async def test_two_handovers_in_a_row_lose_no_text(new_stack, model):
    stack = await new_stack()
    user = stack.user()
    model.script(["One", asyncio.Event()], [" two", asyncio.Event()], " three.")
    async with hook_stream(user, said("user", "Count", "m1")) as bubble:
        for text in ("One", "One two"):
            await bubble.read(until=lambda bubble, text=text: bubble.text == text)
            await stack.workers[-1].stop()
            await stack.add_worker()
        await bubble.read()
    last = await last_message(user, bubble)
    assert (bubble.text, last["content"], last["metadata"]["joined_at"]) == ("One two three.",) * 2 + (
        [3, 7],
    )


async def test_a_stream_ends_with_an_error_only_if_the_log_is_lost_too(new_stack, model):
    stack = await new_stack()
    user = stack.user()
    user.sdk_http = None
    model.script(["The river", asyncio.Event()], "The lake.")
    reading = read_in_python(user, "chat", model="scripted", messages=[{"role": "user", "content": "Hi"}])
    await reading.has_text.wait()
    await stack.workers[0].stop()
    await stack.redis.delete(channel(await stack.sql.fetchval("SELECT id FROM turns")))
    await stack.add_worker()
    assert ((await reading).text, reading.error) == ("The river", "answer_restarted")
    assert "The river" not in json.dumps(model.requests[1].body)
