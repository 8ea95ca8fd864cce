"""Tool calls that an AG-UI client has made by itself, as with CopilotKit's `runTool`.

They are stored, with their results, as the first rounds of the answer that the run starts.
"""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal
from uuid import uuid4

from gateway.bodies import parse_json
from gateway.protocols.ag_ui.messages import RunMessage, SentCall
from shared.chats import Message, Text, ToolCall, ToolResult
from shared.errors import Malformed, TooLarge
from shared.settings.limits import Limits
from shared.sizes import check_size
from shared.text import cut, to_json
from shared.turns.handoffs import HANDOFF_PREFIX

# The id that `RunWriter` gives to a message of ours: the answer's session, and the round.
_OUR_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}-\d+")
# A provider refuses any other name. A stored handoff would let the client give the turn to any agent.
_TOOL_NAME = re.compile(rf"(?!{HANDOFF_PREFIX})[A-Za-z0-9_-]{{1,64}}")
# The tree has an answer only below a question, so calls that come with none are given this one.
_NO_QUESTION = "[The application has run a tool. Go on from its result.]"

_Kind = Literal["question", "client_calls", "answer"]


@dataclass(slots=True)
class ShownList:
    # The questions and answers of the client's list, with a stand-in question where calls need one.
    messages: list[RunMessage]
    # The client's own calls and results that are next to the last question.
    calls: list[RunMessage]
    ends_with_calls: bool

    def rounds(self, limits: Limits) -> list[Message]:
        """Returns the client's calls and results as messages to store. Unanswered calls are left out."""
        if len(self.calls) > (most := limits.max_imported_messages):
            advice = f"A run may bring at most {most:,} messages with calls and results. Send fewer."
            raise TooLarge("too_large", advice, setting="ANABRANCH_MAX_IMPORTED_MESSAGES")
        results = {each.call_id: each.result() for each in self.calls if each.role == "tool"}
        rounds = []
        for sent in self.calls:
            request, answers = Message("assistant", [Text(sent.text())]), []
            for call in sent.calls or ():
                if _TOOL_NAME.fullmatch(call.function.name) and (result := results.pop(call.id, None)):
                    # A new id, since providers refuse one that is malformed or that the chat has already.
                    call_id = f"call_{uuid4().hex}"
                    content = cut(result.content, limits.max_tool_result_bytes)
                    request.parts.append(ToolCall(call_id, call.function.name, _arguments(call, limits)))
                    answers.append(Message("tool", [ToolResult(content, result.is_error, call_id=call_id)]))
            if answers:
                check_size("A message", request.text + to_json(request.calls), limits)
                rounds += [request, *answers]
        return rounds


def with_client_calls(messages: Sequence[RunMessage], open_calls: Collection[str]) -> ShownList:
    """Finds the tool calls in a list that the client made itself. `open_calls` are the model's."""
    own: set[str] = set()

    def kind_of(message: RunMessage) -> _Kind:
        if message.role == "user":
            return "question"
        ids = {call.id for call in message.calls or ()}
        if ids and ids.isdisjoint(open_calls) and not _OUR_ID.fullmatch(message.id or ""):
            own.update(ids)
            return "client_calls"
        own.difference_update(ids)
        return "client_calls" if message.call_id in own else "answer"

    spoken = (each for each in messages if each.role in ("user", "assistant", "tool"))
    groups = [(kind, list(group)) for kind, group in groupby(spoken, kind_of)]
    shown = ShownList([], [], ends_with_calls=bool(groups) and groups[-1][0] == "client_calls")
    for place, (kind, group) in enumerate(groups):
        neighbours = dict(groups[max(place - 1, 0) : place]), dict(groups[place + 1 : place + 2])
        if kind == "question":
            shown.calls = [each for beside in neighbours for each in beside.get("client_calls", ())]
        elif kind == "client_calls" and not any("question" in beside for beside in neighbours):
            # It has the id of the calls' message, so that later runs find it in the chat.
            stand_in = {"id": group[0].id, "role": "user", "content": _NO_QUESTION}
            shown.messages.append(RunMessage.model_validate(stand_in))
            shown.calls = group
        shown.messages += group
    return shown


def _arguments(call: SentCall, limits: Limits) -> dict[str, Any]:
    """Parses a call's arguments. Any that are no JSON object are kept under the key `arguments`."""
    arguments = call.function.arguments or {}
    if isinstance(arguments, str):
        with suppress(Malformed, TooLarge):
            arguments = parse_json(arguments.encode(), limits)
    return arguments if isinstance(arguments, dict) else {"arguments": arguments}
