"""Reading a turn's events: from any cursor, on any gateway, whatever happens to Redis."""

import asyncio
import socket

import httpx
import msgspec
import pytest

from agent_worker.tools.tool import ToolResult
from agent_worker.turn.recorder import TurnRecorder
from anabranch.testing.steps import Call, Think
from gateway.streaming.relay import OPEN_STREAMS
from shared.bus.turn_log import channel
from tests.support.client import Transcript
from tests.support.proxy import Link
from tests.support.tools import Probe
from tests.support.waiting import eventually


def open_streams():
    return OPEN_STREAMS.collect()[0].samples[0].value


async def test_a_reader_reconnects_five_times_over_two_gateways(new_stack, model):
    stack = await new_stack(gateways=2)
    user = stack.user()
    gates = [asyncio.Event() for _ in range(5)]
    model.script(
        [
            step
            for part, gate in enumerate(gates)
            for step in (gate, *(f"{part * 100 + n} " for n in range(100)))
        ]
    )
    async with user.start("count") as turn:
        pass
    for part, gate in enumerate(gates):
        async with user.at(stack.gateways[(part + 1) % 2].url).resume(turn):
            gate.set()
            await (turn.finish() if gate is gates[-1] else turn.until("answer_delta"))
    assert turn.answer == "".join(f"{number} " for number in range(500))
    assert (len(turn.of("turn_started")), turn.of("reset")) == (1, [])


async def test_every_cursor_of_an_ended_turn_gives_the_rest(user, model):
    model.script([Think("hm"), "a", Call("current_time")], "b")
    turn_id = (await user.ask("hi")).turn_id
    path = f"/v1/turns/{turn_id}/events"
    frames = (await user.request("GET", path)).text.split("\n\n")[:-1]
    assert len(frames) == 7
    for place, frame in enumerate(frames):
        rest = await user.request("GET", path, params={"after": frame.split("\n")[0].removeprefix("id: ")})
        assert rest.text.split("\n\n")[:-1] == frames[place + 1 :]
    assert rest.status_code == 204
    assert await user.refusal("GET", path, params={"after": "nonsense"}) == (422, "invalid_cursor")


async def test_long_after_the_end_the_rows_restate_the_turn(stack, user, model):
    model.script(["a", Call("current_time")], "b")
    turn = await user.ask("hi")
    log = channel(turn.turn_id)
    assert 0 < await stack.redis.ttl(log) <= 600
    await stack.redis.delete(log)

    late = await user.replay(turn.turn_id)
    assert (late.types, late.last) == (["turn_started", "reset", "turn_done"], turn.last)
    assert late.events[1]["messages"] == (await user.messages(turn.chat_id))[1:]


async def test_what_was_relayed_is_checked_against_what_was_stored(stack, user):
    turn = await user.ask("hi")
    log = channel(turn.turn_id)
    for place, entry in enumerate(await stack.redis.lrange(log, 0, -1)):
        await stack.redis.lset(log, place, entry.replace(b'"text":"echo', b'"text":"ohce'))
    late = await user.replay(turn.turn_id)
    assert (late.types[-3:], late.answer) == (["answer_delta", "reset", "turn_done"], "echo: hi")


async def test_a_wiped_log_is_restated_by_the_worker(stack, user, model):
    model.script(["one ", Call("current_time")], [Think("hm"), "two ", release := asyncio.Event(), "three"])
    async with user.start("hi") as turn:
        await turn.until_answer("one \n\ntwo ")
        await stack.redis.flushdb()
        async with user.open("GET", f"/v1/turns/{turn.turn_id}/events") as newcomer:
            reset = await newcomer.until("reset")
            release.set()
            await asyncio.gather(turn.finish(), newcomer.finish())
    assert [(each["role"], each["reasoning"]) for each in reset["messages"]] == [
        ("assistant", None),
        ("tool", None),
        ("assistant", "hm"),
    ]
    assert reset["messages"][-1]["id"] == turn.answer_id
    assert turn.answer == newcomer.answer == "one \n\ntwo three"


@pytest.mark.parametrize("who", ["worker", "gateway"])
async def test_redis_drops_just_before_the_last_event(new_stack, model, who):
    stack = await new_stack(gateways=0, workers=0)
    model.script(["a", release := asyncio.Event(), "b"])
    async with Link(stack.settings.redis_url) as link:
        await stack.add_gateway(**{"redis_url": link.url} if who == "gateway" else {})
        await stack.add_worker(**{"redis_url": link.url} if who == "worker" else {})
        async with stack.user().start("hi") as turn:
            await turn.until_answer("a")
            link.cut()
            release.set()
            await turn.finish()
    assert (turn.last["type"], turn.answer) == ("turn_done", "ab")


