"""Connects to Postgres by a URL as hosts print it, which may hold options that asyncpg does not know."""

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
    return await asyncpg.connect(f"{address}?{urlencode(options)}", timeout=seconds)


def _trusts_the_systems_authorities(options: dict[str, str]) -> bool:
    if named := options.get("sslrootcert") or os.environ.get("PGSSLROOTCERT"):
        return named == "system"
    return (
        options.get("sslmode") == "verify-full" and not Path("~/.postgresql/root.crt").expanduser().exists()
    )
