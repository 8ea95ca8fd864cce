"""Calls a model over HTTP, whatever its API: sends the request, streams the reply and classifies failures."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import aclosing
from typing import ClassVar

import aiohttp
import structlog
from pydantic import SecretStr

from agent_worker.providers import failures
from agent_worker.providers.adapting import simpler_requests
from agent_worker.providers.batching import Batcher
from agent_worker.providers.connections import BROKEN, NEVER_SENT, read_error
from agent_worker.providers.failures import ProviderError
from agent_worker.providers.model import ModelError, Reply
from agent_worker.providers.reading import Decoder
from agent_worker.providers.stop_sequences import StopSequences
from agent_worker.providers.streamed_body import Body, StreamedBody, with_images
from agent_worker.providers.watchdog import Timeouts, Watchdog
from shared.events import Delta
from shared.model_requests.request import Request
from shared.model_requests.writing import origin_of
from shared.settings.credentials import keys_among, reveal_headers
from shared.settings.models import Api, ModelSettings

log = structlog.get_logger()

# How long to wait for the body's end after its last event. Only then can the connection be reused.
_TRAILING_SECONDS = 0.1
# A connection that is lost this soon, before any reply, was already dead when it was reused.
_STALE_SECONDS = 1
_HEADERS = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": "anabranch"}


class RemoteModel(ABC):
    """The base of each API's client. A subclass supplies the URL, the request body and the decoder."""

    api: ClassVar[Api]
    takes_reasoning = True
    api_headers: ClassVar[Mapping[str, str]] = {}

    def __init__(
        self,
        name: str,
        settings: ModelSettings,
        http: aiohttp.ClientSession,
        batcher: Batcher,
        timeouts: Timeouts,
    ) -> None:
        self.name = name
        self.settings = settings
        self._timeouts = timeouts
        self._origin = origin_of(settings)
        self._http, self._batcher = http, batcher
        self._url = self._url_at(settings.base_url or "")
        key = settings.api_key and settings.api_key.get_secret_value().strip()
        bearer = {"authorization": SecretStr(f"Bearer {key}")} if key else {}
        own = {name.lower(): value for name, value in settings.headers.items()}
        configured = reveal_headers(bearer | own, f"The model {name}")
        self._headers = {**_HEADERS, **self.api_headers, **configured}
        self._keeper = failures.ADMIN if settings.is_own else failures.OPERATOR
        self._keys = keys_among(configured)

    @abstractmethod
    def _url_at(self, base_url: str) -> str: ...

    @abstractmethod
    def _body(self, request: Request) -> bytes: ...

    @abstractmethod
    def _decoder(self, reply: Reply, taken_ids: Iterable[str], prompt_guess: int) -> Decoder: ...

    def _can_prefill(self, request: Request) -> bool:
        return False

    async def stream(self, request: Request, reply: Reply) -> AsyncGenerator[Delta, None]:
        """Makes the call, and sends it again without any optional feature that the provider refuses."""
        client, has_begun = self, False
        while True:
            try:
                async with aclosing(client._stream_once(request, reply)) as deltas:
                    async for delta in deltas:
                        has_begun = True
                        yield delta
                return
            except ProviderError as refusal:
                if has_begun or (next_try := client._next_try(refusal, request)) is None:
                    raise refusal.as_error(self._keys, request, self._keeper) from None
                client, request = next_try

    def _next_try(self, refusal: ProviderError, request: Request) -> "tuple[RemoteModel, Request] | None":
        """Returns the client and the request to retry with, or None if nothing would avoid the error."""
        for feature, simpler in simpler_requests(refusal, request, self.settings):
            # The body is the same if the feature was not in it, or if the operator's settings insist on it.
            if self._body(simpler) != self._body(request):
                log.warning("model_refused_a_feature", model=self.name, feature=feature)
                return self, simpler
        return None

    async def _stream_once(self, request: Request, reply: Reply) -> AsyncGenerator[Delta, None]:
        """Sends the request once. Raises `ProviderError` or `ModelError`."""
        body, reply.is_prefilled = self._body(request), bool(request.prefill) and self._can_prefill(request)
        reply.api, reply.refused = self.api, request.refused
        async with with_images(body, request.messages) as content:
            response = await self._send(content, reply)
        taken_ids = (call.id for message in request.messages for call in message.calls)
        decoder = self._decoder(reply, taken_ids, len(body) // 4)
        stops = StopSequences(request.params.get("stop") or ())
        deltas, heard, has_spoken = decoder.deltas, 0, False
        watchdog = Watchdog(response, self._timeouts)
        failure: ProviderError | ModelError | None
        try:
            async for data in response.content.iter_any():
                decoder.feed(data)
                if decoder.done:
                    watchdog.close_within(_TRAILING_SECONDS)
                elif decoder.size != heard:
                    heard, watchdog.fed_at = decoder.size, time.monotonic()
                elif not decoder.is_mid_answer:
                    # A model that thinks may send only keep-alives. One that does so in mid-text has stalled.
                    watchdog.kept_alive_at = time.monotonic()
                # The first visible text is passed on at once, and the rest in batches.
                if has_spoken := has_spoken or any(delta.text.strip() for delta in deltas):
                    self._batcher.start(response)
                for delta in stops.filter(deltas):
                    yield delta
                deltas.clear()
                if stops.found:
                    break
            failure = self._finish(decoder, watchdog, broken=False)
        except BROKEN:
            failure = self._finish(decoder, watchdog, broken=True)
        except (ProviderError, ModelError) as error:
            failure = error
        finally:
            watchdog.stop()
            self._batcher.stop(response)
            # This keeps the connection for the next request if the body has ended, and else closes it.
            response.release()
        deltas = stops.filter(deltas, is_last=failure is None)
        self._complete(request, reply, at_stop_sequence=stops.found)
        # What came before a failure is given too, whether or not the two shared a packet.
        for delta in deltas:
            yield delta
        if failure and not stops.found:
            raise failure

    def _complete(self, request: Request, reply: Reply, *, at_stop_sequence: bool) -> None:
        if at_stop_sequence:
            reply.finish_reason, reply.tool_calls, reply.provider_state = "stop", [], None
        if request.params.get("parallel_tool_calls") is False:
            # Some servers ignore the parameter. The model can make its other calls in later rounds.
            del reply.tool_calls[1:]
        reply.broken_calls = {
            call.id: reply.broken_calls[call.id] for call in reply.tool_calls if call.id in reply.broken_calls
        }
        # The state records which model made it, and whether the provider refused the earlier states.
        starts_afresh = "sealed" in request.refused
        if reply.provider_state or starts_afresh:
            marks = {"origin": self._origin} | ({"afresh": True} if starts_afresh else {})
            reply.provider_state = (reply.provider_state or {}) | marks

    def _finish(
        self, decoder: Decoder, watchdog: Watchdog, *, broken: bool
    ) -> ProviderError | ModelError | None:
        if not decoder.done and watchdog.failure:
            return watchdog.failure
        if not decoder.done and broken:
            return failures.interrupted()
        try:
            decoder.finish()
        except (ProviderError, ModelError) as error:
            return error
        return None

    async def _send(self, body: Body, reply: Reply) -> aiohttp.ClientResponse:
        reply.billable, sent_at, headers = True, time.monotonic(), self._headers
        if isinstance(body, StreamedBody):
            # Some servers refuse a chunked request.
            headers = headers | {"content-length": str(body.length)}
        try:
            async with asyncio.timeout(self._timeouts.silence_seconds):
                # A redirect would take the operator's headers to another host.
                response = await self._http.post(self._url, data=body, headers=headers, allow_redirects=False)
                if response.status < 300:
                    return response
                reply.billable = False
                raise await read_error(response)
        except BROKEN as error:
            if isinstance(error, NEVER_SENT):
                reply.billable = False
                raise failures.unreachable(self._keeper) from error
            if isinstance(error, TimeoutError):
                raise failures.silent(self._timeouts.silence_seconds) from None
            # A kept connection may be closing just as we take it: llama-server closes each after its stream.
            is_stale = time.monotonic() - sent_at <= _STALE_SECONDS
            raise failures.StaleConnection() if is_stale else failures.interrupted() from error
