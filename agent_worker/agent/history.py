"""What the model remembers of a chat."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from agent_worker.model.protocol import Entry
from shared.db.rows import to_json
from shared.text import estimate_tokens

_TOKENS_AROUND_A_MESSAGE = 4


@dataclass(slots=True)
class Exchange:
    """A question and its answer. It is kept or summarised whole, so no call is parted from its result."""

    entries: list[Entry]
    last_message: int
    tokens: int = field(init=False)

    def __post_init__(self) -> None:
        self.tokens = count_tokens(self.entries)


@dataclass(slots=True)
class History:
    system: str
    summary: str | None
    past: list[Exchange]
    # The question, and what this turn has stored so far.
    current: list[Entry]

    def entries(self) -> list[Entry]:
        return [*(entry for exchange in self.past for entry in exchange.entries), *self.current]


def count_tokens(entries: Iterable[Entry]) -> int:
    return sum(
        _TOKENS_AROUND_A_MESSAGE
        + estimate_tokens(entry.content)
        + estimate_tokens(entry.reasoning or "")
        + (estimate_tokens(to_json(entry.tool_calls)) if entry.tool_calls else 0)
        for entry in entries
    )


def shorten(text: str, tokens: int) -> str:
    """The start of the text, within so many tokens, with a mark if anything is missing."""
    if estimate_tokens(text) <= tokens:
        return text
    mark = " [cut]"
    while text and (size := estimate_tokens(text + mark)) > tokens:
        text = text[: max(0, min(len(text) - 1, len(text) * tokens // size))]
    return text + mark
