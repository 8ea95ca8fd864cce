"""Event streams that reconnect by themselves: a turn's, and the caller's feed."""

import math
import time
from abc import ABC, abstractmethod
from asyncio import sleep
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Generic, Self

import httpx

from anabranch_client import models
from anabranch_client._base import T
from anabranch_client._decisions import Call, approvals, result_for
from anabranch_client._sse import Frame, FrameReader
from anabranch_client._wire import Backoff, Request, bad_response, is_outage, json_of, parse, segment
from anabranch_client.errors import AnabranchError, TurnFailed, Unreachable, WaitTimeout
from anabranch_client.events import EVENT_CLASSES, TurnEvent, UnknownEvent
from anabranch_client.inputs import CallDecision

from .connection import AsyncConnection
from .routes import AsyncTurnRoutes

_LAST_EVENTS = (models.TurnDoneEvent, models.AbortedEvent, models.ErrorEvent)


class AsyncEventStream(ABC, Generic[T]):
    """Reads events from one response after another. A subclass says what to request, and when to stop."""

    def __init__(self, connection: AsyncConnection, timeout: float) -> None:
        self._connection, self._timeout = connection, timeout
        self._unread: deque[tuple[str | None, T]] = deque()
        self._response: httpx.Response | None = None
        self._chunks: AsyncGenerator[bytes, None] | None = None
        self._reader = FrameReader()
        self._is_over = False

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __aiter__(self) -> Self:
        return self

    async def aclose(self) -> None:
        """Closes the connection, as leaving the `with` block does. A turn goes on without it."""
        chunks, response, self._chunks, self._response = self._chunks, self._response, None, None
        if chunks and response:
            await chunks.aclose()
            await response.aclose()

    @abstractmethod
    def _request(self) -> Request: ...

    @abstractmethod
    def _receive(self, response: httpx.Response, frame: Frame) -> None: ...

    @abstractmethod
    def _on_connected(self, response: httpx.Response) -> None: ...

    @abstractmethod
    def _timed_out(self) -> WaitTimeout: ...

    def _outage_seconds(self) -> float:
        return self._connection.pool.resume_seconds

    async def _fill(self) -> None:
        """Reads until there is an unread event, or the stream is over."""
        if self._unread or self._is_over:
            return
        deadline = time.monotonic() + self._timeout
        backoff = Backoff(self._outage_seconds())
        while not (self._unread or self._is_over):
            # A quiet stream has a keep-alive every few seconds, which brings the loop back here.
            if time.monotonic() > deadline:
                raise self._timed_out()
            try:
                await self._read_chunk()
                backoff.reset()
            except BaseException as error:
                # After a cancellation too the response is unusable, and a later read must reconnect.
                await self.aclose()
                if not (isinstance(error, AnabranchError) and is_outage(error)):
                    raise
                await sleep(backoff.pause_after(error))

    async def _read_chunk(self) -> None:
        if not (self._response and self._chunks):
            await self._connect(retry_seconds=0)
        assert self._response and self._chunks
        if not self._is_over:
            if (chunk := await anext(self._chunks, None)) is None:
                raise Unreachable("The stream ended early.")
            for frame in self._reader.feed(chunk):
                self._receive(self._response, frame)
        if self._is_over:
            # A connection goes back to the pool only if its response was read to the end.
            with suppress(Unreachable):
                await anext(self._chunks, None)
            await self.aclose()

    async def _connect(self, retry_seconds: float | None = None) -> None:
        response = await self._connection.send(self._request(), stream=True, retry_seconds=retry_seconds)
        self._response, self._chunks, self._reader = (
            response,
            self._connection.chunks(response),
            FrameReader(),
        )
        if response.status_code != 204 and "text/event-stream" not in response.headers.get(
            "Content-Type", ""
        ):
            await self.aclose()
            raise bad_response(response, "did not answer with events. Is it an Anabranch gateway?")
        self._on_connected(response)


