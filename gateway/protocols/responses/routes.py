"""The routes of OpenAI's Responses API. A response is a stretch of a turn."""

from dataclasses import replace
from typing import Annotated

from fastapi import Query, Request, Response, WebSocket

from gateway.protocols.openai_api import WHOLE_OR_STREAMED, failure_response, json_response, openai_router
from gateway.protocols.replies import StreamedReply, WholeReply
from gateway.protocols.responses.compaction import CompactRequest, compacted
from gateway.protocols.responses.frames import EventWriter
from gateway.protocols.responses.objects import response_object
from gateway.protocols.responses.request import ResponseRequest
from gateway.protocols.responses.socket import serve_socket
from gateway.protocols.responses.starting import start_response, stored_response
from gateway.relay.response import SSE_HEADERS
from gateway.routing import CurrentGateway, CurrentUser
from gateway.turns.retries import start_once
from gateway.turns.stretches import Stretch
from shared.turns.abort import abort_turn

router = openai_router()

_COMPACTED = {"description": "As OpenAI's API has it.", "content": {"application/json": {}}}


@router.post("/v1/responses", response_class=Response, responses=WHOLE_OR_STREAMED)
async def create_response(
    request: Request, gateway: CurrentGateway, user: CurrentUser, body: ResponseRequest
) -> Response:
    """Answers the input. Hanging up aborts the turn, unless it runs in the background."""

    async def start(request_digest: str) -> Stretch:
        previous, user_agent = body.previous_response_id, request.headers.get("user-agent", "")
        return await start_response(
            gateway, user, body, previous, user_agent=user_agent, request_digest=request_digest
        )

    stretch = await start_once(gateway, user, request, start)
    if body.stream:
        return StreamedReply(gateway, user, stretch, EventWriter(stretch))
    if body.background:
        return json_response(response_object(stretch))
    return WholeReply(gateway, user, stretch, _whole)


@router.websocket("/v1/responses")
async def create_responses_over_a_socket(websocket: WebSocket) -> None:
    await serve_socket(websocket.app.state.gateway, websocket)


@router.post("/v1/responses/compact", response_class=Response, responses={200: _COMPACTED})
async def compact_conversation(gateway: CurrentGateway, user: CurrentUser, body: CompactRequest) -> Response:
    """Has the model summarise a conversation, and gives the items that stand for it in a later `input`."""
    stretch = await start_response(gateway, user, body.as_request_for_a_summary(), body.previous_response_id)
    return WholeReply(gateway, user, stretch, compacted)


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
    stretch = await stored_response(gateway, user, response_id)
    if not stream:
        return json_response(response_object(stretch))
    writer = EventWriter(stretch, starting_after)
    if stretch.wait and not stretch.is_waiting:
        return Response(writer.from_rows(), headers=SSE_HEADERS, media_type="text/event-stream")
    if stretch.is_waiting:
        # The reader of a waiting turn would begin with the rows, and the events' numbers are the log's.
        stretch = replace(stretch, turn=replace(stretch.turn, status="running"))
    return StreamedReply(gateway, user, stretch, writer, is_sender=False)


@router.post("/v1/responses/{response_id}/cancel", response_class=Response, responses=WHOLE_OR_STREAMED)
async def cancel_response(gateway: CurrentGateway, user: CurrentUser, response_id: str) -> Response:
    """Answers once the response has ended. One that had ended before stays as it is."""
    stretch = await stored_response(gateway, user, response_id)
    if not stretch.is_over:
        await abort_turn(gateway.backends, stretch.turn.id, keep=True)
        stretch = await stored_response(gateway, user, response_id)
    return json_response(response_object(stretch))


def _whole(stored: Stretch) -> Response:
    if stored.failure and stored.turn.status == "failed":
        return failure_response(stored, stored.failure)
    return json_response(response_object(stored))
