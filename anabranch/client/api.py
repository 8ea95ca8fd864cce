"""An HTTP client for the gateway that turns failures into messages for the command's user."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import httpx

from anabranch.errors import CommandError
from anabranch.local.state import running_dev
from anabranch.settings import data_dir
from shared.http import proxy_for
from shared.settings import load_settings
from shared.settings.base import environment

Json = dict[str, Any]

# Longer than the gap between a quiet stream's keep-alive comments.
_TIMEOUT = httpx.Timeout(45, connect=5)


class Unreachable(CommandError):
    """The connection to the gateway failed, or broke before the response was complete."""


def describe_error(error: Json) -> str:
    """Returns an API error's message, with the setting that controls it, as the user may be the operator."""
    return str(error["message"]) + (f" (Setting: {error['setting']})" if error.get("setting") else "")


class ResponseError(CommandError):
    def __init__(self, response: httpx.Response) -> None:
        self.status = response.status_code
        try:
            message = describe_error(response.json()["error"])
        except (ValueError, LookupError, TypeError):  # a proxy's page, or not a gateway at all
            message = f"{response.url.netloc.decode()} answered {self.status} {response.reason_phrase}."
        super().__init__(message)


class Api:
    def __init__(self, url: str, key: str, *, use_proxy: bool = False) -> None:
        self._url = url
        transport = httpx.HTTPTransport(proxy=proxy_for(url) if use_proxy else None)
        self._http = httpx.Client(
            base_url=url, headers={"Authorization": f"Bearer {key}"}, timeout=_TIMEOUT, transport=transport
        )

    def close(self) -> None:
        self._http.close()

    @contextmanager
    def stream(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, path, **options) as response:
                if not response.is_success:
                    response.read()
                    raise ResponseError(response)
                yield response
        except httpx.RequestError as error:
            raise Unreachable(f"No answer from the gateway at {self._url}: {error}") from error

    def call(self, method: str, path: str, **options: Any) -> Json:
        with self.stream(method, path, **options) as response:
            if not response.read():
                return {}
        try:
            return dict(response.json())
        except ValueError:
            raise CommandError(f"{self._url} did not answer in JSON. Is it an Anabranch gateway?") from None

    def items(self, path: str) -> Iterator[Json]:
        """Yield every item of a list, fetching it page by page."""
        params: Json = {"limit": 100}
        while True:
            page = self.call("GET", path, params=params)
            yield from page["items"]
            if not page["next_cursor"]:
                return
            params["cursor"] = page["next_cursor"]


def connect() -> Api:
    """Connect to the gateway that ANABRANCH_URL names, or else to a running `dev`."""
    url, key = (environment().get(name, "").strip() for name in ("ANABRANCH_URL", "ANABRANCH_API_KEY"))
    if not (key.isascii() and key.isprintable()):
        raise CommandError("ANABRANCH_API_KEY has a character that no key has. Copy it again.")
    if url:
        # The key of `dev` is never sent to another address.
        if not key:
            raise CommandError("ANABRANCH_URL is set, so set ANABRANCH_API_KEY too.")
        return Api(_gateway_url(url), key, use_proxy=True)
    folder = data_dir(load_settings())
    if dev := running_dev(folder):
        return Api(dev.url, key or dev.key)
    raise CommandError(
        f"No `anabranch dev` is running on {folder}. Start one, or set ANABRANCH_URL and ANABRANCH_API_KEY."
    )


def _gateway_url(text: str) -> str:
    with suppress(httpx.InvalidURL):
        url = httpx.URL(text)
        if url.scheme in ("http", "https") and url.host:
            return text.rstrip("/").removesuffix("/v1")
    raise CommandError("ANABRANCH_URL must be a gateway's address, such as http://127.0.0.1:8000.")
