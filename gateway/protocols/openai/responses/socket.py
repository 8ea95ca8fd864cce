"""The Responses API over a WebSocket. Each request is a turn as over HTTP, and they run one after another.

Connect to `/v1/responses`, as the SDK's `client.responses.connect()` does. Each `response.create` takes the
fields of an HTTP request, except `background`, `stream_id` and `generate: false`. It ends with
`response.completed`, `response.incomplete`, `response.failed`, or an `error` with the refusal's `status`. Up
to eight requests may wait, and together with the steers they may hold `ANABRANCH_MAX_BODY_BYTES`. One more
gets the error `too_many_requests` at once, out of order.

- With `store: false`, the connection remembers its newest response, up to `ANABRANCH_MAX_BODY_BYTES`, so that
  the next such request can name it. It forgets the response when it closes, and when a well-formed
  continuation is refused or fails.
- `response.steer` adds a user's message to the newest response. That response runs to its end, and a
  successor with the same settings answers the message. If the response ends with function calls, the message
  goes with their outputs. If it fails or asks for approval, the message is handed back. Until the successor
  begins, the message is only in the gateway's memory.
- Closing the connection aborts the turn that is being read. A gateway that shuts down closes at once, with
  1012. A stored response then continues and can be retrieved, and one with `store: false` is aborted.
- The token is checked at each request. A gateway holds up to `ANABRANCH_USER_LIVE_TURNS` connections for a
  user, and refuses another with 429 `socket_limit`. It closes a connection that has been idle for 10 minutes.
"""

import asyncio
from collections.abc import Iterable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Literal
from uuid import UUID

import msgspec
from fastapi import WebSocket, WebSocketDisconnect, status
from fastapi.exceptions import RequestValidationError
from fastapi.websockets import WebSocketState
from prometheus_client import Gauge

from gateway.auth.authenticator import User
from gateway.bodies import read_json, validated
from gateway.chats.ephemeral import erase_ephemeral
from gateway.protocols.openai.common import refusal_response
from gateway.protocols.openai.responses.frames import MessageWriter
from gateway.protocols.openai.responses.objects import response_id, response_object
from gateway.protocols.openai.responses.request import Item, ResponseRequest
from gateway.protocols.openai.responses.starting import start_response
from gateway.protocols.openai.responses.steering import Steering
from gateway.state import Gateway
from gateway.streaming.append_only import Chunk
from gateway.streaming.reader import Reader, Stopped
from gateway.streaming.segments import Segment
from gateway.turns.replies import StreamedReply
from shared.background import cancel_all, wait_until_set
from shared.errors import ApiError, OverLimit, TooLarge, Unavailable
from shared.fair_queue import FairQueue
from shared.service.app import bearer_token
from shared.turns.abort import abort_turn

_IDLE_SECONDS = 600
_MOST_QUEUED = 8

_OPEN_SOCKETS = Gauge("anabranch_open_sockets", "WebSockets that this gateway is serving.")


class _CreateEvent(ResponseRequest):
    unsupported: ClassVar[dict[str, list[Any]]] = ResponseRequest.unsupported | {
        "background": [],
        "stream_id": [],
    }

    type: Literal["response.create"]
    generate: Literal[True] | None = None

    @property
    def is_streamed(self) -> bool:
        return True


@dataclass(slots=True)
class _Newest:
    """The connection's newest response, from which the next one may go on."""

    id: str
    request: ResponseRequest
    # The stored response that the request's input follows. Any unstored ones between are in that input.
    stored_previous: str | None
    output: list[Chunk] = field(default_factory=list)
    # Set if it has ended at a wait.
    waiting_turn_id: UUID | None = None

    def conversation(self) -> list[Item]:
        return [*self.request.input, *validated(ResponseRequest, {"input": self.output}).input]


def socket_limit(most: int) -> FairQueue:
    """Returns a queue that refuses a user's WebSocket at once while `most` of theirs are open."""
    message = f"You have {most} WebSockets open. Close one, or send on one of them."
    busy = partial(OverLimit, "socket_limit", message, retry_after=1, setting="ANABRANCH_USER_LIVE_TURNS")
    return FairQueue(per_user=most, wait_seconds=0, busy=busy)


