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
    """Sends a message, and starts the turn that answers it. Without `chat_id`, it also starts a chat.

    The response is the turn's events or, with `stream: false`, the turn itself. If the connection breaks
    before `turn_started`, repeat the request with the same `Idempotency-Key`. A repeat gets the same turn and
    counts against no limit. Using the key for a different request gets 422.

    A turn that is aborted or fails stays in the chat with what it had produced, but the model is no longer
    sent it or its question. Notes that it wrote stay written until the turn is undone. The next turn's model
    is told which writes and outside calls took place, so that it does not repeat them.

    If the chat has a turn that is running or waiting, `if_busy` decides what happens:

    - `reject` responds with 409 `chat_busy`, and that turn's `turn_id`.
    - `interrupt` aborts that turn, and those queued behind it.
    - `queue` gives the new turn the status `held`. It starts when those before it have ended, however they
      ended. Its stream opens at once, but its question joins the chat only when it starts. It is aborted if
      it is still held after `ANABRANCH_WAIT_SECONDS`, or if its chat is deleted. It then stores nothing, and
      its `result.message_id` is null. A chat holds up to `ANABRANCH_MAX_HELD_TURNS` such turns.
    """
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
    """Adds a version of this question, and answers it. It responds as `POST /v1/turns` does.

    By default the edit goes to the agent that first got the question. It inherits neither the old question's
    `context` nor its `credentials`, and it cannot be queued. The model is told which writes and outside calls
    the other versions made, so that it does not repeat them.
    """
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
    """Adds a version of an answer. It responds as `POST /v1/turns` does.

    The id is that of the question, or of any message of the answer. By default the new answer starts with the
    `agent`, `model` and `params` that the replaced one started with. It needs its `credentials` again, asks
    for approvals again, and cannot be queued. The model is told which writes and outside calls the other
    versions made.
    """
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
