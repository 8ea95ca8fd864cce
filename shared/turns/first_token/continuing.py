"""The statement that finds the answer from which a request goes on, if its client names the turn."""

from dataclasses import dataclass
from typing import Any
from uuid import UUID

import msgspec

from shared.db.engine import Database

_ENDED_TURN = """
    SELECT chats.uid AS chat_uid, answer_id, answer.uid AS answer_uid, spec -> 'echoes' -> -1 AS echo
    FROM turns, chats, chat_messages answer
    WHERE turns.id = $1 AND turns.user_id = $2 AND jsonb_array_length(waits) = $3 AND NOT is_unstored
        AND chats.id = turns.chat_id AND chats.deleted_at IS NULL
        AND answer.id = answer_id AND answer.deleted_at IS NULL
"""


@dataclass(slots=True)
class EndedTurn:
    chat_uid: UUID
    answer_id: int
    answer_uid: UUID
    # What its protocol has kept of its last request.
    echo: dict[str, Any] | None


async def find_ended_turn(db: Database, user_id: str, turn_id: UUID, waits: int) -> EndedTurn | None:
    """Finds a turn of this user that has ended after so many waits, and whose answer is stored."""
    async with db.driver_connection() as driver:
        row = await driver.fetchrow(_ENDED_TURN, turn_id, user_id, waits)
    return msgspec.convert(dict(row), EndedTurn) if row else None
