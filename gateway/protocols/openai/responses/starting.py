"""Starts the turn of a response, and finds a response that is stored."""

from gateway.auth.authenticator import User
from gateway.protocols.openai.responses.objects import parse_response_id
from gateway.protocols.openai.responses.references import resolve_references
from gateway.protocols.openai.responses.request import ResponseRequest
from gateway.state import Gateway
from gateway.streaming.segments import Segment, read_segment
from gateway.turns.histories import History
from gateway.turns.history_turns import answer_history, history_after
from shared.errors import Invalid, NotFound


async def start_response(
    gateway: Gateway,
    user: User,
    body: ResponseRequest,
    previous: str | None,
    *,
    user_agent: str = "",
    request_digest: str = "",
) -> Segment:
    """Answers the body's input, which follows the stored response that `previous` names, if any."""
    body.input = await resolve_references(gateway, user, body.input)
    history = await _history_after(gateway, user, previous) if previous else History()
    await gateway.catalogues.knowing(user.org, body.model)
    request = body.read(gateway, user, history, user_agent, request_digest)
    return await answer_history(gateway, user, request, history)


async def stored_response(gateway: Gateway, user: User, response_id: str) -> Segment:
    try:
        async with gateway.db.connection() as conn:
            segment = await read_segment(conn, user, *parse_response_id(response_id))
    except NotFound:
        raise NotFound("response") from None
    if not segment.spec.store:
        raise NotFound("response")
    return segment


async def _history_after(gateway: Gateway, user: User, response_id: str) -> History:
    try:
        return await history_after(gateway.db, user, *parse_response_id(response_id))
    except NotFound:
        message = "`previous_response_id` names no stored response. Send the whole conversation instead."
        raise Invalid("previous_response_not_found", message) from None
