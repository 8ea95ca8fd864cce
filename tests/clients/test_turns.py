import asyncio
import pickle

import pytest

from anabranch.testing.steps import Break, Call, Refuse
from anabranch_client import Anabranch, ApiError, AsyncAnabranch, TurnFailed, Unreachable, WaitTimeout
from tests.support.client import JWT_SECRET
from tests.support.proxy import Link

WRITE = Call("write_note", {"path": "a.md", "content": "Towel"})


def text_of(events):
    return "".join(event.text for event in events if event.type == "answer_delta")


async def read_until(turn, text):
    events = []
    while turn.answer != text:
        events.append(await anext(turn))
    return events


async def test_the_sync_client_streams_approves_and_reads_on(link, model):
    model.script([WRITE], ["No", "ted\u2028."])

    def converse():
        with Anabranch(link.url, jwt_secret=JWT_SECRET) as app:
            ada, types = app.as_user("ada", org="acme"), []
            with ada.turns.stream("Note it", agent="careful") as turn:
                for event in turn:
                    types.append(event.type)
                    if event.type == "turn_waiting":
                        assert event.expires_at.tzinfo
                        turn.approve()
            assert turn.answer == turn.result.answer == "Noted\u2028."
            assert types[0] == "turn_started" and "turn_resumed" in types and types[-1] == "turn_done"
            assert ada.notes.get("a.md").text == "Towel"
            assert ada.turns.run("Again", chat_id=turn.chat_id).result.answer == "echo: Again"
            assert [chat.id for chat in ada.chats.list()] == [turn.chat_id]

    await asyncio.to_thread(converse)


async def test_a_stream_that_is_cut_goes_on_with_each_event_once(ada, link, model):
    model.script(["One ", go_on := asyncio.Event(), "two"])
    async with ada.turns.stream("Count") as turn:
        events = await read_until(turn, "One ")
        link.cut()
        go_on.set()
        asyncio.get_running_loop().call_later(0.3, link.mend)
        events += [event async for event in turn]
    assert text_of(events) == turn.answer == "One two"
    assert [event.type for event in events].count("turn_started") == 1
    assert len(model.requests) == 1


async def test_a_stream_outlives_its_gateway(new_stack, model):
    stack = await new_stack(gateways=2)
    model.script(["One ", go_on := asyncio.Event(), "two"])
    async with (
        Link(stack.gateways[0].url) as link,
        AsyncAnabranch(link.url, jwt_secret=JWT_SECRET) as app,
        app.as_user("ada").turns.stream("Count") as turn,
    ):
        events = await read_until(turn, "One ")
        link.redirect(stack.gateways[1].url)
        await stack.gateways[0].stop()
        go_on.set()
        events += [event async for event in turn]
    assert text_of(events) == "One two"


async def test_a_reset_replaces_the_answer_so_far(ada, model):
    model.script(["Wrong", go_on := asyncio.Event(), Break()], ["Right", finish := asyncio.Event()])
    async with ada.turns.stream("Hi") as turn:
        await read_until(turn, "Wrong")
        go_on.set()
        assert "reset" in [event.type for event in await read_until(turn, "Right")]
        finish.set()


async def test_another_process_reads_on_from_a_cursor(ada, model):
    model.script(["One ", go_on := asyncio.Event(), "two"])
    async with ada.turns.stream("Count") as first:
        await read_until(first, "One ")
    go_on.set()
    async with ada.turns.events(first.id, after=first.cursor) as second:
        assert text_of([event async for event in second]) == "two"
    assert (second.answer, second.chat_id) == ("One two", first.chat_id)
    async with ada.turns.events(first.id, after=second.cursor) as third:
        assert [event async for event in third] == []


@pytest.mark.parametrize("streamed", [True, False])
async def test_a_send_whose_response_is_lost_makes_one_turn(ada, link, model, streamed):
    link.lose_the_reply_to(b"POST /v1/turns ", b"Only once")
    if streamed:
        async with ada.turns.stream("Only once") as turn:
            assert text_of([event async for event in turn]) == "echo: Only once"
    else:
        assert (await ada.turns.run("Only once")).result.answer == "echo: Only once"
    assert link._last_words is None
    assert len(await ada.chats.list().all()) == len(model.requests) == 1


