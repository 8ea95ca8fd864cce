"""The routes of OpenAI's Responses API. A response is a stretch of a turn."""

from dataclasses import replace
from typing import Annotated

from fastapi import Query, Response

from gateway.auth.authenticator import User
from gateway.protocols.openai_api import WHOLE_OR_STREAMED, failure_response, json_response, openai_router
from gateway.protocols.replies import StreamedReply, WholeReply
from gateway.protocols.responses.frames import EventWriter
from gateway.protocols.responses.objects import parse_response_id, response_object
from gateway.protocols.responses.references import resolve_references
from gateway.protocols.responses.request import ResponseRequest
from gateway.relay.response import SSE_HEADERS
from gateway.routing import CurrentGateway, CurrentUser
from gateway.state import Gateway
from gateway.turns.histories import History
from gateway.turns.history_targets import answer_history, history_after
from gateway.turns.stretches import Stretch, read_stretch
from shared.errors import Invalid, NotFound
from shared.turns.abort import abort_turn

router = openai_router()


@router.post("/v1/responses", response_class=Response, responses=WHOLE_OR_STREAMED)
async def create_response(gateway: CurrentGateway, user: CurrentUser, body: ResponseRequest) -> Response:
    """Answers the input. Hanging up aborts the turn, unless it runs in the background."""
    body.input = await resolve_references(gateway, user, body.input)
    previous = body.previous_response_id
    history = await _history_after(gateway, user, previous) if previous else History()
    stretch = await answer_history(
        gateway, user, body.read(gateway, user, history), history, body.credentials
    )
    if body.stream:
        return StreamedReply(gateway, user, stretch, EventWriter(stretch))
    if body.background:
        return json_response(response_object(stretch))
    return WholeReply(gateway, user, stretch, _whole)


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
    stretch = await _stored(gateway, user, response_id)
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
    stretch = await _stored(gateway, user, response_id)
    if not stretch.is_over:
        await abort_turn(gateway.backends, stretch.turn.id, keep=True)
        stretch = await _stored(gateway, user, response_id)
    return json_response(response_object(stretch))


def _whole(stored: Stretch) -> Response:
    if stored.failure and stored.turn.status == "failed":
        return failure_response(stored, stored.failure)
    return json_response(response_object(stored))


async def _stored(gateway: Gateway, user: User, response_id: str) -> Stretch:
    try:
        async with gateway.db.connection() as conn:
            stretch = await read_stretch(conn, user, *parse_response_id(response_id))
    except NotFound:
        raise NotFound("response") from None
    if not stretch.spec.store:
        raise NotFound("response")
    return stretch


async def _history_after(gateway: Gateway, user: User, response_id: str) -> History:
    try:
        previous = await _stored(gateway, user, response_id)
        async with gateway.db.connection() as conn:
            return await history_after(conn, previous)
    except NotFound:
        message = "`previous_response_id` names no stored response. Send the whole conversation instead."
        raise Invalid("previous_response_not_found", message) from None
