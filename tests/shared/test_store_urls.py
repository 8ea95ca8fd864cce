"""The URLs of Postgres and Redis, as hosts print them. A TLS server stands in front of the real stores."""

import asyncio
import ssl
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

import pytest
import trustme
from redis.asyncio import Redis

from shared.bus.connections import connection_pool, using_redis
from shared.bus.nodes import Nodes
from shared.db.migrate import migrate
from shared.errors import StartupError, Unavailable
from tests.support.socks import pump


@pytest.fixture
def authority(tmp_path, monkeypatch):
    """A certificate authority that this machine trusts."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return authority


@asynccontextmanager
async def behind_tls(url, certificate):
    target, context = urlsplit(url), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    certificate.configure_cert(context)
    is_redis = target.scheme == "redis"

    async def connect(reader, writer):
        if not is_redis:
            await reader.readexactly(8)
            writer.write(b"S")
            try:
                await writer.start_tls(context)
            except OSError:
                return
        store_reader, store_writer = await asyncio.open_connection(target.hostname, target.port)
        await asyncio.gather(pump(reader, store_writer), pump(store_reader, writer))

    server = await asyncio.start_server(connect, "127.0.0.1", 0, ssl=context if is_redis else None)
    try:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield url.replace(f"{target.hostname}:{target.port}", address).replace("redis://", "rediss://")
    finally:
        server.close()


async def ping(url):
    async with Redis.from_pool(connection_pool(url, 1)) as redis, using_redis():
        return await redis.ping()


async def test_rediss_checks_the_name_in_the_certificate(servers, authority):
    async with behind_tls(servers.redis_url, authority.issue_cert("127.0.0.1")) as url:
        assert await ping(url)
    async with behind_tls(servers.redis_url, authority.issue_cert("another.example")) as url:
        with pytest.raises(Unavailable):
            await ping(url)
        assert await ping(f"{url}?ssl_cert_reqs=none")
        assert await ping(f"{url}?ssl_check_hostname=false")


@pytest.mark.parametrize(
    ("certified", "is_trusted"), [("redis.example", True), ("127.0.0.1", True), ("another.example", False)]
)
async def test_a_shard_announced_by_address_may_have_a_certificate_for_the_configured_name(
    servers, authority, certified, is_trusted
):
    async with behind_tls(servers.redis_url, authority.issue_cert(certified)) as url:
        # Only the shard is connected to, so the configured name is never looked up.
        bus = Nodes(url.replace("127.0.0.1", "redis.example"))
        shard, replies = bus.shard_at("127.0.0.1", urlsplit(url).port), None
        with suppress(Unavailable):
            async with using_redis():
                replies = await shard.exchange([("PING",)])
        await bus.close()
    assert replies == ([b"PONG"] if is_trusted else None)


@pytest.mark.parametrize(
    "query", ["sslrootcert=system", "sslmode=verify-full&sslrootcert=system", "sslmode=verify-full"]
)
async def test_postgres_is_verified_by_the_systems_authorities(settings, authority, query):
    async with behind_tls(settings.database_url, authority.issue_cert("127.0.0.1")) as url:
        await migrate(f"{url}?{query}")
    for wrong in (authority.issue_cert("another.example"), trustme.CA().issue_cert("127.0.0.1")):
        async with behind_tls(settings.database_url, wrong) as url:
            with pytest.raises(StartupError, match="certificate verify failed"):
                await migrate(f"{url}?{query}")


async def test_the_options_of_other_postgres_clients_are_accepted(settings):
    for query in (
        "connect_timeout=10&keepalives=1&keepalives_idle=30&keepalives_interval=10&keepalives_count=5",
        "gssencmode=disable&sslsni=1&target_session_attrs=read-write&application_name=a%20b",
        "pgbouncer=true&connection_limit=1&pool_timeout=0&schema=public&supa=base-pooler.x",
        "options=-c%20statement_timeout%3D60000&channel_binding=prefer",
    ):
        await migrate(f"{settings.database_url}?{query}")
    with pytest.raises(StartupError, match="SSL"):
        await migrate(f"{settings.database_url}?ssl=true")
    with pytest.raises(StartupError, match="sslmod"):
        await migrate(f"{settings.database_url}?sslmod=require")
