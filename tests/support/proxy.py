"""A link to one of the test's own servers, which can be cut, slowed and mended."""

import asyncio
from contextlib import suppress
from urllib.parse import urlsplit


class Link:
    def __init__(self, url, latency=0):
        self._target = urlsplit(url)
        self._latency = latency
        self._writers = set()
        self._is_cut = False
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._last_words = None

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._connect, "127.0.0.1", 0)
        credentials = self._target.netloc.rpartition("@")[0]
        address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        self.url = self._target._replace(
            netloc=f"{credentials}@{address}" if credentials else address
        ).geturl()
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()
        self._flowing.set()

    def cut(self):
        self._is_cut = True
        for writer in self._writers:
            writer.transport.abort()

    def freeze(self):
        """Connections stay open, and nothing passes."""
        self._flowing.clear()

    def mend(self):
        self._is_cut = False
        self._flowing.set()

    def redirect(self, url):
        """New connections go to another server, as after a failover. Open ones stay where they are."""
        self._target = urlsplit(url)

    def lose_the_reply_to(self, marker, then):
        """Once a client has sent `marker`, its next `then` reaches the server but is never answered."""
        self._last_words = marker, then

    async def _connect(self, client_reader, client_writer):
        if self._is_cut:
            return client_writer.transport.abort()
        server_reader, server_writer = await asyncio.open_connection(self._target.hostname, self._target.port)
        self._writers |= {client_writer, server_writer}
        marked = False

        def watch(data):
            nonlocal marked
            if self._last_words:
                marked = marked or self._last_words[0] in data
                if marked and self._last_words[1] in data:
                    self._last_words = None
                    client_writer.transport.abort()

        await asyncio.gather(
            self._pump(client_reader, server_writer, watch), self._pump(server_reader, client_writer, len)
        )
        self._writers -= {client_writer, server_writer}
        return None

    async def _pump(self, reader, writer, watch):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                await self._flowing.wait()
                await asyncio.sleep(self._latency / 2)
                writer.write(data)
                watch(data)
                await writer.drain()
        writer.close()
