"""The internal form of a chat message, used by every protocol, the database and every provider."""

from base64 import b64encode
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Self
from uuid import UUID, uuid4

from msgspec import Struct

from shared.text import title_from

Role = Literal["system", "user", "assistant", "tool"]

IMAGE_TYPES = ("image/png", "image/jpeg", "image/webp", "image/gif", "image/heic")


@dataclass(slots=True, frozen=True, kw_only=True)
class Source:
    """A passage of a note or a web page that a tool returned."""

    kind: Literal["note", "web"]
    title: str
    snippet: str
    """The passage, or its beginning."""
    path: str | None = None
    """A note's path."""
    revision: int | None = None
    """The number of the note's revision that was read."""
    url: str | None = None
    """The web page, or the link that the note was given."""
    page: int | None = None
    """The page of a PDF, or the slide, on which the snippet begins, counted from 1."""
    span: tuple[int, int] | None = None
    """Where a page of `read_note` starts and ends, in bytes of the note's text as UTF-8."""

    @property
    def name(self) -> str:
        """What a model calls the source when it cites it."""
        return self.path or self.url or self.title


@dataclass(slots=True)
class Text:
    text: str


@dataclass(slots=True)
class Reasoning:
    text: str


class Context(Struct, tag="context"):
    """Text that the host application sends with a question, such as the page that the user is on."""

    text: str


@dataclass(slots=True)
class ToolCall:
    id: str
    function: str
    """The tool's name."""
    arguments: dict[str, Any]


class CallVerdict(Struct, tag="call_verdict"):
    """A hook's decision on one of its message's tool calls. It is stored, so that a takeover need not ask."""

    call_id: str
    outcome: Literal["ask", "block"]
    reason: str = ""


@dataclass(slots=True)
class ToolResult:
    """The outcome of a tool call, as a tool or a client gives it and as a tool message stores it."""

    content: str
    """The text that the model is sent."""
    is_error: bool = False
    """Whether the call failed. The turn goes on, and the model is told."""
    sources: list[Source] = field(default_factory=list)
    """What the answer may cite."""
    was_run: bool = True
    """False for a call that is known never to have started, such as one that was denied."""
    _: KW_ONLY
    call_id: str = ""
    """Filled in when the result is stored."""
    duration_ms: int = 0
    """Filled in when the result is stored."""
    sent_digest: str = ""
    """Set if a hook has rewritten the content that a client sent, to recognise that when it is sent again."""


@dataclass(slots=True, frozen=True)
class Attachment:
    """A file that was sent with a question. A protocol needs to give only its id, and `accept` the rest.

    In a request to a model, a document has become a `Text`, and each attachment that is left is an image
    of the type `media_type`. Its `data` is its bytes, or a marker that is replaced by them when it is sent.
    """

    id: UUID
    name: str = ""
    media_type: str = ""
    size: int = 0
    # An estimate of the room that it takes in a request.
    tokens: int = 0
    data: bytes = field(default=b"", repr=False)

    @property
    def is_image(self) -> bool:
        return self.media_type in IMAGE_TYPES

    def base64(self) -> str:
        return b64encode(self.data).decode()

    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64()}"


# These have no column of their own. They go into `parts` with their tag, so a new one needs no migration.
TaggedPart = Context | CallVerdict
Part = Text | Reasoning | Attachment | ToolCall | ToolResult | TaggedPart


@dataclass(slots=True)
class ResultsShown:
    """How many of the newest tool results a model request included, and the indexes of truncated ones."""

    results: int = 0
    trimmed: list[int] = field(default_factory=list)


@dataclass(slots=True)
class Message:
    role: Role
    parts: list[Part]
    _: KW_ONLY
    # Made before the message is stored, so that a commit can be repeated.
    id: UUID = field(default_factory=uuid4)
    # The id that a protocol's client gave it.
    client_id: str | None = None
    # Set if a hook has rewritten the text that a client sent, to recognise that when it is sent again.
    sent_digest: str = ""
    # The agent and the model that wrote an assistant message.
    agent: str | None = None
    model: str | None = None
    # Opaque data, such as encrypted or signed reasoning, that the provider needs back unchanged.
    provider_state: dict[str, Any] | None = None
    # By call id, why a call must not be run: its arguments were cut short, or are no JSON object.
    broken_calls: dict[str, str] = field(default_factory=dict)
    # The tool results that the model was shown when it made this message's calls.
    results_shown: ResultsShown = field(default_factory=ResultsShown)

    @classmethod
    def of(cls, role: Role, text: str) -> Self:
        return cls(role, [Text(text)])

    @property
    def text(self) -> str:
        """The text, or the content of a tool message's result."""
        if result := self.result:
            return result.content
        return "".join([part.text for part in self.parts if isinstance(part, Text)])

    @property
    def reasoning(self) -> str:
        return "".join([part.text for part in self.parts if isinstance(part, Reasoning)])

    @property
    def attachments(self) -> list[Attachment]:
        return [part for part in self.parts if isinstance(part, Attachment)]

    @property
    def context(self) -> str:
        return "".join([part.text for part in self.parts if isinstance(part, Context)])

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]

    @property
    def verdicts(self) -> dict[str, CallVerdict]:
        return {part.call_id: part for part in self.parts if isinstance(part, CallVerdict)}

    @property
    def result(self) -> ToolResult | None:
        return self.parts[0] if self.parts and isinstance(self.parts[0], ToolResult) else None


def answered_calls(messages: list[Message]) -> list[tuple[ToolCall, ToolResult]]:
    """Pairs each result among these messages with its call, in the order of the results."""
    calls: dict[str, ToolCall] = {}
    pairs = []
    for message in messages:
        calls.update({call.id: call for call in message.calls})
        if (result := message.result) and result.call_id in calls:
            pairs.append((calls[result.call_id], result))
    return pairs


def open_calls(messages: list[Message]) -> list[ToolCall]:
    """Returns the calls among these messages that have no result yet."""
    answered = {call.id for call, _ in answered_calls(messages)}
    return [call for message in messages for call in message.calls if call.id not in answered]


def title_for(question: Message) -> str | None:
    """Makes a chat's title from its first question's text or, if it has none, from its attachments' names."""
    return title_from(question.text.strip() or " ".join(each.name for each in question.attachments)) or None