async def test_an_outage_that_lasts_is_an_error(link, model):
    model.script(["One ", go_on := asyncio.Event()])
    async with (
        AsyncAnabranch(link.url, jwt_secret=JWT_SECRET, resume_seconds=0.2) as app,
        app.as_user("ada").turns.stream("Count") as turn,
    ):
        await read_until(turn, "One ")
        link.cut()
        with pytest.raises(Unreachable):
            await anext(turn)
        link.mend()
        go_on.set()
        assert [event.type async for event in turn] == ["turn_done"]


async def test_waits_have_deadlines_and_leave_the_turn_running(ada, model):
    model.script(["One ", asyncio.Event()])
    async with ada.turns.stream("Count", timeout=1.5) as turn:
        await read_until(turn, "One ")
        with pytest.raises(WaitTimeout):
            await anext(turn)
        with pytest.raises(WaitTimeout) as late:
            await ada.turns.wait(turn.id, timeout=0.1)
        assert late.value.id == turn.id
        assert (await turn.abort()).status == "aborted"
        assert [event.type async for event in turn][-1] == "aborted"


async def test_a_cancelled_read_loses_no_event(ada, model):
    model.script(["One ", go_on := asyncio.Event(), "two"])
    async with ada.turns.stream("Count") as turn:
        await read_until(turn, "One ")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(turn), 0.05)
        go_on.set()
        assert text_of([event async for event in turn]) == "two"


async def test_calls_are_approved_denied_and_answered_without_a_stream(ada, model):
    model.script([WRITE], [Call("locate")], [WRITE], "Done.")
    turn = await ada.turns.run("Note it", agent="careful", tools=[{"name": "locate"}])
    assert (turn.status, [call.name for call in turn.calls]) == ("waiting", ["write_note"])
    turn = await ada.turns.deny(turn, reason="Not yet")
    with pytest.raises(ValueError, match="waits for an approval"):
        await ada.turns.approve(turn)
    turn = await ada.turns.submit(turn, turn.calls[0], {"city": "Kyoto"})
    assert await ada.notes.list().all() == []
    turn = await ada.turns.approve(turn)
    assert turn.result.answer == "Done."
    assert (await ada.notes.get("a.md")).text == "Towel"
    assert all(told in str(model.requests[-1].body) for told in ("Not yet", "Kyoto"))


async def test_a_later_request_approves_by_ids_alone(ada, model):
    model.script([WRITE], "Done.")
    turn = await ada.turns.run("Note it", agent="careful", idempotency_key="commande-é")
    with pytest.raises(ValueError, match="id of the call"):
        await ada.turns.approve(turn.id)
    with pytest.raises(TypeError, match="Give the id"):
        await ada.turns.wait(turn)
    assert (await ada.turns.approve(turn.id, turn.calls[0].id)).result.answer == "Done."


async def test_a_failed_turn_raises_with_the_gateways_code(ada, model):
    model.script(Refuse(400, "No."), Refuse(400, "No."))
    with pytest.raises(TurnFailed) as waited:
        await ada.turns.run("Hi")
    async with ada.turns.stream("Hi") as turn:
        with pytest.raises(TurnFailed) as streamed:
            async for event in turn:
                last = event
    assert waited.value.code == streamed.value.code == last.code
    copy = pickle.loads(pickle.dumps(streamed.value))
    assert (copy.turn_id, str(copy)) == (turn.id, str(streamed.value))


async def test_a_refused_send_raises_on_entering(ada, model):
    model.script([go_on := asyncio.Event(), "Done"])
    busy = await ada.turns.send("First")
    with pytest.raises(ApiError) as refused:
        async with ada.turns.stream("Second", chat_id=busy.chat_id):
            pytest.fail("The block was entered.")
    assert (refused.value.status, refused.value.code) == (409, "chat_busy")
    assert refused.value.details["turn_id"] == busy.id
    go_on.set()
    await ada.turns.wait(busy.id)


async def test_the_feed_says_when_it_may_have_missed_events(ada, link):
    async with ada.events.stream(timeout=20) as feed:
        link.cut()
        link.mend()
        assert (await anext(feed)).type == "reconnected"
        turn = await ada.turns.run("Hi")
        done = await anext(event async for event in feed if event.type == "turn.done")
    assert done.data["turn_id"] == turn.id
