import asyncio

from shared.http import http_client
from shared.notes.indexer_client import IndexerClient
from shared.settings import Settings


async def test_a_proxy_of_the_environment_serves_the_outside_but_not_the_indexer(monkeypatch):
    asked = []

    async def answer(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).split()[1].decode())
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
        writer.close()

    # It plays both: a request to a proxy names the whole URL, and a direct one only the path.
    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        monkeypatch.setenv("http_proxy", url)
        monkeypatch.setenv("no_proxy", "")
        settings = Settings(indexer_url=url)
        async with http_client(settings) as http:
            await IndexerClient(settings, http).check()
            await http.get("http://outside.invalid/")
    assert asked == ["/internal/ready", "http://outside.invalid/"]
