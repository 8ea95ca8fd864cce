"""A SOCKS5 proxy that leads only to the test's own servers."""

import asyncio
from contextlib import asynccontextmanager, suppress


@asynccontextmanager
async def socks_proxy(ports):
    """Give the proxy's URL and the hosts it was asked for. `ports` maps made-up hosts to loopback ports."""
    asked = []

    async def connect(reader, writer):
        _version, methods = await reader.readexactly(2)
        await reader.readexactly(methods)
        writer.write(b"\x05\x00")
        *_, length = await reader.readexactly(5)
        asked.append((await reader.readexactly(length + 2))[:-2].decode())
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", ports[asked[-1]])
        writer.write(b"\x05\x00\x00\x01" + bytes(6))
        await asyncio.gather(pump(reader, server_writer), pump(server_reader, writer))

    server = await asyncio.start_server(connect, "127.0.0.1", 0)
    try:
        yield f"socks5://127.0.0.1:{server.sockets[0].getsockname()[1]}", asked
    finally:
        server.close()


async def pump(reader, writer):
    with suppress(ConnectionError):
        while data := await reader.read(65536):
            writer.write(data)
    writer.close()
