"""Runs the `input` and `tool_result` hooks on what a client sends to a turn that waits."""

from dataclasses import replace
from functools import partial
from uuid import UUID

from gateway.auth.authenticator import User
from gateway.digests import sent_digest
from gateway.state import Gateway
from gateway.turn_store import own_turn
from shared.accepting import TurnRequest
from shared.accepting.screening import rewritten_request, screens_clients, with_sent_digest
from shared.chats.tree import read_session
from shared.plugins.hooks import Screen
from shared.turns.calls import Decision
from shared.turns.ending import read_call_states


async def screened_request(gateway: Gateway, user: User, turn_id: UUID, request: TurnRequest) -> TurnRequest:
    """Screens the instructions and the context of a request that resumes a turn. Raises `Blocked`."""
    if "input" not in gateway.hooks.kinds:
        return request
    screen = await _screen_of_turn(gateway, user, turn_id)
    return await screen.rewrite("input", partial(rewritten_request, request))


async def screened_decisions(
    gateway: Gateway, user: User, turn_id: UUID, decisions: dict[str, Decision]
) -> dict[str, Decision]:
    """Screens the results of a client's tools, and the reasons for denials. Raises `Blocked` for a reason."""
    if not (
        screens_clients(gateway.acceptor) and any(each.result or each.reason for each in decisions.values())
    ):
        return decisions
    screen = await _screen_of_turn(gateway, user, turn_id)
    async with gateway.db.connection() as conn:
        known = await read_call_states(conn, turn_id)
    screened = {}
    for call_id, decision in decisions.items():
        earlier = state.decision if (state := known.get(call_id)) else None
        if not (sent := decision.result):
            reason = decision.reason and await screen.text("input", decision.reason)
            screened[call_id] = replace(decision, reason=reason)
        elif (
            earlier
            and earlier.result
            and earlier.result.sent_digest == sent_digest(gateway.digest_key, sent.content)
        ):
            screened[call_id] = earlier
        else:
            screened[call_id] = replace(
                decision, result=with_sent_digest(gateway.acceptor, sent, await screen.result(sent))
            )
    return screened


async def _screen_of_turn(gateway: Gateway, user: User, turn_id: UUID) -> Screen:
    """Returns the hooks of the agent that has the turn now, which a handoff may have changed."""
    async with gateway.db.connection() as conn:
        turn = await own_turn(conn, user.id, turn_id)
        stored = await read_session(conn, turn.session_id)
    name = (stored[-1][0].agent if stored else None) or turn.agent
    agent = (await gateway.catalogues.knowing(user.org, name)).agents.get(name)
    return gateway.screen_for(user, agent, turn.chat_id, turn.id)
