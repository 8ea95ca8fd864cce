"""Batched replies, on the services' own event loop, whose transports differ from those of asyncio."""

import asyncio
import ssl
from contextlib import asynccontextmanager

import pytest
import trustme
import uvloop

from agent_worker.providers import batching
from agent_worker.providers.catalogue import open_models
from agent_worker.providers.model import ModelError, Reply
from shared.model_requests.request import Request
from shared.settings import Settings
from tests.agent_worker.providers.messages import said
from tests.agent_worker.providers.shapes import DONE, HI, STOP, event
from tests.support.waiting import eventually

REQUEST = Request([said("user", "hello")])
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
UNTIL_CLOSED = b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n"


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


@pytest.fixture(params=["http", "https"])
def model_that_sends(request, tmp_path, monkeypatch):
    """Opens a model whose server sends these bytes for each request. Also gives the server's connections."""
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))

    @asynccontextmanager
    async def open_model(start):
        writers = []

        async def serve(reader, writer):
            writers.append(writer)
            while data := await reader.read(2**16):
                if b'"messages"' in data:
                    writer.write(start)

        context = tls if request.param == "https" else None
        server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=context)
        url = f"{request.param}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with open_models(Settings(model="m", openai_base_url=url)) as models, asyncio.timeout(20):
            yield models["m"], writers
        server.close()
        for writer in writers:
            writer.close()

    return open_model


@pytest.fixture
def no_timer(monkeypatch):
    monkeypatch.setattr(batching, "_INTERVAL_PER_REPLY", 3600)


async def texts_of(deltas):
    try:
        return "".join([delta.text async for delta in deltas])
    except ModelError as error:
        return error.code


def test_the_first_delta_and_the_end_wait_for_no_timer_and_the_connection_is_kept(model_that_sends, no_timer):
    async def run():
        async with model_that_sends(CHUNKED + chunk(event(HI))) as (model, writers):
            for _ in range(3):
                deltas = model.stream(REQUEST, Reply())
                assert (await anext(deltas)).text == "Hi"
                writers[0].write(chunk(event(HI)) * 2 + chunk(event(STOP) + DONE) + chunk(b""))
                assert await texts_of(deltas) == "HiHi"
            assert len(writers) == 1

    uvloop.run(run())


def test_a_reply_that_ends_by_closing_its_connection_is_whole(model_that_sends, no_timer):
    async def run():
        async with model_that_sends(UNTIL_CLOSED + event(HI)) as (model, writers):
            deltas = model.stream(REQUEST, Reply())
            await anext(deltas)
            writers[0].write(event(HI) + event(STOP) + DONE)
            writers[0].close()
            assert await texts_of(deltas) == "Hi"

    uvloop.run(run())


def test_text_that_is_held_when_the_connection_breaks_comes_before_the_error(model_that_sends, no_timer):
    async def run():
        async with model_that_sends(CHUNKED + chunk(event(HI))) as (model, writers):
            deltas = model.stream(REQUEST, Reply())
            await anext(deltas)
            writers[0].write(chunk(event(HI)))
            writers[0].close()
            assert (await anext(deltas)).text == "Hi"
            assert await texts_of(deltas) == "model_interrupted"

    uvloop.run(run())


def test_every_reply_of_several_groups_gets_its_text_while_it_is_open(model_that_sends, monkeypatch):
    monkeypatch.setattr(batching, "_GROUP_SIZE", 2)

    async def run():
        async with model_that_sends(CHUNKED + chunk(event(HI))) as (model, writers):
            replies = [model.stream(REQUEST, Reply()) for _ in range(5)]
            for deltas in replies:
                await anext(deltas)
            for writer in writers:
                writer.write(chunk(event(HI)) * 3)
            for deltas in replies:
                assert (await anext(deltas)).text == "HiHiHi"
                await deltas.aclose()

    uvloop.run(run())


def test_a_quiet_reply_needs_no_timer_and_is_batched_again_once_it_speaks(model_that_sends, monkeypatch):
    monkeypatch.setattr(batching, "_QUIET_INTERVALS", 2)

    async def run():
        async with model_that_sends(CHUNKED + chunk(event(HI))) as (model, writers):
            deltas, batcher = model.stream(REQUEST, Reply()), model._batcher
            for _ in range(3):
                assert (await anext(deltas)).text == "Hi"
                assert batcher._timer
                await eventually(lambda: batcher._timer is None)
                writers[0].write(chunk(event(HI)))
            writers[0].write(chunk(event(STOP) + DONE) + chunk(b""))
            assert await texts_of(deltas) == "Hi"

    uvloop.run(run())
