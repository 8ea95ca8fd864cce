"""`POST /api/chat` with `{message}`: our own events, for a client that names its chats itself."""

from fastapi import Response
from pydantic import Field

from gateway.dialects.bodies import DialectOptions, Name
from gateway.dialects.spots import Asking
from gateway.state import Gateway
from gateway.turns.accept import Idempotency, accept
from gateway.turns.routes import stream_to_sender
from gateway.turns.schemas import MessageText


class OneMessageRequest(DialectOptions):
    message: MessageText
    session_id: Name | None = Field(None, alias="sessionId")
    """Any name for the chat. Without it, the user's standing chat."""


async def answer(gateway: Gateway, user_id: str, body: OneMessageRequest, key: str | None) -> Response:
    asking = Asking(user_id, gateway.settings, body.session_id, body.message)
    idempotency = Idempotency.of(user_id, key, ["chat", body.model_dump()]) if key else None
    accepted = await accept(gateway, user_id, body, asking.send, idempotency)
    return stream_to_sender(gateway, accepted.turn, body)
