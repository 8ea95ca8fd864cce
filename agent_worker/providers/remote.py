"""A call to a model over HTTP, whatever its API: sending, silence, and what each failure means."""

import asyncio
import re
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import ClassVar

import httpx2
import structlog
from pydantic import SecretStr

from agent_worker.providers import failures
from agent_worker.providers.connections import BROKEN, NEVER_SENT, body_of, gather_deltas
from agent_worker.providers.failures import Complaint
from agent_worker.providers.model import ModelError, Reply, Request
from agent_worker.providers.reading import Decoder
from agent_worker.providers.writing import origin_of, sealed_for
from shared.events import Delta
from shared.settings.credentials import keys_among, reveal_headers
from shared.settings.models import ModelSettings

log = structlog.get_logger()

# How long the end of a body may trail its last event. Only a body that has ended leaves its connection.
_TRAILING_SECONDS = 0.1
# A connection that is lost this soon, with no reply begun, was dead before the request.
_STALE_SECONDS = 1
# A model that sends this much between two reads would be slowed by a pause.
_TORRENT_BYTES = 32 * 1024
_ABOUT_THE_SCHEMA = re.compile("schema|format|grammar", re.IGNORECASE)


class RemoteModel(ABC):
    """Each API's client says how a request is written and posted, and how its reply is read."""

    takes_reasoning = True
    # What the API's SDK raises for a connection that failed.
    connection_error: ClassVar[type[Exception]]
    # Matches the API's complaint about reasoning that it sealed and no longer takes back.
    broken_seal: ClassVar[re.Pattern[str] | None] = None

    def __init__(self, name: str, settings: ModelSettings, silence_seconds: float) -> None:
        self.name = name
        self.settings = settings
        self._silence_seconds = silence_seconds
        self._origin = origin_of(settings)
        self._broken = (self.connection_error, *BROKEN)
        key = settings.api_key and settings.api_key.get_secret_value().strip()
        bearer = {"authorization": SecretStr(f"Bearer {key}")} if key else {}
        own = {name.lower(): value for name, value in settings.headers.items()}
        self._headers = reveal_headers(bearer | own, f"The model {name}")
        self._keys = keys_among(self._headers)

    @abstractmethod
    def _body(self, request: Request) -> bytes: ...

    @abstractmethod
    async def _post(self, body: bytes) -> httpx2.Response: ...

    @abstractmethod
    def _decoder(self, reply: Reply, taken_ids: set[str], prompt_guess: int) -> Decoder: ...

    def _refusal(self, complaint: Complaint, request: Request, body: bytes) -> ModelError:
        """Gives the error for a request that was refused before any reply began."""
        return complaint.as_error(self._keys)

    async def stream(self, request: Request, reply: Reply) -> AsyncGenerator[Delta, None]:
        response, taken, size = await self._open(request, reply)
        taken_ids = {call.id for message in request.messages for call in message.calls}
        decoder = self._decoder(reply, taken_ids, size // 4)
        deltas, heard, has_spoken = decoder.deltas, 0, False
        watchdog = _Watchdog(response, self._silence_seconds)
        try:
            async for data in body_of(response):
                decoder.feed(data)
                if decoder.done:
                    watchdog.close_within(_TRAILING_SECONDS)
                elif decoder.size != heard:
                    heard, watchdog.fed_at = decoder.size, time.monotonic()
                has_spoken = has_spoken or any(delta.text.strip() for delta in deltas)
                if has_spoken and not decoder.done and len(data) < _TORRENT_BYTES:
                    reply.is_gathered = gather_deltas(response)
                for delta in deltas:
                    yield delta
                deltas.clear()
            failure = self._finish(decoder, watchdog, broken=False)
        except self._broken:
            failure = self._finish(decoder, watchdog, broken=True)
        except Complaint as complaint:
            failure = complaint.as_error(self._keys)
        except ModelError as error:
            failure = error
        finally:
            watchdog.stop()
            await response.aclose()
        self._mark_sealed(reply, starts_afresh=taken.messages is not request.messages)
        # What came before a failure is given too, whether or not the two shared a packet.
        for delta in deltas:
            yield delta
        if failure:
            raise failure

    def _mark_sealed(self, reply: Reply, *, starts_afresh: bool) -> None:
        """Says in the reply's sealed state whose it is, and whether it voids the states before it."""
        if reply.sealed or starts_afresh:
            marks = {"origin": self._origin} | ({"afresh": True} if starts_afresh else {})
            reply.sealed = (reply.sealed or {}) | marks

    def _finish(self, decoder: Decoder, watchdog: "_Watchdog", *, broken: bool) -> ModelError | None:
        if not decoder.done and watchdog.fired:
            return failures.silent(self._silence_seconds)
        if not decoder.done and broken:
            return failures.interrupted()
        try:
            decoder.finish()
        except Complaint as complaint:
            return complaint.as_error(self._keys)
        except ModelError as error:
            return error
        return None

    async def _open(self, request: Request, reply: Reply) -> tuple[httpx2.Response, Request, int]:
        """Gives the response as it begins, the request that the provider took, and its size in bytes."""
        while True:
            body = self._body(request)
            try:
                return await self._send(body, reply), request, len(body)
            except Complaint as complaint:
                reply.billable = False
                if (plainer := self._without_the_cause(complaint, request)) is None:
                    raise self._refusal(complaint, request, body) from None
                request = plainer

    def _without_the_cause(self, complaint: Complaint, request: Request) -> Request | None:
        """Gives the request without what the provider refused, if that is something it can do without."""
        if complaint.status not in (400, 404, 422):
            return None
        # A seal may be bound to the messages before it, which memory trims, or to the account that made it.
        is_about_a_seal = self.broken_seal and self.broken_seal.search(complaint.text)
        if is_about_a_seal and any(sealed_for(self.settings, request.messages)):
            log.info("sealed_reasoning_dropped", model=self.name)
            return replace(request, messages=[replace(each, sealed=None) for each in request.messages])
        # Each provider enforces its own subset of JSON Schema. The prompt has the schema too.
        if request.output_schema and _ABOUT_THE_SCHEMA.search(complaint.message):
            log.info("output_schema_left_to_the_prompt", model=self.name)
            return replace(request, output_schema=None)
        return None

    async def _send(self, body: bytes, reply: Reply) -> httpx2.Response:
        reply.billable, sent_at = True, time.monotonic()
        try:
            async with asyncio.timeout(self._silence_seconds):
                return await self._post(body)
        except self._broken as error:
            if _never_sent(error):
                reply.billable = False
                raise failures.unreachable() from error
            if isinstance(error, TimeoutError):
                raise failures.silent(self._silence_seconds) from None
            # A kept connection may be closing just as we take it: llama-server closes each after its stream.
            is_stale = time.monotonic() - sent_at <= _STALE_SECONDS
            raise failures.StaleConnection() if is_stale else failures.interrupted() from error


def _never_sent(error: BaseException | None) -> bool:
    # By its first cause, since an SDK's transport calls every lost connection a timeout.
    return error is not None and (isinstance(error, NEVER_SENT) or _never_sent(error.__cause__))


class _Watchdog:
    """Closes a response that has gone silent, which ends the read that waits on it.

    Feeding it sets no timer, and it cancels nothing: the reader's task may be anywhere between two deltas.
    """

    def __init__(self, response: httpx2.Response, seconds: float) -> None:
        self.fed_at = time.monotonic()
        self.fired = False
        self._response = response
        self._seconds = seconds
        self._task = asyncio.create_task(self._watch())

    def close_within(self, seconds: float) -> None:
        if seconds < self._seconds:
            self.stop()
            self.fed_at, self._seconds = time.monotonic(), seconds
            self._task = asyncio.create_task(self._watch())

    def stop(self) -> None:
        self._task.cancel()

    async def _watch(self) -> None:
        while (left := self.fed_at + self._seconds - time.monotonic()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(left)
        self.fired = True
        await self._response.aclose()
