"""The route that an AG-UI client's `HttpAgent` posts to."""

from fastapi import Response

from gateway.auth.authenticator import User
from gateway.protocols.ag_ui.frames import RunWriter
from gateway.protocols.ag_ui.request import RunInput
from gateway.routing import CurrentGateway, CurrentUser, api_router, starts_turns
from gateway.state import Gateway
from gateway.streaming.segments import Segment, read_segment
from gateway.turn_store import Turn
from gateway.turns.accept import accept
from gateway.turns.client_list import keep_late_results
from gateway.turns.placement.by_client_ids import live_turn_in
from gateway.turns.replies import StreamedReply
from gateway.turns.routes import STREAMS
from gateway.turns.segments import first_segment, not_waiting, resume_segment
from shared.accepting import TurnRequest

router = api_router("dialects")


@router.post("/api/ag-ui", response_class=Response, responses=STREAMS)
@starts_turns
async def run_with_ag_ui(gateway: CurrentGateway, user: CurrentUser, body: RunInput) -> Response:
    """Asks a question, or settles the calls that the thread waits for, and streams the run's AG-UI events."""
    request = body.turn_request(gateway, user)
    if body.asks_for_suggestions:
        segment = await _start(gateway, user, body, request, None)
        return _SuggestionsReply(gateway, user, segment, RunWriter(body, segment))
    live = await live_turn_in(gateway, user, body.chat_key) if body.may_settle_calls else None
    if body.goes_on(_open_calls(live)):
        segment = await _resume(gateway, user, body, request, live)
    else:
        segment = await _start(gateway, user, body, request, live)
    return StreamedReply(gateway, user, segment, RunWriter(body, segment))


async def _start(
    gateway: Gateway, user: User, body: RunInput, request: TurnRequest, live: Turn | None
) -> Segment:
    send = await body.send(gateway, user, _open_calls(live))
    await keep_late_results(gateway, user, live, body.results())
    return await first_segment(gateway, user, await accept(gateway, user, request, send.resolve))


async def _resume(
    gateway: Gateway, user: User, body: RunInput, request: TurnRequest, live: Turn | None
) -> Segment:
    if live is None:
        raise not_waiting()
    async with gateway.db.connection() as conn:
        waiting = await read_segment(conn, user, live.id, None)
    if not waiting.is_waiting:
        raise not_waiting()
    # The client's tool may have changed the page that the context describes.
    request.context = body.checked_context(gateway)
    return await resume_segment(gateway, user, waiting, body.decisions(waiting), request)


def _open_calls(turn: Turn | None) -> set[str]:
    return {call.id for call in turn.calls} if turn else set()


class _SuggestionsReply(StreamedReply):
    """A reply to CopilotKit's request for suggestions. It ends and erases the turn as soon as that waits."""

    async def stored(self) -> Segment:
        stored = await super().stored()
        if stored.is_waiting:
            await self.give_up()
        return stored
