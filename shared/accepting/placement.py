"""Where in a chat's tree a new turn goes, and the messages that it adds there."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from shared.chats import Message


@dataclass(frozen=True, slots=True, kw_only=True)
class Placement:
    # The chat, by our id or by its client's key. It is created if neither is given, or if the key is unknown.
    chat_uid: UUID | None = None
    chat_key: str | None = None
    # The system message of a chat that is created.
    system: str = ""
    # Whether a chat that is created must be private, since it is a copy of a private one.
    private: bool = False
    # The message to go on from. None stands for the chat's leaf.
    below: int | None = None
    # The question or answer of which the turn makes a new version.
    replaces: int | None = None

    # The earlier messages that the chat lacks, which are stored above the question.
    history: Sequence[Message] = ()
    # How many of the first of them are copies of stored messages, which hooks have seen already.
    copied: int = 0
    # None to answer the question `below` once more.
    question: Message | None
    # The start of the answer, if the client has sent tool calls and their results with the question.
    rounds: Sequence[Message] = ()
    # Whether the client's list has earlier questions, which the chat remembers.
    list_has_history: bool | None = None

    # What the client takes the leaf to be. The request is refused if that is wrong.
    expected_leaf: UUID | None = None
    # What this placement was worked out from. If one is no longer true, it is stale and is resolved again.
    expects_new_chat: bool = False
    expected_updated_at: datetime | None = None
    expected_leaf_id: int | None = None

    def sent_messages(self) -> list[Message]:
        """Returns the messages that the request adds to what was stored."""
        return [*self.history[self.copied :], *filter(None, [self.question]), *self.rounds]


# Resolves a request to its placement or, if the request is a repeat, to the id of the turn that it started.
Resolver = Callable[[], Awaitable[Placement | UUID]]
