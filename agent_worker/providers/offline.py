"""A stand-in for a model, so that the whole stack can be tried with no key.

It is no language model. It searches the notes for the question, and quotes the closest passages. To try a
tool, an approval or a hook with it, put one of these in a question, at the start of a line:

- `/call TOOL NAME=VALUE NAME=VALUE` calls the tool, and then answers with its result. A value runs up to the
  next `NAME=`. It is read as JSON if it can be, unless the tool's parameter is a string. Several such lines
  make one round of calls.
- `/say TEXT` answers with the rest of the question.
"""

import asyncio
import re
from collections.abc import AsyncGenerator
from typing import Any

import msgspec

from agent_worker.providers.model import Reply, new_call_id
from shared.chats import Message, Text, ToolCall, ToolResult
from shared.chats.citations import citation_of
from shared.chats.messages import answered_calls
from shared.events import AnswerDelta, Delta
from shared.model_requests.request import Request
from shared.settings.agent import OFFLINE, ModelSettings

_SEARCH = "search_notes"
_PASSAGES = 3
_MAX_QUERY = 400
_MAX_EXCERPT = 400
# Paced, so that a stream looks like one and can be stopped.
_WORD_SECONDS = 0.005
_WORD = re.compile(r"\s*\S{1,12}|\s+")
_CALL = re.compile(r"^/call +(\S+)(.*)", re.MULTILINE)
_ARGUMENT_NAME = re.compile(r"\s([\w.-]+)=")
_SAY = re.compile(r"^/say\s+(\S.*)", re.MULTILINE | re.DOTALL)
_NOTICE = (
    "*This is the offline stand-in, not a language model: it only searches your notes and quotes them. "
    "For real answers set `ANABRANCH_MODEL`, `OPENAI_BASE_URL` and `OPENAI_API_KEY`.*"
)


class OfflineModel:
    name = OFFLINE
    takes_reasoning = False

    def __init__(self, settings: ModelSettings) -> None:
        self.settings = settings

    async def stream(self, request: Request, reply: Reply) -> AsyncGenerator[Delta, None]:
        reply.billable = True
        if calls := _calls(request):
            reply.tool_calls, reply.finish_reason = calls, "tool_calls"
            return
        for word in _WORD.findall(_answer(request)):
            yield AnswerDelta(word)
            await asyncio.sleep(_WORD_SECONDS)
        reply.finish_reason = "stop"


def _typed(message: Message) -> str:
    """Returns what the user wrote, without the context and attachments that a request puts before it."""
    return next((part.text for part in reversed(message.parts) if isinstance(part, Text)), "")


def _calls(request: Request) -> list[ToolCall]:
    last = request.messages[-1]
    if last.result or not request.may_call_tools:
        return []
    typed = _typed(last)
    schemas = {tool.name: tool.parameters for tool in request.tools}
    if asked := _CALL.findall(typed):
        return [
            ToolCall(new_call_id(), name, _arguments(rest, schemas.get(name, {}))) for name, rest in asked
        ]
    if _SEARCH in schemas and not _SAY.search(typed):
        return [ToolCall(new_call_id(), _SEARCH, {"query": (typed or last.text).strip()[:_MAX_QUERY]})]
    return []


def _arguments(line: str, schema: dict[str, Any]) -> dict[str, Any]:
    _, *pieces = _ARGUMENT_NAME.split(line)
    parameters = schema.get("properties", {})
    return {
        name: _value(text.strip(), parameters.get(name))
        for name, text in zip(pieces[::2], pieces[1::2], strict=True)
    }


def _value(text: str, schema: object) -> Any:
    if _takes_string(schema):
        return text
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return text


def _takes_string(schema: object) -> bool:
    if not isinstance(schema, dict):
        return False
    return schema.get("type") == "string" or any(map(_takes_string, schema.get("anyOf", ())))


def _answer(request: Request) -> str:
    last = request.messages[-1]
    if last.result:
        return _report(request.messages)
    if said := _SAY.search(_typed(last)):
        return said[1]
    length = min(_MAX_EXCERPT, request.params.get("max_tokens") or _MAX_EXCERPT)
    return f"No language model is set, so here is only how the text ends: {last.text[-length:]}"


def _report(messages: list[Message]) -> str:
    """Tells what each call of the last round returned."""
    start = max(place for place, message in enumerate(messages) if not message.result)
    paragraphs = []
    for call, result in answered_calls(messages[start:]):
        if call.function == _SEARCH:
            paragraphs.append(f"{_passages(result)}\n\n{_NOTICE}")
        else:
            outcome = "failed" if result.is_error else "returned"
            paragraphs.append(f"{call.function} {outcome}: {result.content[:_MAX_EXCERPT]}")
    return "\n\n".join(paragraphs)


def _passages(result: ToolResult) -> str:
    # What comes before the first passage says that the matches are weak, or why there are none.
    remarks = result.content.partition("[source: ")[0].strip()[:_MAX_EXCERPT]
    if not result.sources:
        return remarks
    quotes = (f"{_quoted(each.snippet)}\n\n{citation_of(each)}" for each in result.sources[:_PASSAGES])
    return "\n\n".join([remarks or "The closest passages in your notes:", *quotes])


def _quoted(text: str) -> str:
    return "\n".join(f"> {line}".rstrip() for line in text.strip().splitlines())
