import asyncio
import json
from contextlib import asynccontextmanager

from anabranch.testing.steps import Call
from gateway.auth.keys import create_key
from shared.background import cancel_all
from tests.support.client import Client
from tests.support.waiting import eventually


async def operator_of(stack):
    async with stack.gateways[0].app.state.gateway.db.transaction() as conn:
        return Client(stack.http, stack.gateways[0].url, "root", await create_key(conn, "root", admin=True))


async def waiting_turn(user, model):
    model.script(Call("current_time", {}))
    turn = await user.post("/v1/turns", message="What time is it?", agent="careful", stream=False, wait=30)
    assert turn["status"] == "waiting"
    return turn


class FeedReader:
    def __init__(self, response):
        self.events = []
        self.reading = asyncio.create_task(self._read(response))

    async def next(self, type_, **data):
        """Waits for such an event, and forgets all that have come so far."""

        def found():
            return [e for e in self.events if e["type"] == type_ and data.items() <= e["data"].items()]

        event = (await eventually(found))[0]
        self.events.clear()
        return event

    async def closed(self):
        await asyncio.wait_for(self.reading, 20)

    async def _read(self, response):
        async for line in response.aiter_lines():
            if line.startswith("data: "):
                self.events.append(json.loads(line.removeprefix("data: ")))


@asynccontextmanager
async def feed_of(user):
    headers = {"Authorization": f"Bearer {user.token}"}
    async with user.http.stream("GET", f"{user.url}/v1/events", headers=headers) as response:
        assert response.status_code == 200, await response.aread()
        feed = FeedReader(response)
        try:
            yield feed
        finally:
            await cancel_all(feed.reading)
