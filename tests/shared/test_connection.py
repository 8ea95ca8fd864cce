import asyncio

import pytest
from fastapi.responses import StreamingResponse

from shared.service import Service, connection, running
from shared.settings import Settings
from tests.support.waiting import entered_aside

IDLE = 0.5
HEALTH = b"GET /healthz HTTP/1.1\r\n\r\n"


@pytest.fixture
async def client(monkeypatch):
    monkeypatch.setattr(connection, "IDLE_SECONDS", IDLE)
    app = Service(Settings())

    @app.get("/slow")
    async def slow():
        async def body():
            await asyncio.sleep(IDLE * 2)
            yield "the end"

        return StreamingResponse(body())

    async with entered_aside(running(app, "127.0.0.1", 0)) as port:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        yield reader, writer
        writer.close()


@pytest.mark.parametrize("sent", [b"", b"GET /heal", HEALTH + b"GET /heal"])
async def test_a_connection_that_sends_no_whole_head_is_closed(client, sent):
    reader, writer = client
    writer.write(sent)
    assert (await asyncio.wait_for(reader.read(), 10)).count(b"200 OK") == sent.count(HEALTH)


async def test_a_long_response_is_not_taken_for_an_idle_connection(client):
    reader, writer = client
    writer.write(HEALTH + b"GET /slow HTTP/1.1\r\n\r\n\r\n")
    assert b"the end" in await asyncio.wait_for(reader.read(), 10)


async def test_what_is_not_http_gets_400(client):
    reader, writer = client
    writer.write(b"\x16\x03\x01 hello\r\n\r\n")
    assert (await reader.read()).startswith(b"HTTP/1.1 400")
