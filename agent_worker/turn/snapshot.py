"""Keeps an answer in the form that clients see, for the `reset` event that brings a reader up to date."""

from datetime import UTC, datetime
from typing import Any

from agent_worker.turn.claim import Claim
from shared.chats import MessageView, Version
from shared.events import Reset

_SHOWN_COLUMNS = (
    *("session_id", "turn_id", "role", "content", "reasoning", "metadata", "sources"),
    *("agent", "agent_version", "agent_source", "model_id", "tool_calls", "tool_call_id"),
)


class Snapshot:
    """The stored messages of one answer. Its methods take rows of `chat_messages`."""

    def __init__(self, claim: Claim) -> None:
        self._claim = claim
        self.stored: list[MessageView] = []

    def add(self, row: dict[str, Any], stored_at: datetime) -> None:
        self.stored.append(self._next_view(row, stored_at))

    def reset(self, unstored: dict[str, Any] | None = None) -> Reset:
        """Returns the stored messages, followed by the row of any text that is published and not stored."""
        return Reset([*self.stored, *([self._next_view(unstored, datetime.now(UTC))] if unstored else [])])

    def _next_view(self, row: dict[str, Any], created_at: datetime) -> MessageView:
        return MessageView(
            **{name: row[name] for name in _SHOWN_COLUMNS},
            id=row["uid"],
            parent_id=self.stored[-1].id if self.stored else self._claim.question_uid,
            version=Version(self._claim.version, self._claim.version),
            created_at=created_at,
        )
