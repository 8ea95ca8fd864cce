"""Runs the `input` and `tool_result` hooks on a new turn's texts, before any of them is stored."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import UUID

import msgspec

from shared.accepting.acceptor import Acceptor
from shared.accepting.placement import Placement
from shared.accepting.request import TurnRequest
from shared.chats import Message, ToolResult
from shared.plugins.rewriting import Rewrite, rewritten_part
from shared.plugins.running import context_for
from shared.settings.named_agents import DEFAULT_AGENT, AgentProfile
from shared.sizes import check_size
from shared.users import User


def screens_clients(acceptor: Acceptor) -> bool:
    return not acceptor.hooks.kinds.isdisjoint(("input", "tool_result"))


class TurnScreening:
    """Screens a new turn with the hooks of its agent, which only `accept_turn_v1` may know.

    In that case the turn is first offered without its texts, and the function's refusal names the agent.
    """

    def __init__(self, acceptor: Acceptor, user: User, turn_id: UUID) -> None:
        self._acceptor, self._user, self._turn_id = acceptor, user, turn_id
        self._told: tuple[str, UUID | None] | None = None

    def tell(self, refusal: dict[str, Any]) -> None:
        self._told = refusal["agent"], UUID(uid) if (uid := refusal["chat_uid"]) else None

    async def apply(
        self, request: TurnRequest, placement: Placement, agents: Mapping[str, AgentProfile]
    ) -> tuple[TurnRequest, Placement, str | None]:
        """Returns the turn as the hooks leave it, and the agent whose hooks they were. Raises `Blocked`."""
        acceptor = self._acceptor
        if not screens_clients(acceptor):
            return request, placement, None
        if placement.question:
            check_size("A message", placement.question.text, acceptor.settings)
        name, chat_id = self._told or (_certain_agent(request, placement, agents), placement.chat_uid)
        if name not in agents:
            return *_rewritten_turn(request, placement, lambda _: ""), ""
        context = context_for(self._user.id, self._user.groups, name, chat_id, self._turn_id)
        screen, sent = acceptor.hooks.screen(self._user.id, context, agents[name].chain), placement
        request, placement = await screen.rewrite("input", partial(_rewritten_turn, request, placement))
        # These messages are copies, so they may be changed in place.
        for before, message in zip(sent.sent_messages(), placement.sent_messages(), strict=True):
            if before.result and message.result:
                message.parts[0] = with_sent_digest(
                    acceptor, before.result, await screen.result(message.result)
                )
            elif message.text != before.text:
                message.sent_digest = acceptor.sent_digest(before.text)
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
    return rewritten_request(request, rewrite), placement


def with_sent_digest(acceptor: Acceptor, sent: ToolResult, screened: ToolResult) -> ToolResult:
    is_same = screened.content == sent.content
    return screened if is_same else replace(screened, sent_digest=acceptor.sent_digest(sent.content))


def rewritten_request(request: TurnRequest, rewrite: Rewrite) -> TurnRequest:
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
