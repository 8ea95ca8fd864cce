"""The routes that read and abort a turn, whichever protocol started it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import partial
from typing import Annotated, Any
from uuid import UUID

from fastapi import Header, Query, Request, Response

from gateway.auth.authenticator import User
from gateway.bodies import JsonObject
from gateway.relay.cursor import END, parse_cursor
from gateway.relay.reader import Frame
from gateway.relay.response import EventStream, native_frame
from gateway.routing import CurrentGateway, CurrentUser, api_router
from gateway.state import Gateway
from gateway.turn_store import Turn, own_turn
from gateway.turns.accept import Accepted
from shared.service.app import bearer_token
from shared.turns.abort import abort_on_hang_up, abort_turn

router = api_router("turns")
events_router = api_router("turns", authenticated=False)

STREAMS: dict[int | str, dict[str, Any]] = {
    200: {"description": "The turn's events.", "content": {"text/event-stream": {}}},
}


class TurnAbort(JsonObject):
    keep: bool = False
    """Let the model remember the question and the partial answer."""


@dataclass(slots=True, kw_only=True)
class TurnState(Turn):
    events_url: str


@router.get("/v1/turns/{turn_id}")
async def get_turn(gateway: CurrentGateway, user: CurrentUser, turn_id: UUID) -> TurnState:
    async with gateway.db.connection() as conn:
        return state_of(gateway, user, await own_turn(conn, user.id, turn_id))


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
    accepted: Accepted,
    encode: Callable[[Frame], bytes] = native_frame,
    headers: Mapping[str, str] | None = None,
) -> EventStream:
    """Streams a turn to the client that started it, whose hang-up may abort it."""
    turn, spec = accepted.turn, accepted.spec
    stop = partial(abort_on_hang_up, gateway.backends, turn.id, keep=spec.keep_stopped)
    on_hang_up = stop if spec.on_disconnect == "abort" else None
    return EventStream(gateway.relay, turn, encode=encode, headers=headers, on_hang_up=on_hang_up)


def state_of(gateway: Gateway, user: User, turn: Turn) -> TurnState:
    url = f"/v1/turns/{turn.id}/events?token={gateway.turn_tokens.issue(turn.id, user.key_id)}"
    return TurnState(**{field.name: getattr(turn, field.name) for field in fields(Turn)}, events_url=url)
