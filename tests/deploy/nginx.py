"""The shipped nginx configuration on loopback, with a name server in the place of Docker's."""

import asyncio
import json
import socket
import struct
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path

from anabranch.local.ports import free_port
from tests.deploy.programs import DEPLOY, from_debian, serving

# An nginx that nobody has set up for streams: over HTTP/1.0 it buffers, unless a header tells it not to.
_OUTER = """
pid {folder}/nginx.pid;
error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path {folder}; proxy_temp_path {folder};
    fastcgi_temp_path {folder}; uwsgi_temp_path {folder}; scgi_temp_path {folder};
    server {{
        listen 127.0.0.1:{port};
        location / {{ proxy_pass {inner}; proxy_http_version 1.0; proxy_read_timeout {read_timeout}; }}
    }}
}}
"""


@dataclass
class Nginx:
    url: str
    log: Path
    # What the name `gateway` stands for. A test may change it.
    addresses: list[str]

    def requests(self):
        return [json.loads(line) for line in self.log.read_text().splitlines() if line.startswith("{")]


@asynccontextmanager
async def shipped_nginx(folder, http, addresses, gateway_port, read_timeout="90s"):
    names, _ = await asyncio.get_running_loop().create_datagram_endpoint(
        lambda: _NameServer(addresses), local_addr=("127.0.0.1", 0)
    )
    port, config = free_port(), (DEPLOY / "nginx.conf").read_text()
    changes = {
        "/tmp/": f"{folder}/",
        "listen 8080": f"listen 127.0.0.1:{port}",
        "resolver 127.0.0.11": f"resolver 127.0.0.1:{names.get_extra_info('sockname')[1]}",
        "gateway:8000": f"gateway:{gateway_port}",
        "proxy_read_timeout 90s": f"proxy_read_timeout {read_timeout}",
    }
    for shipped, ours in changes.items():
        assert shipped in config
        config = config.replace(shipped, ours)
    with closing(names):
        async with _nginx(folder, http, config, port) as url:
            yield Nginx(url, folder / "nginx.log", addresses)


def outer_nginx(folder, http, inner, read_timeout):
    port = free_port()
    config = _OUTER.format(folder=folder, port=port, inner=inner, read_timeout=read_timeout)
    return _nginx(folder, http, config, port)


@asynccontextmanager
async def _nginx(folder, http, config, port):
    folder.mkdir()
    (folder / "nginx.conf").write_text(config)
    command = [from_debian("nginx", "nginx-light"), "-c", folder / "nginx.conf", "-g", "daemon off;"]
    url = f"http://127.0.0.1:{port}"
    async with serving(command, folder / "nginx.log", http, f"{url}/healthz"):
        yield url


class _NameServer(asyncio.DatagramProtocol):
    """Answers any question with the addresses, to be kept for ten minutes, as Docker does."""

    def __init__(self, addresses):
        self._addresses = addresses

    def connection_made(self, transport):
        self._transport = transport

    def datagram_received(self, query, sender):
        header = query[:2] + struct.pack("!5H", 0x8180, 1, len(self._addresses), 0, 0)
        # A pointer to the question's name, type A, class IN, the time to live, and the address's length.
        record = struct.pack("!3HIH", 0xC00C, 1, 1, 600, 4)
        answers = b"".join(record + socket.inet_aton(address) for address in self._addresses)
        self._transport.sendto(header + query[12:] + answers, sender)
