"""The route of OpenAI's Chat Completions API."""

from functools import partial

from fastapi import Response

from gateway.protocols.chat_completions.frames import ChunkWriter, completion
from gateway.protocols.chat_completions.request import ChatCompletionRequest
from gateway.protocols.openai_api import WHOLE_OR_STREAMED, openai_router
from gateway.protocols.replies import StreamedReply, WholeReply
from gateway.routing import CurrentGateway, CurrentUser
from gateway.turns.history_targets import answer_history

router = openai_router()


@router.post("/v1/chat/completions", response_class=Response, responses=WHOLE_OR_STREAMED)
async def create_chat_completion(
    gateway: CurrentGateway, user: CurrentUser, body: ChatCompletionRequest
) -> Response:
    """Answers a history, in the chat of our answer that it leads to. Hanging up aborts the turn."""
    stretch = await answer_history(gateway, user, *body.read(gateway, user), body.credentials)
    model = body.model or stretch.spec.model
    if body.stream:
        return StreamedReply(
            gateway, user, stretch, ChunkWriter(model, stretch, with_usage=body.streams_usage)
        )
    return WholeReply(gateway, user, stretch, partial(completion, model))
