"""The native routes that start a turn: send, edit and regenerate. They stream the turn's events unchanged."""

from typing import Any
from uuid import UUID

import msgspec
from fastapi import Response

from gateway.auth.authenticator import User
from gateway.protocols.native.request import MessageEdit, TurnCreate
from gateway.routing import CurrentGateway, CurrentUser, api_router, starts_turns
from gateway.state import Gateway
from gateway.turns.accept import accept
from gateway.turns.options import IdempotencyKey, TurnOptions
from gateway.turns.placement import by_id
from gateway.turns.routes import STREAMS, TurnState, state_of, stream_to_sender, wait_for_rest
from shared.accepting import Idempotency, Placement

router = api_router("turns")

_STARTS: dict[str, Any] = {
    "response_class": Response,
    "responses": {
        200: STREAMS[200]
        | {
            "model": TurnState,
            "description": "The turn's events or, with `stream: false` and `wait`, the turn.",
        },
        202: {"model": TurnState, "description": "With `stream: false`, a turn that is still under way."},
    },
}


@router.post("/v1/turns", **_STARTS)
@starts_turns
async def send_message(
    gateway: CurrentGateway, user: CurrentUser, body: TurnCreate, idempotency_key: IdempotencyKey = None
) -> Response:
    placement = by_id.send(body.question(), body.chat_id, body.parent_id)
    return await _start(gateway, user, body, placement, idempotency_key, "send")


@router.post("/v1/messages/{message_id}/edit", **_STARTS)
async def edit_message(
    gateway: CurrentGateway,
    user: CurrentUser,
    message_id: UUID,
    body: MessageEdit,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Add a version of this question, and answer it."""
    placement = await by_id.edit(
        gateway, user, message_id, body.question(), keeps_attachments=body.attachments is None
    )
    return await _start(gateway, user, body, placement, idempotency_key, f"edit {message_id}")


@router.post("/v1/messages/{message_id}/regenerate", **_STARTS)
async def regenerate_message(
    gateway: CurrentGateway,
    user: CurrentUser,
    message_id: UUID,
    body: TurnOptions | None = None,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Add a version of an answer. The id is its question's, or that of any of its messages."""
    placement, route = await by_id.regenerate(gateway, user, message_id), f"regenerate {message_id}"
    return await _start(gateway, user, body or TurnOptions(), placement, idempotency_key, route)


async def _start(
    gateway: Gateway, user: User, body: TurnOptions, placement: Placement, key: str | None, route: str
) -> Response:
    idempotency = (
        Idempotency.of(user, key, [route, body.model_dump(exclude_defaults=True)], gateway.pepper)
        if key
        else None
    )
    accepted = await accept(gateway, user, body.turn_request(), placement, idempotency)
    if body.stream:
        return stream_to_sender(gateway, accepted)
    turn = await wait_for_rest(gateway, user, accepted.turn, body.wait) if body.wait else accepted.turn
    status = 200 if body.wait and turn.is_at_rest else 202
    return Response(msgspec.json.encode(state_of(gateway, user, turn)), status, media_type="application/json")