class AsyncTurnStream(AsyncEventStream[TurnEvent]):
    """A turn's events, each once and in order. Use it in a `with` block, and iterate over it.

    After a broken connection it goes on where it was. It stays open while the turn waits, so settle the
    calls of a `turn_waiting` event and read on. A `reset` event replaces all that came before it, and
    `answer` takes that into account. The last event is `turn_done`, `aborted` or `error`. Reading on after
    `error` raises `TurnFailed`.
    """

    id: str
    """The turn's id. It is known once the `with` block is entered."""
    chat_id: str
    """The chat's id. Send it with the next message to go on."""
    answer: str
    """The answer, as far as it has been read."""
    calls: list[models.WaitingCall]
    """The calls that the turn waits on, as far as it has been read."""
    result: models.TurnResult | None
    """The answer with its sources, citations and usage, once the last event has been read."""
    cursor: str | None
    """The position after the last event that was read. `turns.events` takes it as `after`."""

    def __init__(
        self,
        connection: AsyncConnection,
        timeout: float,
        *,
        send: Request | None = None,
        turn_id: str = "",
        after: str | None = None,
    ) -> None:
        super().__init__(connection, timeout)
        self.id, self.chat_id, self.answer, self.calls, self.result = turn_id, "", "", [], None
        self.cursor = self._received = after
        self._send, self._routes = send, AsyncTurnRoutes(connection)
        self._failure: TurnFailed | None = None

    async def __aenter__(self) -> Self:
        try:
            await self._start()
        except BaseException:
            await self.aclose()
            raise
        return self

    async def __anext__(self) -> TurnEvent:
        await self._fill()
        if not self._unread:
            if self._failure:
                raise self._failure
            raise StopAsyncIteration
        self.cursor, event = self._unread.popleft()
        self._apply(event)
        return event

    async def approve(self, call: Call | None = None) -> None:
        """Approves one waiting call or, without an argument, all in `calls` that need an approval."""
        await self._settle(approvals(self.calls, call, approve=True))

    async def deny(self, call: Call | None = None, *, reason: str | None = None) -> None:
        """Denies one waiting call, or else all that need an approval. The model is told the `reason`."""
        await self._settle(approvals(self.calls, call, approve=False, reason=reason))

    async def submit(self, call: Call, result: Any, *, is_error: bool = False) -> None:
        """Gives the result, text or other JSON, of a call to a tool that your program runs."""
        await self._settle([result_for(call, result, is_error)])

    async def abort(self, *, keep: bool = False) -> models.TurnState:
        """Ends the turn. With `keep`, the model remembers the question and the partial answer."""
        await self._start()
        return await self._routes.abort(self.id, keep=keep)

    async def _start(self) -> None:
        """Learns the turn's ids. A new turn's come with its first event."""
        if not self.id:
            await self._fill()
        elif not self.chat_id:
            self.chat_id = (await self._routes.get(self.id)).chat_id

    async def _settle(self, decisions: list[CallDecision]) -> None:
        await self._routes.resume(self.id, decisions)
        settled = {each["id"] for each in decisions}
        self.calls = [call for call in self.calls if call.id not in settled]

    def _request(self) -> Request:
        if self._send and not self.id:
            # Its idempotency key makes a second try find the turn of the first.
            return self._send
        path = f"/v1/turns/{segment(self.id)}/events"
        return Request("GET", path, headers={"Last-Event-ID": self._received}, repeatable=True)

    def _outage_seconds(self) -> float:
        return super()._outage_seconds() if self.id else self._connection.pool.retry_seconds

    def _on_connected(self, response: httpx.Response) -> None:
        self._is_over = response.status_code == 204

    def _receive(self, response: httpx.Response, frame: Frame) -> None:
        data = json_of(response, frame.data)
        known = EVENT_CLASSES.get(data.get("type"))
        event = parse(response, data, known) if known else UnknownEvent(data=data)
        if isinstance(event, models.TurnStartedEvent):
            self.id, self.chat_id = event.turn_id, event.chat_id
        self._received, self._is_over = frame.id, isinstance(event, _LAST_EVENTS)
        self._unread.append((frame.id, event))

    def _apply(self, event: TurnEvent) -> None:
        match event:
            case models.AnswerDeltaEvent():
                self.answer += event.text
            case models.ResetEvent():
                self.answer = "".join(each.content for each in event.messages if each.role == "assistant")
            case models.TurnWaitingEvent():
                self.calls = list(event.calls)
            case models.TurnResumedEvent():
                self.calls = []
        if isinstance(event, _LAST_EVENTS):
            self.result, self.answer, self.calls = event.result, event.result.answer, []
        if isinstance(event, models.ErrorEvent):
            failure = models.Failure.model_validate(event, from_attributes=True)
            self._failure = TurnFailed(self.id, failure, event.result)

    def _timed_out(self) -> WaitTimeout:
        why = "still waits for its calls to be settled" if self.calls else "has sent no event"
        return WaitTimeout(f"The turn {why} after {self._timeout:g} seconds.", self.id or None)


class AsyncFeed(AsyncEventStream[models.FeedEvent]):
    """The caller's events from now on, such as `turn.done`. Use it in a `with` block, and iterate over it.

    The feed has no replay. After a broken connection it yields an event of the type `reconnected`: reload
    what you show then.
    """

    def __init__(self, connection: AsyncConnection, timeout: float | None) -> None:
        super().__init__(connection, math.inf if timeout is None else timeout)
        self._was_connected = False

    async def __aenter__(self) -> Self:
        await self._connect()
        return self

    async def __anext__(self) -> models.FeedEvent:
        await self._fill()
        return self._unread.popleft()[1]

    def _request(self) -> Request:
        return Request("GET", "/v1/events", repeatable=True)

    def _on_connected(self, response: httpx.Response) -> None:
        if self._was_connected:
            self._unread.append(
                (None, models.FeedEvent(type="reconnected", timestamp=datetime.now(UTC), data={}))
            )
        self._was_connected = True

    def _receive(self, response: httpx.Response, frame: Frame) -> None:
        self._unread.append((None, parse(response, json_of(response, frame.data), models.FeedEvent)))

    def _timed_out(self) -> WaitTimeout:
        return WaitTimeout(f"The feed has sent no event for {self._timeout:g} seconds.")
