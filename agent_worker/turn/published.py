"""Recovers from a turn's replay log the text that an earlier attempt streamed but did not store."""

from contextlib import suppress
from uuid import UUID

import msgspec
import structlog

from agent_worker.agent.continuation import PartialReply
from shared.backends import Backends
from shared.background import retry_while_unavailable
from shared.bus.turn_log import take_over_log
from shared.chats import Message
from shared.errors import Unavailable
from shared.events import AnswerDelta, Event, Reset, ThoughtDelta, ToolCallStart

log = structlog.get_logger()

# Long enough for a Redis failover, after which the log is still there.
_OUTAGE_SECONDS = 10

_decode = msgspec.json.Decoder(Event).decode


async def read_partial_reply(
    backends: Backends, turn_id: UUID, attempt: int, stored: list[Message]
) -> PartialReply | None:
    """Returns the text streamed after the `stored` messages, or None if there is none or the log is lost."""
    try:
        entries = await retry_while_unavailable(
            lambda: take_over_log(backends.bus, turn_id, attempt, backends.settings.replay_seconds),
            _OUTAGE_SECONDS,
        )
    except Unavailable:
        log.warning("replay_log_unreachable")
        return None
    events = []
    for entry in entries:
        # A worker of a newer release may have sent a type that this one does not know.
        with suppress(msgspec.ValidationError):
            events.append(_decode(entry))
    rounds, reply = _last_reply(events)
    is_stored = rounds < sum(message.role == "assistant" for message in stored)
    return reply.broken_off() if reply.text and not is_stored else None


def _last_reply(events: list[Event]) -> tuple[int, PartialReply]:
    """Returns how many rounds have ended in tool calls, and what the model has said since."""
    rounds, text, reasoning, breaks = 0, list[str](), list[str](), tuple[int, ...]()
    for event in events:
        match event:
            case AnswerDelta():
                text.append(event.text)
            case ThoughtDelta():
                reasoning.append(event.text)
            case ToolCallStart():
                rounds, text, reasoning, breaks = event.round, [], [], ()
            case Reset(messages):
                rounds = sum(bool(each.tool_calls) for each in messages)
                pending = [each for each in messages[-1:] if each.role == "assistant" and not each.tool_calls]
                text = [each.content for each in pending]
                reasoning = [each.reasoning or "" for each in pending]
                breaks = tuple(at for each in pending for at in each.metadata.get("joined_at", ()))
    return rounds, PartialReply("".join(text), "".join(reasoning), breaks)
