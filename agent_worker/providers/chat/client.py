"""A model behind an OpenAI-compatible endpoint."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import aiohttp
import httpx2
import openai
import structlog
from aiohttp.http import HttpProcessingError
from pydantic import SecretStr

from agent_worker.providers import failures
from agent_worker.providers.chat.reply import Decoder
from agent_worker.providers.chat.request import origin_of, request_body
from agent_worker.providers.chat.rules import Rules, rule_refused, rules_for
from agent_worker.providers.failures import Complaint
from agent_worker.providers.model import ModelError, Reply, Request
from shared.events import Delta
from shared.http import proxy_for
from shared.settings.credentials import keys_among, reveal_headers
from shared.settings.models import ModelSettings

log = structlog.get_logger()

_TIMEOUT = httpx2.Timeout(None, connect=10)
# How long the end of a body may trail `[DONE]`. Only a body that has ended leaves its connection for reuse.
_TRAILING_SECONDS = 0.1
# A connection that is lost this soon, with no reply begun, was dead before the request.
_STALE_SECONDS = 1
_BROKEN = (openai.APIConnectionError, httpx2.HTTPError, aiohttp.ClientError, HttpProcessingError, OSError)
_NEVER_SENT = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.InvalidURL,
    httpx2.ConnectError,
    httpx2.ProxyError,
)


def model_http_client(base_url: str) -> httpx2.AsyncClient:
    proxy = proxy_for(base_url)
    # aiohttp costs less CPU for each token, but it knows no SOCKS.
    socks = proxy is not None and proxy.startswith("socks")
    return (openai.DefaultAsyncHttpxClient if socks else openai.DefaultAioHttpClient)(
        proxy=proxy,
        trust_env=False,
        verify=httpx2.create_ssl_context(),
        # There is no cap, since a worker's turns are capped. The two libraries spell that differently.
        limits=httpx2.Limits(max_connections=None if socks else 0, keepalive_expiry=30),
        # A redirect would take the operator's headers to another host.
        follow_redirects=False,
        event_hooks={"response": [_raise_complaint]},
    )


async def _raise_complaint(response: httpx2.Response) -> None:
    # Ahead of the SDK, which would read an error's body however long it is.
    if response.is_success:
        return
    body = b""
    with suppress(*_BROKEN):
        async for data in response.aiter_bytes():
            if len(body := body + data) >= failures.MAX_COMPLAINT_BYTES:
                break
    raise Complaint(body, response.status_code, response.headers)


class _Client(openai.AsyncOpenAI):
    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        # The SDK's own would take OPENAI_CUSTOM_HEADERS and OPENAI_ORG_ID to every provider.
        return {"Content-Type": "application/json", "Accept-Encoding": "identity", "User-Agent": "anabranch"}


class RemoteModel:
    def __init__(
        self, name: str, settings: ModelSettings, http: httpx2.AsyncClient, silence_seconds: float
    ) -> None:
        self.name = name
        self.settings = settings
        self._silence_seconds = silence_seconds
        self._rules = rules_for(settings)
        self.takes_reasoning = self._rules.send_reasoning != "never"
        key = settings.api_key and settings.api_key.get_secret_value().strip()
        bearer = {"authorization": SecretStr(f"Bearer {key}")} if key else {}
        own = {name.lower(): value for name, value in settings.headers.items()}
        headers = reveal_headers(bearer | own, f"The model {name}")
        self._keys = keys_among(headers)
        self._options: openai.RequestOptions = {
            "headers": {"Authorization": headers.pop("authorization", openai.omit), **headers}
        }
        # The key goes in the headers above. Given none here, the SDK would read OPENAI_API_KEY.
        self._client = _Client(
            api_key="unused", base_url=settings.base_url, http_client=http, max_retries=0, timeout=_TIMEOUT
        )

    async def stream(self, request: Request, reply: Reply) -> AsyncGenerator[Delta, None]:
        rules = self._rules
        body = request_body(request, self.settings, rules)
        response = await self._send(body, rules, reply)
        decoder = Decoder(
            reply,
            origin=origin_of(self.settings),
            taken_ids={call.id for message in request.messages for call in message.calls},
            prompt_guess=len(body) // 4,
            starts_in_thought=self.settings.starts_in_thought,
        )
        deltas, heard = decoder.deltas, 0
        watchdog = _Watchdog(response, self._silence_seconds)
        try:
            async for data in _body_of(response):
                decoder.feed(data)
                if decoder.done:
                    watchdog.close_within(_TRAILING_SECONDS)
                elif decoder.size != heard:
                    heard, watchdog.fed_at = decoder.size, time.monotonic()
                for delta in deltas:
                    yield delta
                deltas.clear()
            failure = self._finish(decoder, watchdog, broken=False)
        except _BROKEN:
            failure = self._finish(decoder, watchdog, broken=True)
        except Complaint as complaint:
            failure = complaint.as_error(self._keys)
        except ModelError as error:
            failure = error
        finally:
            watchdog.stop()
            await response.aclose()
        # What came before a failure is given too, whether or not the two shared a packet.
        for delta in deltas:
            yield delta
        if failure:
            raise failure

    def _finish(self, decoder: Decoder, watchdog: "_Watchdog", *, broken: bool) -> ModelError | None:
        if not decoder.done and watchdog.fired:
            return failures.silent(self._silence_seconds)
        if not decoder.done and broken:
            return failures.interrupted()
        decoder.finish()
        return None

    async def _send(self, body: bytes, rules: Rules, reply: Reply) -> httpx2.Response:
        reply.billable, sent_at = True, time.monotonic()
        try:
            async with asyncio.timeout(self._silence_seconds):
                return await self._post(body)
        except TimeoutError:
            raise failures.silent(self._silence_seconds) from None
        except Complaint as complaint:
            reply.billable = False
            raise self._learn_from(complaint, rules) or complaint.as_error(self._keys) from None
        except _BROKEN as error:
            if _never_sent(error):
                reply.billable = False
                raise failures.unreachable() from error
            # A kept connection may be closing just as we take it: llama-server closes each after its stream.
            is_stale = time.monotonic() - sent_at <= _STALE_SECONDS
            raise failures.StaleConnection() if is_stale else failures.interrupted() from error

    async def _post(self, body: bytes) -> httpx2.Response:
        return await self._client.post(
            "/chat/completions",
            cast_to=httpx2.Response,
            content=body,
            options=self._options,
            stream=True,
            stream_cls=openai.AsyncStream[Any],  # type: ignore[return-value]
        )

    def _learn_from(self, complaint: Complaint, rules: Rules) -> ModelError | None:
        rule = rule_refused(rules, self.settings, complaint.message)
        if rule is None:
            return None
        log.warning("model_rule_switched_off", model=self.name, rule=rule)
        self._rules = replace(self._rules, **cast(dict[str, Any], {rule: False}))
        error = complaint.as_error(self._keys)
        return ModelError("model_refused", error.message, retryable=True, retry_after=0)


def _body_of(response: httpx2.Response) -> AsyncIterator[bytes]:
    # Undecoded where it can be, which spares each chunk two generators.
    if "content-encoding" in response.headers:
        return response.aiter_bytes()
    return aiter(cast(httpx2.AsyncByteStream, response.stream))


def _never_sent(error: BaseException | None) -> bool:
    # By its first cause, since the SDK's transport calls every lost connection a timeout.
    return error is not None and (isinstance(error, _NEVER_SENT) or _never_sent(error.__cause__))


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
