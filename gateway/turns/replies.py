"""The response that carries one segment of a turn, as a stream or as a whole."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import Protocol

from fastapi import Response
from prometheus_client import Counter
from starlette.types import Send

from gateway.auth.authenticator import User
from gateway.chats.ephemeral import erase_ephemeral
from gateway.state import Gateway
from gateway.streaming.append_only import AppendOnly, Step, ThoughtDropped
from gateway.streaming.reader import Frame, Reader, Stopped
from gateway.streaming.segments import Segment, read_segment
from gateway.streaming.sse import KEEP_ALIVE, EventStream
from shared.background import retry_while_unavailable
from shared.chats import Failure
from shared.errors import NotFound, Unavailable
from shared.events import AnswerDelta, Event, LastEvent, Reset, ThoughtDelta, ToolCallStart, TurnWaiting
from shared.turns.abort import abort_on_hang_up

_OUTAGE_SECONDS = 10
_RESTARTED = Failure(
    "answer_restarted", "The answer broke off and began again in other words. Ask again.", retryable=True
)
_ERASED = Failure("erased", "The chat was erased before its answer was read.", retryable=False)

_BROKEN_OFF = Counter(
    "anabranch_streams_broken_off",
    "Streams of OpenAI's APIs that ended as `answer_restarted` or `stream_not_resumable`.",
    ["code"],
)


class CannotContinue(Exception):
    """The answer no longer agrees with the text that the client has received, so its stream must fail."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


class Writer(Protocol):
    """Encodes a segment in one protocol's format. `encode` and `finish` may raise `CannotContinue`."""

    def begin(self) -> bytes: ...

    def encode(self, frame: Frame) -> bytes: ...

    def finish(self, stored: Segment) -> bytes: ...

    def break_off(self, failure: Failure) -> bytes: ...


class RepeatSkipper:
    """Filters a segment's events for a client that can only append text, so that none is sent twice.

    The worker continues a reply that broke off, so text is taken back only if the replay log was lost too.
    Then what the new reply repeats is left out, and if it says something else, that is an error.
    """

    def __init__(self, segment: Segment) -> None:
        self._segment = segment
        self._shown = AppendOnly(segment.before)
        self._sent: list[str] = []
        # What the client has, and the round that is being made again has yet to say.
        # A client has its own prefill from the start.
        self._owed = "" if segment.number else segment.spec.prefill
        self._thought_was_dropped = False

    def unsent(self, delta: AnswerDelta) -> str:
        """Returns the text of a delta that the client has not received. It is a fast path past `steps`."""
        self._shown.note(delta)
        return self._unsent(delta.text)

    def steps(self, event: Event) -> Iterator[Step]:
        if isinstance(event, Reset) and self._shown.is_contradicted_by(event):
            self._owed = self._shown.forget_open_text() + self._owed
        for step in self._shown.steps(event):
            match step:
                case AnswerDelta(text):
                    if text := self._unsent(text):
                        yield AnswerDelta(text)
                case ThoughtDropped():
                    self._thought_was_dropped = True
                case ThoughtDelta() if self._thought_was_dropped:
                    pass
                case ToolCallStart():
                    if self._owed and self._sent:
                        raise CannotContinue(_RESTARTED)
                    self._owed, self._thought_was_dropped = "", False
                    yield step
                case _:
                    yield step

    def rest(self, stored: Segment) -> str:
        """Returns the text of a finished segment that the client has not received."""
        text, sent = "".join(stored.texts), "".join(self._sent)
        if not text.startswith(sent):
            raise CannotContinue(_RESTARTED)
        return text[len(sent) :]

    def _unsent(self, text: str) -> str:
        # An answer that must fit a schema may yet be repaired, so it is sent at the end.
        if self._segment.spec.output_schema is not None:
            return ""
        if self._owed:
            repeated, text = text[: len(self._owed)], text[len(self._owed) :]
            if not self._owed.startswith(repeated):
                raise CannotContinue(_RESTARTED)
            self._owed = self._owed[len(repeated) :]
        if text := text if self._sent else self._segment.opening(text):
            self._sent.append(text)
        return text


