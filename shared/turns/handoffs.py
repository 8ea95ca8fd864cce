"""Derives a turn's current agent from the handoff tool calls in its messages.

Each agent in `handoffs` is offered as the tool `transfer_to_NAME`, with that agent's description. Once the
round's calls have their results, the other agent continues with the same transcript and its own prompt, tools
and default model. The stream sends `agent_changed`, and each message names its `agent`. A turn has at most
four handoffs, and one in a round.

The chat stays with the new agent, also when a request names the same agent as the request before it. To
change that, name another agent or send `switch_agent: true`. A queued turn follows a handoff too, and takes
the new agent's model.
"""

from shared.chats import Message, ToolCall
from shared.chats.messages import answered_calls

HANDOFF_PREFIX = "transfer_to_"


def is_handoff(call: ToolCall) -> bool:
    return call.function.startswith(HANDOFF_PREFIX)


def agents_so_far(first: str, answer: list[Message]) -> list[str]:
    """Returns the turn's agents in order. A handoff counts once all calls of its round have results."""
    requests = [place for place, message in enumerate(answer) if message.calls]
    if requests and len(answer) - requests[-1] <= len(answer[requests[-1]].calls):
        answer = answer[: requests[-1]]
    done = (call for call, result in answered_calls(answer) if is_handoff(call) and not result.is_error)
    return [first, *(call.function.removeprefix(HANDOFF_PREFIX) for call in done)]
