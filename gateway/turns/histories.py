"""A history: the whole conversation that an OpenAI client sends with each request, with no chat id."""

import hashlib
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

import msgspec

from gateway.chats.client_ids import HISTORY_PREFIX
from gateway.streaming.segments import Segment
from shared.chats import Message, Text, ToolCall, ToolResult
from shared.errors import Invalid
from shared.turns.calls import Decision
from shared.turns.handoffs import is_handoff

# The tree has an answer only below a question, so this one is put above an assistant's opening greeting.
_NO_QUESTION = "[The conversation begins.]"


@dataclass(slots=True)
class Exchange:
    """A user's message, with the assistant messages and tool results that follow it."""

    question: Message
    # The question's files, as `attach_all` takes them. They are stored only if the question is.
    files: list[Any] = field(default_factory=list)
    answer: list[Message] = field(default_factory=list)
    # The files in its tools' results, by call id.
    result_files: dict[str, list[Any]] = field(default_factory=dict)
    # True if we wrote the question, to give a greeting or a summary its place. Its answer is not continued.
    is_made_up: bool = False

    @property
    def said(self) -> str:
        return without_reasoning("".join([each.text for each in self.answer if each.role == "assistant"]))

    @property
    def results(self) -> dict[str, str]:
        return {result.call_id: result.content for each in self.answer if (result := each.result)}


@dataclass(frozen=True, slots=True)
class HistoryStart:
    """The stored message that a history continues from."""

    chat_id: UUID
    message_id: int
    # Its public id, where the client has named the answer.
    message_uid: UUID | None = None


@dataclass(slots=True)
class History:
    """The conversation of one request. A protocol builds it by adding the request's messages in order."""

    exchanges: list[Exchange] = field(default_factory=list)
    # The text of the system and developer messages.
    instructions: list[str] = field(default_factory=list)
    # A digest of what names the person behind the API key, or empty if the request has nothing that does.
    end_user: str = ""
    # The results and approvals with which the history ends.
    decisions: dict[str, Decision] = field(default_factory=dict)
    # These are set if the client has named the response that it goes on from: the place, what the protocol
    # has kept of that response's request, and the response itself if it has ended at a wait.
    start: HistoryStart | None = None
    echo: dict[str, Any] | None = None
    previous: Segment | None = None

    def add_question(self, text: str, files: list[Any]) -> None:
        self.exchanges.append(Exchange(Message.of("user", text), files))
        self.decisions = {}

    def add_answer(self, text: str, calls: list[ToolCall]) -> None:
        """Adds an assistant message. It joins the one before, unless a tool result lies between them."""
        # A stored result of a handoff would give the turn to an agent of the client's choosing.
        assert not any(map(is_handoff, calls))
        answer = self._last_exchange().answer
        if not answer or answer[-1].role != "assistant":
            answer.append(Message("assistant", []))
        parts = answer[-1].parts
        if text:
            parts.append(Text(text if not parts or text.startswith("\n") else f"\n\n{text}"))
        parts += calls
        self.decisions = {}

    def add_summary(self, summary: str) -> None:
        # Not as a system message, since a summary has no more authority than the text that it is made of.
        question = Message.of("user", f"Summary of our conversation so far:\n{summary}")
        self.exchanges.append(Exchange(question, is_made_up=True))
        self.add_answer("Noted.", [])

    def add_result(self, call_id: str, content: str, files: list[Any]) -> None:
        exchange = self._last_exchange()
        exchange.answer.append(Message("tool", [ToolResult(content, call_id=call_id)]))
        if files:
            exchange.result_files[call_id] = files
        self.decisions[call_id] = Decision(result=ToolResult(content))

    def take_prefill(self) -> str:
        """Removes and returns the assistant text that ends the history, if any. The model continues it."""
        last = self.exchanges[-1] if self.exchanges else None
        if last is None or last.is_made_up or self.decisions or not last.answer:
            return ""
        return (
            last.answer.pop().text
            if last.answer[-1].role == "assistant" and not last.answer[-1].calls
            else ""
        )

    def set_client_ids(self, user_id: str, pepper: bytes) -> None:
        """Sets each question's client id to a hash of the conversation up to it, to find it by later."""
        digest = hashlib.sha256(pepper + msgspec.json.encode([user_id, self.start]) + self.end_user.encode())
        for exchange in self.exchanges:
            digest.update(msgspec.json.encode([exchange.question.text.strip(), exchange.files]))
            exchange.question.client_id = HISTORY_PREFIX + digest.hexdigest()[:32]
            calls = [[call.id, call.function] for each in exchange.answer for call in each.calls]
            digest.update(msgspec.json.encode([without_spaces(exchange.said), calls, exchange.results]))
            if exchange.result_files:
                digest.update(msgspec.json.encode(exchange.result_files))

    def check(self) -> None:
        """Refuses a history that has nothing to answer, or whose tool calls and results do not pair up."""
        for exchange in self.exchanges:
            _check_pairs(exchange.answer)
        last = self.exchanges[-1] if self.exchanges else None
        if last is None or (last.answer and last.answer[-1].role != "tool"):
            raise Invalid(
                "no_question", "There is nothing to answer. End with a user's message or a tool's result."
            )
        if not last.question.text.strip() and not last.files and not last.question.attachments:
            raise Invalid("no_question", "The last user message has no text. Write something.")

    def _last_exchange(self) -> Exchange:
        if not self.exchanges:
            self.exchanges.append(Exchange(Message.of("user", _NO_QUESTION), is_made_up=True))
        return self.exchanges[-1]


def without_spaces(text: str) -> str:
    """Removes all whitespace, since clients trim an answer and join its rounds in different ways."""
    return "".join(text.split())


def without_reasoning(text: str) -> str:
    """Removes the `<think>` blocks in which front ends such as Open WebUI send an answer's reasoning back."""
    first, *blocks = text.split("<think>")
    return first + "".join(
        block.partition("</think>")[2] if "</think>" in block else f"<think>{block}" for block in blocks
    )


def unanswered(call_ids: list[str]) -> Invalid:
    named = ", ".join(each[:100] for each in call_ids[:10])
    return Invalid(
        "unanswered_call", f"Each call needs its result or its approval. These have none: {named}."
    )


def _check_pairs(answer: list[Message]) -> None:
    awaited: set[str] = set()
    for message in answer:
        if result := message.result:
            if result.call_id not in awaited:
                raise Invalid("unknown_call", f"The result for {result.call_id[:100]} follows no such call.")
            awaited.remove(result.call_id)
        elif awaited:
            break
        else:
            awaited = {call.id for call in message.calls}
    if awaited:
        raise unanswered(sorted(awaited))
