"""The routes that read, resume, abort and undo a turn, whichever protocol started it."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Annotated, Any, Self
from uuid import UUID

from fastapi import Header, Query, Request, Response
from prometheus_client import Counter
from pydantic import Field, model_validator
from sqlalchemy import select

from gateway.auth.authenticator import User
from gateway.bodies import JsonObject
from gateway.routing import CurrentGateway, CurrentUser, api_router
from gateway.state import Gateway
from gateway.streaming.cursor import END, parse_cursor
from gateway.streaming.reader import Frame, Stopped
from gateway.streaming.sse import EventStream, native_frame
from gateway.turn_store import TURN, Turn, own_turn, own_turn_row
from gateway.turns.accept import Accepted
from gateway.turns.credentials import GivenCredentials
from gateway.turns.resume import resume
from shared.chats import ToolResult
from shared.db.tables import turns
from shared.errors import Conflict
from shared.events import TurnWaiting
from shared.memories import CHANGES, UndoneMemories, undo_memories
from shared.notes.changes import Undone, undo_changes
from shared.notes.tasks import wake_indexer
from shared.service.app import bearer_token
from shared.text import to_json
from shared.turns.abort import abort_on_hang_up, abort_turn
from shared.turns.calls import Decision

router = api_router("turns")
events_router = api_router("turns", authenticated=False)

_UNDO_SECONDS = 60
_UNDONE_NOTES = Counter(
    "anabranch_undone_notes", "Notes that the undo of a turn `restored` or `skipped`.", ["outcome"]
)

STREAMS: dict[int | str, dict[str, Any]] = {
    200: {"description": "The turn's events.", "content": {"text/event-stream": {}}},
}


class TurnAbort(JsonObject):
    keep: bool = False
    """Let the model remember the question and the partial answer."""


class CallDecision(JsonObject):
    id: str
    approve: bool | None = None
    """For a call that needs an approval."""
    reason: Annotated[str, Field(max_length=2000)] | None = None
    """Why it is denied. The model is told."""
    result: Any = None
    """For a call that needs a result: text, or any other JSON."""
    is_error: bool = False

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if (self.approve is not None) == (
            "result" in self.model_fields_set and (self.result is not None or self.approve is None)
        ):
            raise ValueError("needs either `approve` or `result`")
        return self

    def decision(self) -> Decision:
        if self.approve is not None:
            return Decision(approve=self.approve, reason=None if self.approve else self.reason)
        content = self.result if isinstance(self.result, str) else to_json(self.result)
        return Decision(result=ToolResult(content, self.is_error))


class TurnResume(JsonObject):
    calls: Annotated[list[CallDecision], Field(fail_fast=True, min_length=1, max_length=128)]
    credentials: GivenCredentials = None
    """Tokens for tool servers, in place of those that the turn has for them."""

    @model_validator(mode="after")
    def _names_each_call_once(self) -> Self:
        if len({call.id for call in self.calls}) < len(self.calls):
            raise ValueError("names a call twice")
        return self


@dataclass(slots=True, kw_only=True)
class TurnState(Turn):
    events_url: str
    """The turn's events, with a token in the URL, for a browser's `EventSource`."""


@router.get("/v1/turns/{turn_id}")
async def get_turn(
    gateway: CurrentGateway,
    user: CurrentUser,
    turn_id: UUID,
    wait: Annotated[
        float, Query(ge=0, allow_inf_nan=False, description="Seconds to wait for it to end or to wait.")
    ] = 0,
) -> TurnState:
    """Returns a turn's status, its result or error, and the calls that it is waiting for.

    With `wait`, it responds as soon as the turn has ended or is `waiting`, and at the latest after that many
    seconds or `ANABRANCH_LONG_POLL_SECONDS`.
    """
    async with gateway.db.connection() as conn:
        turn = await own_turn(conn, user.id, turn_id)
    return state_of(gateway, user, await wait_for_rest(gateway, user, turn, wait) if wait else turn)


@router.post("/v1/turns/{turn_id}/resume")
async def resume_turn(
    gateway: CurrentGateway, user: CurrentUser, turn_id: UUID, body: TurnResume
) -> TurnState:
    """Approves, denies or gives the result of some or all of the calls that a turn is waiting for.

    After the last of them, the turn's stream sends `turn_resumed`, repeats the answer so far in a `reset`,
    and continues. Sending the same decision again is harmless. A different one gets 409 `already_decided`,
    and a decision for a call that is not waiting gets 409 `not_waiting`.

    An approved call runs at most once, with the arguments that were shown. A denial, an abort and an expiry,
    after `ANABRANCH_WAIT_SECONDS`, run nothing. A waiting turn holds no worker, counts against no limit, and
    survives the restart of every service and of Redis.
    """
    await resume(gateway, user, turn_id, {call.id: call.decision() for call in body.calls}, body.credentials)
    return await get_turn(gateway, user, turn_id)


@router.post("/v1/turns/{turn_id}/abort", operation_id="abort_turn")
async def abort(
    gateway: CurrentGateway, user: CurrentUser, turn_id: UUID, body: TurnAbort | None = None
) -> TurnState:
    """Aborts the turn, and responds once it has ended. Harmless to repeat."""
    async with gateway.db.burst_slot(user.id):
        turn = await get_turn(gateway, user, turn_id)
    if not turn.is_live:
        return turn
    await abort_turn(gateway.backends, turn_id, keep=bool(body and body.keep))
    async with gateway.db.burst_slot(user.id):
        return await get_turn(gateway, user, turn_id)


@dataclass(slots=True)
class TurnUndone(Undone):
    memories: UndoneMemories | None = None
    """Left out unless the turn had made or forgotten a memory."""


@router.post("/v1/turns/{turn_id}/undo", response_model_exclude_none=True)
async def undo_turn(gateway: CurrentGateway, user: CurrentUser, turn_id: UUID) -> TurnUndone:
    """Takes back what a turn did to notes and memories. Calls to other tools are not undone.

    Every note that the turn created, changed or deleted gets back what it had before, in one transaction.
    This uses no storage, so it works at the quota. A note is skipped if it no longer has what the turn left,
    or if something else changed it between two of the turn's own changes. To undo several turns, therefore,
    start with the newest. Memories that the turn made are withdrawn, and those that it forgot return. The
    next turn's model is told of the undo.

    Repeating the request is harmless, and lists no restored note again. A running turn is undone as far as it
    has come, and continues. To know whether to offer an undo, look at `result.notes_changed`, or at
    `changed_notes` on the answer's last message.
    """
    async with gateway.transfers.changes.slot(user.id), gateway.db.transaction(seconds=_UNDO_SECONDS) as conn:
        await own_turn(conn, user.id, turn_id)
        if parent_id := await conn.scalar(select(turns.c.parent_id).where(turns.c.id == turn_id)):
            message = "A sub-agent's changes are undone with its parent's. Undo that turn."
            raise Conflict("sub_agent_turn", message, turn_id=str(parent_id))
        undone = await undo_changes(conn, user.id, turn_id)
        memories = await undo_memories(conn, turn_id)
    if memories:
        CHANGES.labels("undone").inc(len(memories.withdrawn) + len(memories.restored))
    _UNDONE_NOTES.labels("restored").inc(len(undone.restored))
    _UNDONE_NOTES.labels("skipped").inc(len(undone.skipped))
    await wake_indexer(gateway.backends)
    return TurnUndone(undone.restored, undone.skipped, undone.deleted, memories)


@events_router.get(
    "/v1/turns/{turn_id}/events",
    response_class=Response,
    responses={**STREAMS, 204: {"description": "The cursor is that of the last event."}},
)
async def read_events(
    request: Request,
    gateway: CurrentGateway,
    turn_id: UUID,
    after: Annotated[str | None, Query(description="The `id:` of the last event that was read.")] = None,
    token: Annotated[str | None, Query(description="From `events_url`, in place of a bearer token.")] = None,
    last_event_id: Annotated[str | None, Header(description="Like `after`, and wins over it.")] = None,
) -> Response:
    """Streams a turn's events, from the start or after a cursor.

    Any gateway serves any number of readers. Long after the turn has ended, the whole answer comes in one
    `reset`. A browser's `EventSource` cannot send a header, so give it the turn's `events_url`. The token in
    that URL reads this turn alone, and lasts as long as a turn can. It stops working if the API key that
    obtained it is revoked.
    """
    if token:
        user = await _holder_of(gateway, token, turn_id)
    else:
        user = await gateway.authenticator.user_for(bearer_token(request))
    request.state.user = user
    # When a gateway stops, all of its readers reconnect at once.
    async with gateway.db.burst_slot(user.id), gateway.db.connection() as conn:
        turn = await own_turn(conn, user.id, turn_id)
    cursor = last_event_id or after
    if cursor == END and not turn.is_live:
        return Response(status_code=204)
    return EventStream(gateway.relay, turn, after=parse_cursor(cursor) if cursor else None)


async def _holder_of(gateway: Gateway, token: str, turn_id: UUID) -> User:
    """Returns the user whom a turn's token stands for, with the API key that asked for it."""
    key_id = await gateway.turn_tokens.check(token, turn_id)
    async with gateway.db.burst_slot(), gateway.db.connection() as conn:
        owner = (await own_turn_row(conn, None, turn_id, TURN)).user_id
    user = User(owner, admin=False, is_verified=False)
    await gateway.authenticator.verify(user)
    return replace(user, key_id=key_id)


