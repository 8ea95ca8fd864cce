"""The route that an AG-UI client's `HttpAgent` posts to."""

from fastapi import Response

from gateway.auth.authenticator import User
from gateway.protocols.ag_ui.frames import RunWriter
from gateway.protocols.ag_ui.request import RunInput
from gateway.protocols.replies import StreamedReply
from gateway.routing import CurrentGateway, CurrentUser, api_router
from gateway.state import Gateway
from gateway.turns.accept import accept
from gateway.turns.named_targets import live_turn_in
from gateway.turns.routes import STREAMS
from gateway.turns.stretches import Stretch, first_stretch, go_on, not_waiting, read_stretch

router = api_router("dialects")


@router.post("/api/ag-ui", response_class=Response, responses=STREAMS)
async def run_with_ag_ui(gateway: CurrentGateway, user: CurrentUser, body: RunInput) -> Response:
    """Asks a question, or settles the calls that the thread waits for, and streams the run's AG-UI events."""
    spec, credentials = body.spec(gateway, user), body.forwarded.credentials
    if body.goes_on:
        waiting = await _waiting_in(gateway, user, body.chat_key)
        stretch = await go_on(gateway, user, waiting, body.decisions(waiting), spec, credentials)
    else:
        accepted = await accept(
            gateway, user, spec, await body.target(gateway, user), credentials=credentials
        )
        stretch = await first_stretch(gateway, user, accepted)
    return StreamedReply(gateway, user, stretch, RunWriter(body, stretch))


async def _waiting_in(gateway: Gateway, user: User, chat_key: str) -> Stretch:
    if turn := await live_turn_in(gateway, user, chat_key):
        async with gateway.db.connection() as conn:
            if (stretch := await read_stretch(conn, user, turn.id, None)).is_waiting:
                return stretch
    raise not_waiting()
