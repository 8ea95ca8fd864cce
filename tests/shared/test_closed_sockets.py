"""uvloop, on which the services run, refuses a write to a socket that has just closed in a way of its own."""

import asyncio
from urllib.parse import urlsplit

import pytest
import uvloop
from redis.asyncio.connection import AbstractConnection

from shared.backends import open_backends
from shared.bus.commands import command, execute
from shared.errors import Unavailable
from tests.support.waiting import eventually


def on_uvloop(work):
    return asyncio.to_thread(uvloop.run, asyncio.wait_for(work, 30))


async def closed_socket(url):
    """Gives a writer that fails as a driver's does when its socket has just been reset."""
    _, writer = await asyncio.open_connection(urlsplit(url).hostname, urlsplit(url).port)
    writer.transport.abort()
    await writer.wait_closed()
    return writer


def fail_to_send_once(monkeypatch, word, closed):
    send, failed = AbstractConnection.send_packed_command, []

    async def send_or_fail(connection, packed, **options):
        if not failed and word in (packed if isinstance(packed, bytes) else b"".join(packed)):
            failed.append(connection)
            closed.write(word)
        await send(connection, packed, **options)

    monkeypatch.setattr(AbstractConnection, "send_packed_command", send_or_fail)
    return failed


async def test_a_command_of_the_bus_meets_an_outage_and_the_next_one_works(settings, monkeypatch):
    async def work():
        async with open_backends(settings) as backends:
            fail_to_send_once(monkeypatch, b"otter", await closed_socket(settings.redis_url))
            with pytest.raises(Unavailable):
                await execute(backends.bus, command("GET", b"otter"))
            assert await execute(backends.bus, command("GET", b"otter")) == [None]

    await on_uvloop(work())


async def test_a_subscriber_connects_again(settings, monkeypatch):
    class Listener:
        is_subscribed = False

        def on_subscribed(self):
            self.is_subscribed = True

    async def work():
        async with open_backends(settings) as backends:
            failed = fail_to_send_once(monkeypatch, b"otter", await closed_socket(settings.redis_url))
            backends.subscriber.subscribe(b"otter", listener := Listener())
            await eventually(lambda: listener.is_subscribed)
            assert failed

    await on_uvloop(work())


async def test_a_statement_meets_an_outage(settings):
    async def work():
        async with open_backends(settings) as backends:
            closed = await closed_socket(settings.database_url)
            with pytest.raises(Unavailable):
                async with backends.db.connection():
                    closed.write(b"SELECT")

    await on_uvloop(work())
