"""A stand-in for a model, so that the whole stack can be tried with no key. It searches and quotes."""

import asyncio
import re
from collections.abc import AsyncGenerator

from agent_worker.providers.model import Reply, new_call_id
from shared.chats import ToolCall, ToolResult
from shared.chats.citations import citation_of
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
        last = request.messages[-1]
        if last.result:
            text = f"{_passages(last.result)}\n\n{_NOTICE}"
        elif request.may_call_tools and any(tool.name == _SEARCH for tool in request.tools):
            query = last.text.strip()[:_MAX_QUERY]
            reply.tool_calls = [ToolCall(new_call_id(), _SEARCH, {"query": query})]
            reply.finish_reason = "tool_calls"
            return
        else:
            length = min(_MAX_EXCERPT, request.params.get("max_tokens") or _MAX_EXCERPT)
            text = f"No language model is set, so here is only how the text ends: {last.text[-length:]}"
        for word in _WORD.findall(text):
            yield AnswerDelta(word)
            await asyncio.sleep(_WORD_SECONDS)
        reply.finish_reason = "stop"


def _passages(result: ToolResult) -> str:
    # What comes before the first passage says that the matches are weak, or why there are none.
    remarks = result.content.partition("[source: ")[0].strip()[:_MAX_EXCERPT]
    if not result.sources:
        return remarks
    quotes = (f"{_quoted(each.snippet)}\n\n{citation_of(each)}" for each in result.sources[:_PASSAGES])
    return "\n\n".join([remarks or "The closest passages in your notes:", *quotes])


def _quoted(text: str) -> str:
    return "\n".join(f"> {line}".rstrip() for line in text.strip().splitlines())
