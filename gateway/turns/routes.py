"""The routes that start, read and abort turns."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import partial
from typing import Annotated, Any
from uuid import UUID

import msgspec
from fastapi import Header, Query, Request, Response

from gateway.auth.authenticator import User
from gateway.relay.cursor import END, parse_cursor
from gateway.relay.reader import Frame
from gateway.relay.response import EventStream, native_frame
from gateway.routing import CurrentGateway, CurrentUser, api_router
from gateway.state import Gateway
from gateway.turns import spots
from gateway.turns.abort import abort_on_hang_up, abort_turn
from gateway.turns.accept import Idempotency, accept
from gateway.turns.schemas import MessageEdit, TurnAbort, TurnCreate, TurnOptions, TurnState
from gateway.turns.store import Turn, own_turn
from shared.service.app import bearer_token
from shared.tree import NewMessage

router = api_router("turns")
events_router = api_router("turns", authenticated=False)

IdempotencyKey = Annotated[
    str | None, Header(max_length=1024, description="The same user, key, route and body get the same turn.")
]
STREAMS: dict[int | str, dict[str, Any]] = {
    200: {"description": "The turn's events.", "content": {"text/event-stream": {}}},
}
_STARTS: dict[str, Any] = {
    "response_class": Response,
    "responses": {**STREAMS, 202: {"model": TurnState, "description": "With `stream: false`."}},
}


@router.post("/v1/turns", **_STARTS)
async def send_message(
    gateway: CurrentGateway, user: CurrentUser, body: TurnCreate, idempotency_key: IdempotencyKey = None
) -> Response:
    question = NewMessage(role="user", content=body.message)
    find = partial(
        spots.for_send, user_id=user.id, question=question, chat_id=body.chat_id, parent_id=body.parent_id
    )
    return await _start(gateway, user, body, find, idempotency_key, "send")


@router.post("/v1/messages/{message_id}/edit", **_STARTS)
async def edit_message(
    gateway: CurrentGateway,
    user: CurrentUser,
    message_id: UUID,
    body: MessageEdit,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Add a version of this question, and answer it."""
    question = NewMessage(role="user", content=body.message)
    find = partial(spots.for_edit, user_id=user.id, message_id=message_id, question=question)
    return await _start(gateway, user, body, find, idempotency_key, f"edit {message_id}")


@router.post("/v1/messages/{message_id}/regenerate", **_STARTS)
async def regenerate_message(
    gateway: CurrentGateway,
    user: CurrentUser,
    message_id: UUID,
    body: TurnOptions | None = None,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Add a version of an answer. The id is its question's, or that of any of its messages."""
    find = partial(spots.for_regenerate, user_id=user.id, message_id=message_id)
    return await _start(
        gateway, user, body or TurnOptions(), find, idempotency_key, f"regenerate {message_id}"
    )


@router.get("/v1/turns/{turn_id}")
async def get_turn(gateway: CurrentGateway, user: CurrentUser, turn_id: UUID) -> TurnState:
    async with gateway.db.connection() as conn:
        return _state(gateway, user, await own_turn(conn, user.id, turn_id))


@router.post("/v1/turns/{turn_id}/abort")
async def abort(
    gateway: CurrentGateway, user: CurrentUser, turn_id: UUID, body: TurnAbort | None = None
) -> TurnState:
    """Answers once the turn has ended. Harmless to repeat."""
    turn = await get_turn(gateway, user, turn_id)
    if not turn.is_live:
        return turn
    await abort_turn(gateway.backends, turn_id, keep=bool(body and body.keep))
    return await get_turn(gateway, user, turn_id)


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
    if token:
        user_id, request.state.key_id = None, await gateway.turn_tokens.check(token, turn_id)
    else:
        user = await gateway.authenticator.user_for(bearer_token(request))
        user_id, request.state.key_id = user.id, user.key_id
    async with gateway.db.connection() as conn:
        turn = await own_turn(conn, user_id, turn_id)
    cursor = last_event_id or after
    if cursor == END and not turn.is_live:
        return Response(status_code=204)
    return EventStream(gateway.relay, turn, after=parse_cursor(cursor) if cursor else None)


def stream_to_sender(
    gateway: Gateway,
    turn: Turn,
    options: TurnOptions,
    encode: Callable[[Frame], bytes] = native_frame,
    headers: Mapping[str, str] | None = None,
) -> EventStream:
    stop = partial(abort_on_hang_up, gateway.backends, turn.id, keep=options.remembers_stopped_turns)
    on_hang_up = stop if options.on_disconnect == "abort" else None
    return EventStream(gateway.relay, turn, encode=encode, headers=headers, on_hang_up=on_hang_up)


async def _start(
    gateway: Gateway, user: User, body: TurnOptions, find: spots.FindSpot, key: str | None, route: str
) -> Response:
    idempotency = Idempotency.of(user.id, key, [route, body.model_dump()]) if key else None
    turn = (await accept(gateway, user.id, body, find, idempotency)).turn
    if body.stream:
        return stream_to_sender(gateway, turn, body)
    return Response(msgspec.json.encode(_state(gateway, user, turn)), 202, media_type="application/json")


def _state(gateway: Gateway, user: User, turn: Turn) -> TurnState:
    url = f"/v1/turns/{turn.id}/events?token={gateway.turn_tokens.issue(turn.id, user.key_id)}"
    return TurnState(**{field.name: getattr(turn, field.name) for field in fields(Turn)}, events_url=url)
