import asyncio

import httpx
import pytest

from anabranch.testing.steps import Call
from tests.support.proxy import Link
from tests.support.stack import sent
from tests.support.tools import Probe
from tests.support.waiting import eventually


async def test_a_turn_sent_through_one_gateway_is_read_and_aborted_through_another(new_stack, model):
    stack = await new_stack(gateways=2)
    here = stack.user()
    there = here.at(stack.gateways[1].url)
    model.script(["So far", asyncio.Event()])

    async with here.start("go") as sender, there.open("GET", f"/v1/turns/{sender.turn_id}/events") as reader:
        await reader.until_answer("So far")
        state = await there.abort(sender.turn_id)
        await asyncio.gather(sender.finish(), reader.finish())

    await eventually(model.requests[0].closed.is_set)
    assert sender.events == reader.events
    assert (state["status"], sender.last["type"], state["result"]["answer"]) == (
        "aborted",
        "aborted",
        "So far",
    )
    assert state["result"]["usage"]["estimated"] and state["result"]["usage"]["completion_tokens"] > 0
    assert (await there.abort(sender.turn_id, keep=True))["result"] == state["result"]
    assert [each["in_memory"] for each in await here.messages(sender.chat_id)] == [False, False]


@pytest.mark.parametrize("keep", [False, True])
async def test_an_abort_rolls_memory_back_unless_kept(user, model, keep):
    first = await user.ask("one")
    model.script(["half", asyncio.Event()])
    async with user.start("two", chat_id=first.chat_id) as turn:
        await turn.until_answer("half")
        await user.abort(turn.turn_id, keep=keep)
    await user.ask("three", chat_id=first.chat_id)

    kept = [("user", "two"), ("assistant", "half")] * keep
    assert sent(model.requests[-1]) == [("user", "one"), ("assistant", "echo: one"), *kept, ("user", "three")]
    question, answer = (await user.messages(first.chat_id))[2:4]
    assert (question["status"], answer["status"], answer["content"]) == ("done", "aborted", "half")
    assert question["in_memory"] == answer["in_memory"] == keep


async def test_an_abort_closes_a_connection_whose_headers_are_withheld(user, model):
    model.script(asyncio.Event())
    async with user.start("hello?") as turn:
        await eventually(lambda: model.requests)
        await user.abort(turn.turn_id)
        await turn.finish()
    await eventually(model.requests[0].closed.is_set)
    assert turn.types == ["turn_started", "aborted"]


async def test_a_queued_turn_ends_at_once_and_never_reaches_the_model(new_stack, model):
    stack = await new_stack(workers=0)
    user = stack.user()
    async with user.start("never") as turn:
        assert (await user.abort(turn.turn_id))["status"] == "aborted"
        await turn.finish()
    assert (turn.types, turn.result["rounds"]) == (["turn_started", "aborted"], 0)

    await stack.add_worker()
    await user.ask("now", chat_id=turn.chat_id)
    assert [sent(each) for each in model.requests] == [[("user", "now")]]


@pytest.mark.parametrize("keep", [False, True])
async def test_an_abort_between_parallel_calls_leaves_a_valid_history(stack, user, model, keep):
    quick, slow = Probe("quick"), Probe("slow", held=True)
    stack.offer(quick.tool, slow.tool)
    model.script([Call("slow"), Call("quick")])
    async with user.start("both") as turn:
        await turn.until("tool_call_result")
        await user.abort(turn.turn_id, keep=keep)
        await turn.finish()

    assert slow.cancelled == 1
    assert [(each["name"], each["is_error"]) for each in turn.of("tool_call_result")] == [
        ("quick", False),
        ("slow", True),
    ]
    _, *answer = await user.messages(turn.chat_id)
    assert [(each["role"], each["status"]) for each in answer] == [
        (role, "aborted") for role in ("assistant", "tool", "tool", "assistant")
    ]
    assert (await user.ask("and now?", chat_id=turn.chat_id)).last["type"] == "turn_done"
    assert ("tool" in dict(sent(model.requests[-1]))) == keep


async def test_a_hang_up_aborts_only_if_the_sender_asked_for_it(user, model):
    model.script(["a", release := asyncio.Event(), "b"], ["c", asyncio.Event()])
    async with user.start("go on") as going_on:
        await going_on.until_answer("a")
    async with user.start("stop", on_disconnect="abort") as stopped:
        async with user.open("GET", f"/v1/turns/{stopped.turn_id}/events") as onlooker:
            await onlooker.until_answer("c")
        await stopped.until_answer("c")
        assert (await user.get(f"/v1/turns/{stopped.turn_id}"))["status"] == "running"

    assert (await user.replay(stopped.turn_id)).last["type"] == "aborted"
    release.set()
    assert (await user.replay(going_on.turn_id)).answer == "ab"


async def test_a_gateways_shutdown_breaks_the_stream_and_is_no_hang_up(new_stack, model):
    stack = await new_stack(gateways=2)
    user = stack.user()
    model.script(["a", release := asyncio.Event(), "b"])
    async with user.start("hi", on_disconnect="abort") as turn:
        await turn.until_answer("a")
        await stack.gateways[0].stop()
        with pytest.raises(httpx.RemoteProtocolError):
            await turn.next()
    release.set()
    async with user.at(stack.gateways[1].url).resume(turn):
        await turn.finish()
    assert (turn.last["type"], turn.answer) == ("turn_done", "ab")


async def test_a_worker_that_does_not_react_is_overruled(new_stack, model):
    stack = await new_stack(workers=0)
    user = stack.user()
    model.script(["unsaved", asyncio.Event()])
    async with Link(stack.settings.database_url) as link:
        await stack.add_worker(database_url=link.url)
        async with user.start("hi") as turn:
            await turn.until_answer("unsaved")
            link.freeze()
            assert (await user.abort(turn.turn_id))["status"] == "aborted"
            await turn.finish()
        link.mend()
        await stack.workers[0].stop()
    assert turn.types[-2:] == ["reset", "aborted"]
    assert await user.texts(turn.chat_id) == ["hi", ""]
    assert await stack.sql.fetchval("SELECT array_agg(status) FROM ledger") == ["lost"]


async def test_deleting_a_chat_aborts_its_turn(user, model):
    model.script(["a", asyncio.Event()])
    async with user.start("hi") as turn:
        await turn.until_answer("a")
        await user.delete(f"/v1/chats/{turn.chat_id}")
        await turn.finish()
    assert turn.last["type"] == "aborted"
    assert await user.refusal("GET", f"/v1/turns/{turn.turn_id}") == (404, "not_found")
