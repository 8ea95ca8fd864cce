"""The route of OpenAI's Chat Completions API."""

from functools import partial

from fastapi import Request, Response

from gateway.protocols.chat_completions.frames import ChunkWriter, completion
from gateway.protocols.chat_completions.request import ChatCompletionRequest
from gateway.protocols.openai_api import WHOLE_OR_STREAMED, openai_router
from gateway.protocols.replies import StreamedReply, WholeReply
from gateway.routing import CurrentGateway, CurrentUser
from gateway.turns.history_targets import answer_history
from gateway.turns.retries import start_once
from gateway.turns.stretches import Stretch

router = openai_router()


@router.post("/v1/chat/completions", response_class=Response, responses=WHOLE_OR_STREAMED)
async def create_chat_completion(
    request: Request, gateway: CurrentGateway, user: CurrentUser, body: ChatCompletionRequest
) -> Response:
    """Answers a history, in the chat of our answer that it leads to. Hanging up aborts the turn."""

    async def start(request_digest: str) -> Stretch:
        spec, history = body.read(gateway, user)
        spec.request_digest = request_digest
        return await answer_history(gateway, user, spec, history, body.credentials)

    stretch = await start_once(gateway, user, request, start)
    model = body.model or stretch.spec.model
    if body.stream:
        return StreamedReply(
            gateway, user, stretch, ChunkWriter(model, stretch, with_usage=body.streams_usage)
        )
    return WholeReply(gateway, user, stretch, partial(completion, model))