async def wait_for_rest(gateway: Gateway, user: User, turn: Turn, seconds: float) -> Turn:
    """Returns the turn once it has ended or is waiting for its client, or as it is after `seconds`."""

    async def reload() -> Turn:
        async with gateway.db.connection() as conn:
            return await own_turn(conn, user.id, turn.id)

    if turn.is_at_rest:
        return turn
    with gateway.relay.reader(turn, None, user) as reader, suppress(TimeoutError, Stopped):
        async with asyncio.timeout(min(seconds, gateway.settings.long_poll_seconds)):
            while not reader.finished:
                # The replay log may still hold the event of a wait that is over.
                frames = await reader.read()
                if (
                    any(isinstance(frame.event, TurnWaiting) for frame in frames)
                    and (await reload()).is_at_rest
                ):
                    break
    return await reload()


def stream_to_sender(
    gateway: Gateway,
    accepted: Accepted,
    encode: Callable[[Frame], bytes] = native_frame,
    headers: Mapping[str, str] | None = None,
    *,
    until: Callable[[], bool] | None = None,
) -> EventStream:
    """Streams a turn to the client that started it. With `on_disconnect: abort`, a disconnect aborts it."""
    turn, spec = accepted.turn, accepted.spec
    stop = partial(abort_on_hang_up, gateway.backends, turn.id, keep=spec.keep_stopped)
    on_hang_up = stop if spec.on_disconnect == "abort" else None
    return EventStream(
        gateway.relay, turn, encode=encode, headers=headers, on_hang_up=on_hang_up, until=until
    )


def state_of(gateway: Gateway, user: User, turn: Turn) -> TurnState:
    url = f"/v1/turns/{turn.id}/events?token={gateway.turn_tokens.issue(turn.id, user.key_id)}"
    return TurnState(**{field.name: getattr(turn, field.name) for field in fields(Turn)}, events_url=url)
