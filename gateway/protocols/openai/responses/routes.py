"""The routes of OpenAI's Responses API. A response is a segment of a turn."""

from dataclasses import replace
from typing import Annotated

from fastapi import Query, Request, Response, WebSocket

from gateway.protocols.openai.common import WHOLE_OR_STREAMED, failure_response, json_response, openai_router
from gateway.protocols.openai.responses.compaction import CompactRequest, compacted
from gateway.protocols.openai.responses.frames import EventWriter
from gateway.protocols.openai.responses.objects import response_object
from gateway.protocols.openai.responses.request import ResponseRequest
from gateway.protocols.openai.responses.socket import serve_socket
from gateway.protocols.openai.responses.starting import start_response, stored_response
from gateway.routing import CurrentGateway, CurrentUser, starts_turns
from gateway.streaming.segments import Segment
from gateway.streaming.sse import SSE_HEADERS
from gateway.turns.replies import StreamedReply, WholeReply
from gateway.turns.retries import start_once
from shared.turns.abort import abort_turn

router = openai_router()

_COMPACTED = {"description": "As OpenAI's API has it.", "content": {"application/json": {}}}


@router.post("/v1/responses", response_class=Response, responses=WHOLE_OR_STREAMED)
@starts_turns
async def create_response(
    request: Request, gateway: CurrentGateway, user: CurrentUser, body: ResponseRequest
) -> Response:
    """Answers the input. Hanging up aborts the turn, unless it runs in the background."""

    async def start(request_digest: str) -> Segment:
        previous, user_agent = body.previous_response_id, request.headers.get("user-agent", "")
        return await start_response(
            gateway, user, body, previous, user_agent=user_agent, request_digest=request_digest
        )

    segment = await start_once(gateway, user, request, start)
    if body.stream:
        return StreamedReply(gateway, user, segment, EventWriter(segment))
    if body.background:
        return json_response(response_object(segment))
    return WholeReply(gateway, user, segment, _whole)


@router.websocket("/v1/responses")
async def create_responses_over_a_socket(websocket: WebSocket) -> None:
    await serve_socket(websocket.app.state.gateway, websocket)


@router.post("/v1/responses/compact", response_class=Response, responses={200: _COMPACTED})
async def compact_conversation(gateway: CurrentGateway, user: CurrentUser, body: CompactRequest) -> Response:
    """Has the model summarise a conversation, and returns the items that stand for it in a later `input`."""
    segment = await start_response(gateway, user, body.as_request_for_a_summary(), body.previous_response_id)
    return WholeReply(gateway, user, segment, compacted)


@router.get("/v1/responses/{response_id}", response_class=Response, responses=WHOLE_OR_STREAMED)
async def get_response(
    gateway: CurrentGateway,
    user: CurrentUser,
    response_id: str,
    stream: bool = False,
    starting_after: Annotated[
        int, Query(ge=-1, description="The last `sequence_number` that was read.")
    ] = -1,
    _include: Annotated[list[str] | None, Query(alias="include[]", description="Has no effect.")] = None,
) -> Response:
    """Returns a stored response or, with `stream`, streams its events."""
    segment = await stored_response(gateway, user, response_id)
    if not stream:
        return json_response(response_object(segment))
    writer = EventWriter(segment, starting_after)
    if segment.wait and not segment.is_waiting:
        return Response(writer.from_rows(), headers=SSE_HEADERS, media_type="text/event-stream")
    if segment.is_waiting:
        # A waiting turn would be read as a snapshot, but the sequence numbers follow the replay log.
        segment = replace(segment, turn=replace(segment.turn, status="running"))
    return StreamedReply(gateway, user, segment, writer, is_sender=False)


@router.post("/v1/responses/{response_id}/cancel", response_class=Response, responses=WHOLE_OR_STREAMED)
async def cancel_response(gateway: CurrentGateway, user: CurrentUser, response_id: str) -> Response:
    """Cancels a response, and returns it once it has ended. One that had ended before stays as it is."""
    segment = await stored_response(gateway, user, response_id)
    if not segment.is_over:
        await abort_turn(gateway.backends, segment.turn.id, keep=True)
        segment = await stored_response(gateway, user, response_id)
    return json_response(response_object(segment))


def _whole(stored: Segment) -> Response:
    if stored.failure and stored.turn.status == "failed":
        return failure_response(stored, stored.failure)
    return json_response(response_object(stored))
