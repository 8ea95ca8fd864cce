import asyncio

import pytest
from fastapi import Request
from fastapi.responses import StreamingResponse

from anabranch.testing.services import entered_aside
from shared.service import Service, running, server
from shared.settings import Settings

IDLE = 0.5
HEALTH = b"GET /healthz HTTP/1.1\r\n\r\n"


@pytest.fixture
async def client(monkeypatch):
    monkeypatch.setattr(server, "_IDLE_SECONDS", IDLE)
    app = Service(Settings())

    @app.get("/slow")
    async def slow():
        async def body():
            await asyncio.sleep(IDLE * 2)
            yield "the end"

        return StreamingResponse(body())

    @app.post("/echo")
    async def echo(request: Request):
        return f"got {(await request.body()).decode()}."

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


@pytest.mark.parametrize("sent", [b"\x16\x03\x01 hello", b"CONNECT localhost:1 HTTP/1.1"])
async def test_what_is_no_request_for_a_path_gets_400(client, sent):
    reader, writer = client
    writer.write(sent + b"\r\n\r\n")
    assert (await reader.read()).startswith(b"HTTP/1.1 400")


def upgrading(protocol, framing):
    head = b"POST /echo HTTP/1.1\r\nConnection: Upgrade, HTTP2-Settings\r\nHTTP2-Settings: AAEAAEAA\r\n"
    return head + b"UPGRADE: %b\r\n%b" % (protocol, framing)


WITH_LENGTH = b"Content-Length: 5\r\n\r\nhello"
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n"


@pytest.mark.parametrize("piece_bytes", [1, 1000])
@pytest.mark.parametrize(
    "sent",
    [upgrading(b"h2c", WITH_LENGTH), upgrading(b"h2c", CHUNKED), upgrading(b"websocket", WITH_LENGTH)],
    ids=["h2c", "h2c-chunked", "websocket"],
)
async def test_a_post_that_offers_an_upgrade_keeps_its_body(client, sent, piece_bytes):
    reader, writer = client
    for _ in range(2):
        for start in range(0, len(sent), piece_bytes):
            writer.write(sent[start : start + piece_bytes])
            await asyncio.sleep(0)
        assert (await asyncio.wait_for(reader.readuntil(b'."'), 10)).endswith(b'"got hello."')


async def test_pipelined_posts_that_offer_an_upgrade_keep_their_bodies(client):
    reader, writer = client
    last = upgrading(b"h2c", b"Connection: close\r\n" + WITH_LENGTH)
    writer.write(HEALTH + upgrading(b"h2c", CHUNKED) + last)
    assert (await asyncio.wait_for(reader.read(), 10)).count(b'"got hello."') == 2


async def test_a_bodys_trailers_are_bounded_like_a_head(client):
    reader, writer = client
    writer.write(b"POST /echo HTTP/1.1\r\n" + CHUNKED.removesuffix(b"\r\n") + b"Trailer: " + b"x" * 2**17)
    assert (await asyncio.wait_for(reader.readline(), 10)).startswith(b"HTTP/1.1 431")
