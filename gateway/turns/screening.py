"""Runs the `input` and `tool_result` hooks on what a client sends, before any of it is stored."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import UUID

import msgspec

from gateway.auth.authenticator import User
from gateway.bodies import check_size
from gateway.state import Gateway
from gateway.turn_store import own_turn
from gateway.turns.histories import sent_digest
from gateway.turns.placement import Placement
from gateway.turns.request import TurnRequest
from shared.chats import Message, ToolResult
from shared.chats.tree import read_session
from shared.plugins.hooks import Screen
from shared.plugins.rewriting import Rewrite, rewritten_part
from shared.settings.named_agents import DEFAULT_AGENT, AgentProfile
from shared.turns.calls import Decision
from shared.turns.ending import read_call_states


def _screens_clients(gateway: Gateway) -> bool:
    return not gateway.hooks.kinds.isdisjoint(("input", "tool_result"))


class TurnScreening:
    """Screens a new turn with the hooks of its agent, which only `accept_turn_v1` may know.

    In that case the turn is first offered without its texts, and the function's refusal names the agent.
    """

    def __init__(self, gateway: Gateway, user: User, turn_id: UUID) -> None:
        self._gateway, self._user, self._turn_id = gateway, user, turn_id
        self._told: tuple[str, UUID | None] | None = None

    def tell(self, refusal: dict[str, Any]) -> None:
        self._told = refusal["agent"], UUID(uid) if (uid := refusal["chat_uid"]) else None

    async def apply(
        self, request: TurnRequest, placement: Placement, agents: Mapping[str, AgentProfile]
    ) -> tuple[TurnRequest, Placement, str | None]:
        """Returns the turn as the hooks leave it, and the agent whose hooks they were. Raises `Blocked`."""
        gateway = self._gateway
        if not _screens_clients(gateway):
            return request, placement, None
        if placement.question:
            check_size("A message", placement.question.text, gateway.settings)
        name, chat_id = self._told or (_certain_agent(request, placement, agents), placement.chat_uid)
        if name not in agents:
            return *_rewritten_turn(request, placement, lambda _: ""), ""
        screen, sent = gateway.screen_for(self._user, agents[name], chat_id, self._turn_id), placement
        request, placement = await screen.rewrite("input", partial(_rewritten_turn, request, placement))
        # These messages are copies, so they may be changed in place.
        for before, message in zip(sent.sent_messages(), placement.sent_messages(), strict=True):
            if before.result and message.result:
                message.parts[0] = _marked(gateway, before.result, await screen.result(message.result))
            elif message.text != before.text:
                message.sent_digest = sent_digest(gateway.digest_key, before.text)
        return request, placement, name


def _certain_agent(request: TurnRequest, placement: Placement, agents: Mapping[str, AgentProfile]) -> str:
    """Returns the turn's agent if no earlier turn of its chat can have a say, and else an empty name."""
    is_new_chat = placement.expects_new_chat or not (placement.chat_uid or placement.chat_key)
    return (request.agent_name or DEFAULT_AGENT) if is_new_chat or len(agents) == 1 else ""


def _rewritten_turn(
    request: TurnRequest, placement: Placement, rewrite: Rewrite
) -> tuple[TurnRequest, Placement]:
    def each_of(messages: Sequence[Message]) -> list[Message]:
        return [
            replace(message, parts=[rewritten_part(part, rewrite) for part in message.parts])
            for message in messages
        ]

    question, history, copied = placement.question, placement.history, placement.copied
    placement = replace(
        placement,
        question=question and each_of([question])[0],
        history=[*history[:copied], *each_of(history[copied:])],
        rounds=each_of(placement.rounds),
    )
    return _rewritten_request(request, rewrite), placement


async def screened_request(gateway: Gateway, user: User, turn_id: UUID, request: TurnRequest) -> TurnRequest:
    """Screens the instructions and the context of a request that resumes a turn. Raises `Blocked`."""
    if "input" not in gateway.hooks.kinds:
        return request
    screen = await _screen_of_turn(gateway, user, turn_id)
    return await screen.rewrite("input", partial(_rewritten_request, request))


async def screened_decisions(
    gateway: Gateway, user: User, turn_id: UUID, decisions: dict[str, Decision]
) -> dict[str, Decision]:
    """Screens the results of a client's tools, and the reasons for denials. Raises `Blocked` for a reason."""
    if not (_screens_clients(gateway) and any(each.result or each.reason for each in decisions.values())):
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
            screened[call_id] = replace(decision, result=_marked(gateway, sent, await screen.result(sent)))
    return screened


async def _screen_of_turn(gateway: Gateway, user: User, turn_id: UUID) -> Screen:
    """Returns the hooks of the agent that has the turn now, which a handoff may have changed."""
    async with gateway.db.connection() as conn:
        turn = await own_turn(conn, user.id, turn_id)
        stored = await read_session(conn, turn.session_id)
    name = (stored[-1][0].agent if stored else None) or turn.agent
    agent = (await gateway.catalogues.knowing(user.org, name)).agents.get(name)
    return gateway.screen_for(user, agent, turn.chat_id, turn.id)


def _marked(gateway: Gateway, sent: ToolResult, screened: ToolResult) -> ToolResult:
    is_same = screened.content == sent.content
    return (
        screened if is_same else replace(screened, sent_digest=sent_digest(gateway.digest_key, sent.content))
    )


def _rewritten_request(request: TurnRequest, rewrite: Rewrite) -> TurnRequest:
    echoes = [_rewritten_echo(each, rewrite) for each in request.protocol.echoes]
    return msgspec.structs.replace(
        request,
        context=rewrite(request.context),
        instructions=rewrite(request.instructions),
        prefill=rewrite(request.prefill),
        protocol=msgspec.structs.replace(request.protocol, echoes=echoes),
    )


def _rewritten_echo(echo: dict[str, Any], rewrite: Rewrite) -> dict[str, Any]:
    """The Responses API keeps a request's instructions a second time, to repeat them."""
    fields = {
        name: rewrite(value) if name == "instructions" else value for name, value in echo["fields"].items()
    }
    return echo | {"fields": fields, "standing": [rewrite(text) for text in echo["standing"]]}
