"""Connects to Postgres by a URL from a hosting provider, which may hold options unknown to asyncpg."""

import os
import ssl
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

import asyncpg
import certifi

_CONNECT_SECONDS = 3
# asyncpg would send these to the server as settings. Our own deadlines and pool do the work of most.
_OPTIONS_OF_OTHER_CLIENTS = {
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout"),
    *("channel_binding", "gssencmode", "sslsni", "sslcompression", "load_balance_hosts"),
    *("fallback_application_name", "pgbouncer", "connection_limit", "pool_timeout", "supa", "uselibpqcompat"),
}
# The addresses at which a pooler has answered.
_poolers: set[str] = set()


async def connect(url: str) -> asyncpg.Connection:
    address, _, query = url.partition("?")
    options = {name: value for name, value in parse_qsl(query) if name not in _OPTIONS_OF_OTHER_CLIENTS}
    seconds = float(options.pop("connect_timeout", 0)) or _CONNECT_SECONDS
    if options.get("schema") == "public":
        del options["schema"]
    if options.pop("ssl", "false") != "false":
        options.setdefault("sslmode", "require")
    if _trusts_the_systems_authorities(options):
        # Anyone can get a certificate from them, so the name in it must be checked too.
        options["sslmode"] = "verify-full"
        options["sslrootcert"] = ssl.get_default_verify_paths().cafile or certifi.where()
    dsn = f"{address}?{urlencode(options)}"
    if address not in _poolers:
        connection = await asyncpg.connect(dsn, timeout=seconds)
        if await _is_direct(connection, seconds):
            return connection
        _poolers.add(address)
        await connection.close(timeout=seconds)
    # A pooler lends each transaction another session, which would not have our prepared statements.
    return await asyncpg.connect(dsn, timeout=seconds, statement_cache_size=0)


async def _is_direct(connection: asyncpg.Connection, seconds: float) -> bool:
    """Returns whether the connection bypasses any pooler, which would report a made-up process id."""
    query = f"SELECT WHERE pg_backend_pid() = {connection.get_server_pid()}"
    try:
        return bool(await connection.execute(query, timeout=seconds) == "SELECT 1")
    except BaseException:
        connection.terminate()
        raise


def _trusts_the_systems_authorities(options: dict[str, str]) -> bool:
    if named := options.get("sslrootcert") or os.environ.get("PGSSLROOTCERT"):
        return named == "system"
    return (
        options.get("sslmode") == "verify-full" and not Path("~/.postgresql/root.crt").expanduser().exists()
    )
