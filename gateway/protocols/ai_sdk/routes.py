"""The routes of the AI SDK's transport."""

from fastapi import Response
from starlette.convertors import PathConvertor, register_url_convertor

from gateway.protocols.ai_sdk.frames import AiSdkEncoder
from gateway.protocols.ai_sdk.request import AiSdkRequest
from gateway.protocols.client_list import chat_key
from gateway.relay.response import EventStream
from gateway.routing import CurrentGateway, CurrentUser, api_router
from gateway.turns.accept import accept
from gateway.turns.named_targets import live_turn_in
from gateway.turns.routes import STREAMS, stream_to_sender

router = api_router("dialects")

_HEADERS = {"X-Vercel-AI-UI-Message-Stream": "v1"}


class _AnyText(PathConvertor):
    regex = "(?s:.*)"


register_url_convertor("any_text", _AnyText())


@router.post("/api/ai-sdk", response_class=Response, responses=STREAMS)
async def send_with_ai_sdk(gateway: CurrentGateway, user: CurrentUser, body: AiSdkRequest) -> Response:
    """Send, edit or regenerate, and read the Vercel AI SDK's UI message stream."""
    accepted = await accept(gateway, user, *await body.read(gateway, user))
    return stream_to_sender(gateway, accepted, AiSdkEncoder().encode, _HEADERS)


@router.get(
    "/api/ai-sdk/{chat:any_text}/stream",
    response_class=Response,
    responses={**STREAMS, 204: {"description": "The chat has no live turn."}},
)
async def resume_with_ai_sdk(gateway: CurrentGateway, user: CurrentUser, chat: str) -> Response:
    """The live turn of the chat with this `id`, from its start."""
    # From the start, since the client builds the message anew and replaces the one that has the same id.
    if turn := await live_turn_in(gateway, user, chat_key(chat)):
        return EventStream(gateway.relay, turn, encode=AiSdkEncoder().encode, headers=_HEADERS)
    return Response(status_code=204)
