"""Finds the gateway that a command talks to, and opens a client of it."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from anabranch.errors import CommandError
from anabranch.local.state import DevState, running_dev
from anabranch_client import Anabranch, AnabranchError
from shared.environment import environment
from shared.http import proxy_for


@contextmanager
def connect() -> Iterator[Anabranch]:
    """Connects to the gateway that ANABRANCH_URL names, or else to a running `dev`."""
    url, key = (environment().get(name, "").strip() for name in ("ANABRANCH_URL", "ANABRANCH_API_KEY"))
    if not (key.isascii() and key.isprintable()):
        raise CommandError("ANABRANCH_API_KEY has a character that no key has. Copy it again.")
    if url:
        # The key of `dev` is never sent to another address.
        if not key:
            raise CommandError("ANABRANCH_URL is set, so set ANABRANCH_API_KEY too.")
        connection = connect_to(url, key, use_proxy=True)
    else:
        dev = _running_dev()
        connection = connect_to(dev.url, key or dev.key)
    with connection as client:
        yield client


@contextmanager
def connect_to(url: str, key: str, *, use_proxy: bool = False) -> Iterator[Anabranch]:
    """Opens a client. An error of the client that leaves the block ends the command with its message."""
    # Loading the CA certificates takes 30 ms. Plain HTTP needs none, so it gets a context that trusts nobody.
    verify = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if url.startswith("http://") else True
    try:
        transport = httpx.HTTPTransport(verify=verify, proxy=proxy_for(url) if use_proxy else None)
        # Someone waits at the terminal, so a wrong address fails at once. Streams and jobs still resume.
        client = Anabranch(url, api_key=key, transport=transport, retry_seconds=0)
    except ValueError as error:
        raise CommandError(
            "ANABRANCH_URL must be a gateway's address, such as http://127.0.0.1:8000, "
            "and a proxy's must begin with http://, https:// or socks5://."
        ) from error
    try:
        with client:
            yield client
    except AnabranchError as error:
        raise CommandError(str(error)) from error


def _running_dev() -> DevState:
    # These are slow to import, and needless with ANABRANCH_URL.
    from anabranch.settings import data_dir
    from shared.settings import load_settings

    folder = data_dir(load_settings())
    if dev := running_dev(folder):
        return dev
    raise CommandError(
        f"No `anabranch dev` is running on {folder}. Start one, or set ANABRANCH_URL and ANABRANCH_API_KEY."
    )
