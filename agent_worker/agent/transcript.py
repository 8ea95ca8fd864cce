"""The chat history from which a turn's model requests are built, and its size in tokens."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from shared.chats import Attachment, Message, Reasoning, Text, ToolResult
from shared.text import estimate_tokens, to_json

_TOKENS_AROUND_A_MESSAGE = 4
CUT_MARK = " [cut]"


@dataclass(slots=True)
class Exchange:
    """A question and its answer. It is kept or summarised whole, so no call is parted from its result."""

    messages: list[Message]
    # The row id of its last message. A summary that ends with this exchange is stored under that id.
    last_row: int
    tokens: int = field(init=False)

    def __post_init__(self) -> None:
        self.tokens = count_tokens(self.messages)


@dataclass(slots=True)
class Transcript:
    # A summary of everything before `past`.
    summary: str | None
    past: list[Exchange]
    # The question, and what this turn has stored so far.
    current: list[Message]
    # The question as the user typed it, without its context or the text of its attachments.
    asked: str = ""

    def messages(self) -> list[Message]:
        return [*(message for exchange in self.past for message in exchange.messages), *self.current]

    def question(self) -> Message:
        return next(message for message in reversed(self.current) if message.role == "user")

    def rounds(self) -> list[Message]:
        """Returns the model's messages in this turn."""
        return [message for message in self.current if message.role == "assistant"]


def count_tokens(messages: Iterable[Message]) -> int:
    tokens = 0
    for message in messages:
        tokens += _TOKENS_AROUND_A_MESSAGE
        for part in message.parts:
            if isinstance(part, (Text, Reasoning)):
                tokens += estimate_tokens(part.text)
            elif isinstance(part, ToolResult):
                tokens += estimate_tokens(part.content)
            elif isinstance(part, Attachment):
                tokens += part.tokens
            else:
                tokens += estimate_tokens(to_json(part))
    return tokens


def shorten(text: str, tokens: int) -> str:
    """Truncates the text to `tokens`, and appends "[cut]" if anything was removed."""
    if estimate_tokens(text) <= tokens:
        return text
    while text and (size := estimate_tokens(text + CUT_MARK)) > tokens:
        text = text[: max(0, min(len(text) - 1, len(text) * tokens // size))]
    return text + CUT_MARK