class _Reply(EventStream):
    def __init__(self, gateway: Gateway, user: User, segment: Segment, *, is_sender: bool) -> None:
        self._gateway, self._user, self._segment = gateway, user, segment
        stop = partial(abort_on_hang_up, gateway.backends, segment.turn.id, keep=segment.spec.keep_stopped)
        self._stop = stop if is_sender and segment.spec.on_disconnect == "abort" else None
        super().__init__(gateway.relay, segment.turn, after=segment.cursor, on_hang_up=self._stop)

    async def stored(self) -> Segment:
        """Reads the finished segment from Postgres, and then erases its chat if that is ephemeral."""

        async def read() -> Segment:
            async with self._gateway.db.connection() as conn:
                return await read_segment(conn, self._user, self._segment.turn.id, self._segment.number)

        try:
            stored = await retry_while_unavailable(read, _OUTAGE_SECONDS)
        except NotFound:
            raise CannotContinue(_ERASED) from None
        except Unavailable:
            raise Stopped from None
        await self._erase_if_ephemeral()
        return stored

    async def give_up(self) -> None:
        """Aborts the turn, unless it is to go on without its client."""
        if self._stop:
            await self._stop()
            await self._erase_if_ephemeral()

    async def _erase_if_ephemeral(self) -> None:
        if not self._segment.spec.store:
            # After an outage `erase_abandoned` does it.
            with suppress(Unavailable):
                await erase_ephemeral(self._gateway.backends, self._segment.turn.id)


class StreamedReply(_Reply):
    """Streams a segment. It ends as a success only if the text sent is the text stored."""

    def __init__(
        self, gateway: Gateway, user: User, segment: Segment, writer: Writer, *, is_sender: bool = True
    ) -> None:
        super().__init__(gateway, user, segment, is_sender=is_sender)
        self._writer = writer

    async def relay_events(self, reader: Reader, send: Send) -> None:
        def write(body: bytes) -> Awaitable[None]:
            return send({"type": "http.response.body", "body": body or KEEP_ALIVE, "more_body": True})

        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        ending, _ = await self.write_frames(reader, write)
        await send({"type": "http.response.body", "body": ending})

    async def write_frames(
        self, reader: Reader, write: Callable[[bytes], Awaitable[None]]
    ) -> tuple[bytes, Segment | None]:
        """Streams the segment. Returns its unsent closing frames and, on success, the stored segment."""
        pieces = [self._writer.begin()]
        try:
            while True:
                await write(b"".join(pieces))
                pieces = []
                frames = await reader.read()
                for frame in takewhile(_is_within_a_segment, frames):
                    pieces.append(self._writer.encode(frame))
                if len(pieces) < len(frames):
                    break
            if pieces:
                await write(b"".join(pieces))
                pieces = []
            stored = await self.stored()
            return self._writer.finish(stored), stored
        except CannotContinue as trouble:
            _BROKEN_OFF.labels(trouble.failure.code).inc()
            await self.give_up()
            return b"".join([*pieces, self._writer.break_off(trouble.failure)]), None


class WholeReply(_Reply):
    """Sends a segment as one response once it has ended, so the client never sees a retried model call."""

    def __init__(
        self, gateway: Gateway, user: User, segment: Segment, render: Callable[[Segment], Response]
    ) -> None:
        super().__init__(gateway, user, segment, is_sender=True)
        self._render = render

    async def relay_events(self, reader: Reader, send: Send) -> None:
        while all(map(_is_within_a_segment, await reader.read())):
            pass
        try:
            response = self._render(await self.stored())
        except CannotContinue:
            raise NotFound("chat") from None
        await send(
            {"type": "http.response.start", "status": response.status_code, "headers": response.raw_headers}
        )
        await send({"type": "http.response.body", "body": response.body})


def _is_within_a_segment(frame: Frame) -> bool:
    return not isinstance(frame.event, TurnWaiting | LastEvent)