async def serve_socket(gateway: Gateway, websocket: WebSocket) -> None:
    async with AsyncExitStack() as held:
        try:
            user = await gateway.authenticator.user_for(bearer_token(websocket))
            await held.enter_async_context(gateway.sockets.slot(user.id))
        except ApiError as refusal:
            await websocket.send_denial_response(await refusal_response(websocket, refusal))
            return
        with _OPEN_SOCKETS.track_inprogress():
            await websocket.accept()
            socket = _Socket(gateway, websocket, has_jwt=user.key_id is None)
            with gateway.relay.revocations.watch(user, socket.revoke):
                await socket.serve()


class _Socket:
    def __init__(self, gateway: Gateway, websocket: WebSocket, *, has_jwt: bool) -> None:
        self._gateway, self._websocket, self._has_jwt = gateway, websocket, has_jwt
        self._connection = websocket.state.connection
        # Each message that waits for its turn, or the refusal of one that is no JSON, with its size.
        self._queued: list[tuple[Any, int]] = []
        self._steering = Steering()
        # It is held while a response is started, so that a steer is never taken for the wrong one.
        self._starting = asyncio.Lock()
        self._has_work = asyncio.Event()
        self._newest: _Newest | None = None
        self._reader: Reader | None = None
        self._is_closed = self._has_hung_up = self._is_revoked = False

    def revoke(self) -> None:
        """Closes the connection, since its user was disabled or its API key is no longer valid."""
        self._is_revoked = True
        self._has_work.set()
        if self._reader:
            self._reader.stop()

    async def serve(self) -> None:
        listening = asyncio.create_task(self._listen())
        try:
            while await wait_until_set(self._has_work, _IDLE_SECONDS) and not self._is_closed:
                self._has_work.clear()
                await self._work()
            await self._close(status.WS_1000_NORMAL_CLOSURE)
        except Stopped:
            await self._close(
                status.WS_1008_POLICY_VIOLATION if self._is_revoked else status.WS_1012_SERVICE_RESTART
            )
        finally:
            await cancel_all(listening)
        if not listening.cancelled():
            listening.result()

    async def _listen(self) -> None:
        try:
            while (received := await self._websocket.receive())["type"] == "websocket.receive":
                await self._take(received.get("bytes") or (received.get("text") or "").encode())
            # The gateway closes with this code when it shuts down, which must not abort a turn.
            is_ours = received.get("code") == status.WS_1012_SERVICE_RESTART or self._connection.was_cut_off
            self._has_hung_up = not is_ours
        finally:
            self._is_closed = True
            self._has_work.set()
            if self._reader:
                self._reader.stop()

    async def _take(self, data: bytes) -> None:
        limits = self._gateway.settings
        try:
            message = await read_json(data, limits)
        except ApiError as refusal:
            message = refusal
        held = self._steering.size + sum(size for _, size in self._queued)
        has_room = held + len(data) <= limits.max_body_bytes
        if isinstance(message, dict) and message.get("type") == "response.steer":
            async with self._starting:
                newest_id = self._newest.id if self._newest else None
                await self._tell([self._steering.add(message, len(data), newest_id, has_room=has_room)])
        elif has_room and len(self._queued) < _MOST_QUEUED:
            self._queued.append((message, len(data)))
        else:
            why = "Too much is waiting on this connection. Send this request when a response has ended."
            await self._refuse(OverLimit("too_many_requests", why, retry_after=1))
        self._has_work.set()

    async def _work(self) -> None:
        while not self._is_closed:
            if self._is_revoked:
                raise Stopped
            if successor := await self._steered_request():
                await self._respond(successor)
            elif self._queued:
                message, _ = self._queued.pop(0)
                await (self._refuse if isinstance(message, ApiError) else self._respond)(message)
            else:
                return

    async def _steered_request(self) -> ResponseRequest | None:
        """Gives the request that follows from the steers, unless they must wait for the client's tools."""
        if not self._steering.items:
            return None
        if not (newest := self._newest):
            await self._tell(self._steering.hand_back("The response did not end well. Send a new request."))
        elif any(item["type"] == "mcp_approval_request" for item in newest.output):
            await self._tell(self._steering.hand_back("The response waits for an approval. Decide first."))
        elif calls := [item for item in newest.output if "call_id" in item]:
            await self._tell(self._steering.wait_for(calls))
        else:
            return newest.request.model_copy(update={"previous_response_id": newest.id, "input": []})
        return None

    async def _respond(self, asked: Any) -> None:
        async with self._starting:
            try:
                # A token may have expired or been revoked since the connection was opened.
                # A JWT's user is left for `accept` to verify, which saves a round trip.
                token = bearer_token(self._websocket)
                user = await self._gateway.authenticator.user_for(token, may_defer=self._has_jwt)
                segment = await self._start(user, validated(_CreateEvent, asked))
            except (ApiError, RequestValidationError) as refusal:
                await self._refuse(refusal)
                await self._tell(self._steering.hand_back("The next response was refused."))
                return
        stored, newest = await self._relay(user, segment), self._newest
        if newest and stored and not stored.failure:
            newest.output = response_object(stored)["output"]
            newest.waiting_turn_id = stored.turn.id if stored.wait else None
        else:
            self._newest = None

    async def _start(self, user: User, body: ResponseRequest) -> Segment:
        newest, previous, waiting_turn_id = self._newest, body.previous_response_id, None
        if newest and previous == newest.id:
            # As the specification has it, a continuation that fails leaves nothing to go on from.
            self._newest, earlier = None, []
            if newest.request.store is False and body.store is False:
                earlier, previous = newest.conversation(), newest.stored_previous
                waiting_turn_id = newest.waiting_turn_id
            body.input = [*earlier, *body.input, *self._steering.items]
            self._check_size(body)
        else:
            await self._tell(self._steering.hand_back("The next request did not go on from that response."))
        user_agent = self._websocket.headers.get("user-agent", "")
        segment = await start_response(self._gateway, user, body, previous, user_agent=user_agent)
        self._steering.forget()
        self._newest = _Newest(response_id(segment), body, previous)
        # The last turn may still wait for outputs that have gone, with a steer, to a new one.
        if waiting_turn_id and waiting_turn_id != segment.turn.id:
            await self._discard(waiting_turn_id)
        return segment

    async def _discard(self, turn_id: UUID) -> None:
        """Ends and erases an unstored turn. After an outage that happens once its wait has run out."""
        with suppress(Unavailable):
            await abort_turn(self._gateway.backends, turn_id)
            await erase_ephemeral(self._gateway.backends, turn_id)

    def _check_size(self, body: ResponseRequest) -> None:
        """Holds what the connection remembers to what one request could bring."""
        if len(body.model_dump_json(include={"input"})) > self._gateway.settings.max_body_bytes:
            message = "This conversation is too long to go on unstored. Compact it, and send the result."
            raise TooLarge("too_large", message, setting="ANABRANCH_MAX_BODY_BYTES")

    async def _relay(self, user: User, segment: Segment) -> Segment | None:
        reply = StreamedReply(self._gateway, user, segment, MessageWriter(segment))
        with self._gateway.relay.reader(segment.turn, segment.cursor, user) as self._reader:
            if self._is_closed:
                self._reader.stop()
            try:
                ending, stored = await reply.write_frames(self._reader, self._send)
            except Stopped:
                # Nobody could retrieve an answer that is not stored.
                if self._has_hung_up or not segment.spec.store:
                    await reply.give_up()
                raise
        await self._send(ending)
        return stored

    async def _refuse(self, refusal: ApiError | RequestValidationError) -> None:
        response = await refusal_response(self._websocket, refusal)
        await self._tell(
            [{"type": "error", "status": response.status_code} | msgspec.json.decode(response.body)]
        )

    async def _tell(self, events: Iterable[Chunk]) -> None:
        await self._send(b"\n".join(map(msgspec.json.encode, events)))

    async def _send(self, lines: bytes) -> None:
        for line in lines.splitlines():
            await self._write({"type": "websocket.send", "text": line.decode()})

    async def _close(self, code: int) -> None:
        await self._write({"type": "websocket.close", "code": code})

    async def _write(self, message: Chunk) -> None:
        """Sends unless the client is gone, which `_listen` then learns."""
        if self._is_closed or self._websocket.application_state is WebSocketState.DISCONNECTED:
            return
        try:
            with suppress(WebSocketDisconnect):
                async with asyncio.timeout(self._gateway.settings.slow_reader_seconds):
                    await self._websocket.send(message)
        except TimeoutError:
            self._connection.cut_off()
