"""The dialects' routes."""

from typing import Annotated, Any

from fastapi import Body, Response
from pydantic import Discriminator, Tag
from starlette.convertors import PathConvertor, register_url_convertor

from gateway.dialects import ai_sdk, hook, one_message
from gateway.routing import CurrentGateway, CurrentUser, api_router
from gateway.turns.routes import STREAMS, IdempotencyKey

router = api_router("dialects")


class _AnyText(PathConvertor):
    regex = "(?s:.*)"


register_url_convertor("any_text", _AnyText())


def _dialect_of(body: Any) -> str:
    lists_messages = isinstance(body, dict) and "messages" in body and body.get("message") is None
    return "hook" if lists_messages else "one_message"


ChatRequest = Annotated[
    Annotated[one_message.OneMessageRequest, Tag("one_message")] | Annotated[hook.HookRequest, Tag("hook")],
    Discriminator(_dialect_of),
]


@router.post("/api/chat", response_class=Response, responses=STREAMS)
async def chat(
    gateway: CurrentGateway,
    user: CurrentUser,
    body: Annotated[ChatRequest, Body()],
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """With `message`, the turn's events. With `messages`, the chunks that plain useChat hooks read."""
    if isinstance(body, hook.HookRequest):
        return await hook.answer(gateway, user.id, body)
    return await one_message.answer(gateway, user.id, body, idempotency_key)


@router.post("/api/ai-sdk", response_class=Response, responses=STREAMS)
async def send_with_ai_sdk(gateway: CurrentGateway, user: CurrentUser, body: ai_sdk.AiSdkRequest) -> Response:
    """Send, edit or regenerate, and read the Vercel AI SDK's UI message stream."""
    return await ai_sdk.answer(gateway, user.id, body)


@router.get(
    "/api/ai-sdk/{chat:any_text}/stream",
    response_class=Response,
    responses={**STREAMS, 204: {"description": "The chat has no live turn."}},
)
async def resume_with_ai_sdk(gateway: CurrentGateway, user: CurrentUser, chat: str) -> Response:
    """The live turn of the chat with this `id`, from its start."""
    return await ai_sdk.resume(gateway, user.id, chat)
