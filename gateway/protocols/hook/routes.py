"""`POST /api/chat`, the route for plain `useChat` hooks."""

from typing import Annotated

from fastapi import Body, Response

from gateway.protocols.hook.cut_off import MarkedStream, was_cut_off
from gateway.protocols.hook.frames import HookEncoder, refusal_chunks, status_only
from gateway.protocols.hook.request import ChatRequest, OneMessageRequest
from gateway.routing import CurrentGateway, CurrentUser, api_router, starts_turns
from gateway.streaming.sse import SSE_HEADERS
from gateway.turns.accept import accept
from gateway.turns.options import IdempotencyKey
from gateway.turns.routes import STREAMS, stream_to_sender
from shared import metrics
from shared.accepting import Idempotency
from shared.errors import OverLimit, TooLarge
from shared.turns.abort import is_aborted

router = api_router("dialects")


@router.post("/api/chat", response_class=Response, responses=STREAMS)
@starts_turns
async def send_with_hook(
    gateway: CurrentGateway,
    user: CurrentUser,
    body: Annotated[ChatRequest, Body()],
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Starts a turn. With `message` it streams native events, and with `messages` a plain hook's chunks."""
    if isinstance(body, OneMessageRequest):
        request, placement = await body.read(gateway, user)
        same = (
            Idempotency.of(
                user, idempotency_key, ["chat", body.model_dump(exclude_defaults=True)], gateway.pepper
            )
            if idempotency_key
            else None
        )
        return stream_to_sender(gateway, await accept(gateway, user, request, placement, same))
    try:
        accepted = await accept(gateway, user, *await body.read(gateway, user))
    except (OverLimit, TooLarge) as refusal:
        metrics.REFUSALS.labels(refusal.code).inc()
        return Response(refusal_chunks(refusal), media_type="text/event-stream", headers=SSE_HEADERS)
    turn_id, redis = accepted.turn.id, gateway.backends.redis
    if accepted.repeat and await is_aborted(gateway.backends, turn_id):
        return stream_to_sender(gateway, accepted, status_only)
    starts_again = accepted.repeat and (body.shows_an_answer() or await was_cut_off(redis, turn_id))
    encoder = HookEncoder(starts_again=starts_again)
    stream = stream_to_sender(gateway, accepted, encoder.encode)
    return MarkedStream(stream, redis, turn_id, lambda: encoder.has_text)
