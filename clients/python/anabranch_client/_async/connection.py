"""Sends one caller's requests, retries those that are safe to repeat, and pages through lists."""

from asyncio import sleep
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass, replace
from typing import Generic

import httpx

from anabranch_client._base import Page
from anabranch_client._tokens import Identity
from anabranch_client._wire import Backoff, M, Request, json_of, parse, refusal
from anabranch_client.errors import AnabranchError, Unreachable
from anabranch_client.models import Me


@dataclass
class AsyncPool:
    """What a client shares with those that `as_user` makes from it."""

    http: httpx.AsyncClient
    retry_seconds: float
    resume_seconds: float
    org_claim: str
    is_org_claim_checked: bool = False


class AsyncConnection:
    def __init__(self, pool: AsyncPool, identity: Identity) -> None:
        self.pool, self.identity = pool, identity

    async def fetch(self, request: Request, model: type[M], *, retry_seconds: float | None = None) -> M:
        response = await self.send(request, retry_seconds=retry_seconds)
        return parse(response, json_of(response, response.content), model)

    async def send(
        self, request: Request, *, stream: bool = False, retry_seconds: float | None = None
    ) -> httpx.Response:
        """Returns a successful response. With `stream` its body is unread, and the caller must close it."""
        if self.identity.org and not self.pool.is_org_claim_checked:
            await self._check_org_claim()
        return await self._send_with_retries(request, stream, retry_seconds)

    async def download(self, request: Request) -> AsyncIterator[bytes]:
        async with aclosing(self.chunks(await self.send(request, stream=True))) as chunks:
            async for chunk in chunks:
                yield chunk

    async def chunks(self, response: httpx.Response) -> AsyncGenerator[bytes, None]:
        try:
            with self._as_unreachable():
                async for chunk in response.aiter_bytes():
                    yield chunk
        finally:
            await response.aclose()

    async def _send_with_retries(
        self, request: Request, stream: bool, seconds: float | None
    ) -> httpx.Response:
        backoff = Backoff(self.pool.retry_seconds if seconds is None else seconds)
        while True:
            try:
                return await self._send_once(request, stream)
            except AnabranchError as error:
                if not request.may_retry(error):
                    raise
                await sleep(backoff.pause_after(error))

    async def _send_once(self, request: Request, stream: bool) -> httpx.Response:
        http = self.pool.http
        with self._as_unreachable():
            response = await http.send(request.build(http, self.identity.token()), stream=stream)
            if response.is_success:
                return response
            async with aclosing(response):
                await response.aread()
        raise refusal(response)

    async def _check_org_claim(self) -> None:
        """A gateway that ignores the claim would merge all tenants, and make their admins operators."""
        response = await self._send_with_retries(Request("GET", "/v1/me", repeatable=True), False, None)
        if parse(response, json_of(response, response.content), Me).org != self.identity.org:
            message = (
                f"The gateway does not read the organisation from the claim `{self.pool.org_claim}`. "
                "Set it to, or give the client the gateway's claim as `org_claim`."
            )
            raise AnabranchError("org_claim_ignored", message, "ANABRANCH_JWT_ORG_CLAIM")
        self.pool.is_org_claim_checked = True

    @contextmanager
    def _as_unreachable(self) -> Iterator[None]:
        try:
            yield
        except httpx.RequestError as error:
            url = str(self.pool.http.base_url.copy_with(userinfo=b"")).rstrip("/")
            cause = str(error) or type(error).__name__
            raise Unreachable(f"No answer from the gateway at {url}: {cause}") from error


class AsyncGroup:
    def __init__(self, connection: AsyncConnection) -> None:
        self._connection = connection


class AsyncPager(Generic[M]):
    """A list. Iterating over it fetches its pages as they are needed, so nothing is sent before that."""

    def __init__(
        self, connection: AsyncConnection, request: Request, item: type[M], *, backwards: bool = False
    ) -> None:
        self._connection, self._request, self._item, self._backwards = connection, request, item, backwards

    async def page(self, cursor: str | None = None, *, limit: int | None = None) -> Page[M]:
        """Fetches the first page, or the one that a page's `next_cursor` leads to."""
        request = replace(self._request, query={**self._request.query, "cursor": cursor, "limit": limit})
        return await self._connection.fetch(request, Page[self._item])  # type: ignore[name-defined]

    async def all(self) -> list[M]:
        """Fetches every item."""
        return [item async for item in self]

    async def __aiter__(self) -> AsyncIterator[M]:
        later: list[M] = []
        cursor = None
        while True:
            page = await self.page(cursor)
            if self._backwards:
                # The first page is the list's end.
                later[:0] = page.items
            else:
                for item in page.items:
                    yield item
            if not (cursor := page.next_cursor):
                break
        for item in later:
            yield item