async def test_events_url_reads_its_own_turn_alone(stack, user):
    first, second = await user.ask("one"), await user.ask("two")
    url = user.url + (await user.get(f"/v1/turns/{first.turn_id}"))["events_url"]
    async with stack.http.stream("GET", url) as response:
        (turn := Transcript()).attach(response)
        assert (await turn.finish()).answer == "echo: one"
    assert (await stack.http.get(url, headers={"Last-Event-ID": turn.cursor})).status_code == 204

    token = httpx.URL(url).params["token"]
    for other in (url.replace(first.turn_id, second.turn_id), url.replace("/events", "")):
        assert (await stack.http.get(other)).status_code == 401
    assert (await user.request("GET", "/v1/chats", {"Authorization": f"Bearer {token}"})).status_code == 401


async def test_a_quiet_stream_gets_comments(new_stack, model):
    user = (await new_stack(keep_alive_seconds=0.05)).user()
    model.script([release := asyncio.Event(), "at last"])
    async with user.start("hi") as turn:
        reading = asyncio.create_task(turn.finish())
        await eventually(lambda: turn.comments >= 3)
        release.set()
        assert (await reading).answer == "at last"


async def test_unicode_line_breaks_do_not_split_an_event(user, model):
    model.script(text := "a\u2028b\u2029c\x85d\r\ne\n\ndata: {}")
    assert (await user.ask("hi")).answer == text


async def open_and_never_read(user, turn_id):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    connection.setblocking(False)
    await asyncio.get_running_loop().sock_connect(connection, ("127.0.0.1", httpx.URL(user.url).port))
    request = (
        f"GET /v1/turns/{turn_id}/events HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {user.token}\r\n\r\n"
    )
    connection.send(request.encode())
    return connection


async def test_500_readers_that_never_read_hold_nothing_up(new_stack, model):
    stack = await new_stack(database_pool_size=2)
    user, before = stack.user(), open_streams()
    model.script(["word " * 2000, asyncio.Event()])
    async with user.start("hi") as turn:
        await turn.until("answer_delta")
        stalled = [await open_and_never_read(user, turn.turn_id) for _ in range(500)]
        await eventually(lambda: open_streams() == before + 501)

        assert (await user.ask("still there?")).answer == "echo: still there?"
        assert await user.texts(turn.chat_id) == ["hi"]
        assert await stack.redis.pubsub_numsub(channel(turn.turn_id)) == [(channel(turn.turn_id), 1)]
        database = str(stack.redis.connection_pool.connection_kwargs["db"])
        assert sum(client["db"] == database for client in await stack.redis.client_list()) <= 20
        in_transaction = """
            SELECT count(*) FROM pg_stat_activity WHERE state LIKE 'idle in%' AND datname = current_database()
        """
        assert await stack.sql.fetchval(in_transaction) == 0
        assert (await user.abort(turn.turn_id))["status"] == "aborted"
    for connection in stalled:
        connection.close()
    await eventually(lambda: open_streams() == before)


async def test_a_reader_that_falls_behind_is_cut_off_and_others_go_on(new_stack, model):
    stack = await new_stack(slow_reader_seconds=2, max_tool_result_bytes=2**20)
    user, before = stack.user(), open_streams()
    stack.offer(Probe("flood", outcome=ToolResult("x" * 2**20)).tool)
    model.script([begin := asyncio.Event(), *[Call("flood")] * 8], [finish := asyncio.Event(), "done"])
    async with user.start("hi") as turn:
        reading = asyncio.create_task(turn.finish())
        with await open_and_never_read(user, turn.turn_id):
            await eventually(lambda: open_streams() == before + 2)
            begin.set()
            await eventually(lambda: open_streams() == before + 1, seconds=60)
        finish.set()
        await reading
    assert (len(turn.of("tool_call_result")), turn.of("reset")) == (8, [])


async def test_deltas_do_not_each_wait_for_a_distant_redis(new_stack, model):
    stack = await new_stack(workers=0)
    model.script([f"{number} " for number in range(2000)])
    async with Link(stack.settings.redis_url, latency=0.005) as link:
        await stack.add_worker(redis_url=link.url)
        turn = await stack.user().ask("count")
    assert len(turn.answer.split()) == 2000
    assert len(turn.of("answer_delta")) < 500


async def test_a_reader_skips_an_event_of_a_newer_release(user, model, monkeypatch):
    class Novelty(msgspec.Struct, tag="novelty"):
        pass

    def publish_more(recorder, event):
        recorder.stream.add(Novelty())
        publish(recorder, event)

    publish = TurnRecorder.publish
    monkeypatch.setattr(TurnRecorder, "publish", publish_more)
    turn = await user.ask("two words")
    assert set(turn.types) == {"turn_started", "answer_delta", "turn_done"}
    assert (await user.replay(turn.turn_id)).answer == turn.answer == "echo: two words"
