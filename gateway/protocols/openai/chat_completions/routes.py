"""The route of OpenAI's Chat Completions API."""

from functools import partial

from fastapi import Request, Response

from gateway.protocols.openai.chat_completions.frames import ChunkWriter, completion
from gateway.protocols.openai.chat_completions.request import ChatCompletionRequest
from gateway.protocols.openai.common import WHOLE_OR_STREAMED, openai_router
from gateway.routing import CurrentGateway, CurrentUser, starts_turns
from gateway.streaming.segments import Segment
from gateway.turns.history_turns import answer_history
from gateway.turns.replies import StreamedReply, WholeReply
from gateway.turns.retries import start_once

router = openai_router()


@router.post("/v1/chat/completions", response_class=Response, responses=WHOLE_OR_STREAMED)
@starts_turns
async def create_chat_completion(
    request: Request, gateway: CurrentGateway, user: CurrentUser, body: ChatCompletionRequest
) -> Response:
    """Answers the messages, in the chat that they match or in a new one. Hanging up aborts the turn."""

    async def start(request_digest: str) -> Segment:
        await gateway.catalogues.knowing(user.org, body.model)
        return await answer_history(gateway, user, *body.read(gateway, user, request_digest))

    segment = await start_once(gateway, user, request, start)
    model = body.model or segment.spec.model
    if body.stream:
        return StreamedReply(
            gateway, user, segment, ChunkWriter(model, segment, with_usage=body.streams_usage)
        )
    return WholeReply(gateway, user, segment, partial(completion, model))
