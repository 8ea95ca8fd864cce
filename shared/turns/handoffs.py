"""Works out from an answer which agent has the turn, and which gets the one that was queued behind it."""

from dataclasses import replace

from shared.messages import Message, ToolCall
from shared.messages.parts import answered_calls
from shared.turns.spec import TurnSpec

HANDOFF_PREFIX = "transfer_to_"


def is_handoff(call: ToolCall) -> bool:
    return call.function.startswith(HANDOFF_PREFIX)


def agents_so_far(first: str, answer: list[Message]) -> list[str]:
    """Gives the agents that have had the turn, in order. A handoff counts once its round has no open call."""
    requests = [place for place, message in enumerate(answer) if message.calls]
    if requests and len(answer) - requests[-1] <= len(answer[requests[-1]].calls):
        answer = answer[: requests[-1]]
    done = (call for call, result in answered_calls(answer) if is_handoff(call) and not result.is_error)
    return [first, *(call.function.removeprefix(HANDOFF_PREFIX) for call in done)]


def spec_behind(held: TurnSpec, ended: TurnSpec, last: Message) -> TurnSpec:
    """Gives the spec that a held turn starts with, now that the turn in front has ended with `last`.

    It goes to the agent that has the chat, with that agent's model, unless its request chose another agent
    than the request in front did.
    """
    follows = held.follows_handoffs and held.named_agent in ("", ended.named_agent)
    if follows and last.agent and last.model and last.agent != held.agent:
        return replace(held, agent=last.agent, model=last.model)
    return held
