"""Takes a queued turn for this worker, and loads the chat's history for it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypedDict
from uuid import UUID

import msgspec
from cachetools import FIFOCache

from shared.db.engine import Database
from shared.memories import Fact
from shared.text import to_json
from shared.turns.spec import TurnSpec
from shared.turns.state import MAX_LOST_ATTEMPTS, POISON_LOSSES

_PREAMBLES_KEPT = 256


class PathRow(TypedDict):
    """A message as `load_path_v1` returns it: most columns of `chat_messages`, and three more fields."""

    # A summary of the path down to this message, and whether a provider's refusal forced it.
    summary: str | None
    forced: bool | None
    # Whether it belongs to an answer that the model is not shown, and is loaded only for its tool calls.
    left_out: bool
    id: int
    parent_id: int | None
    uid: UUID
    role: str
    content: str
    rolled_back: bool
    reasoning: str | None
    tool_call_id: str | None
    tool_calls: Any
    provider_state: Any
    broken_calls: Any
    results_shown: Any
    parts: Any
    attachments: Any
    metadata: Any
    sources: Any


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelTerms:
    """How much of a chat's history is loaded for a model, and what its prompt costs."""

    # The room for history, in tokens. Only the summaries that were made for this budget are loaded.
    budget: int
    # Loading stops at `max_bytes` or, once it has passed a summary, at `enough_bytes`.
    max_bytes: int
    enough_bytes: int
    with_reasoning: bool
    # The price of a million prompt tokens.
    prompt_price: float | None


@dataclass(slots=True)
class Claim:
    """All that a worker needs to run a turn that it has claimed."""

    id: UUID
    attempt: int
    user_id: str
    chat_id: int
    chat_uid: UUID
    session_id: UUID
    spec: TurnSpec
    # The user's tokens for MCP servers, encrypted by the `Vault`.
    credentials: dict[str, str] | None
    created_at: datetime
    abort_requested: bool
    seconds_run: float
    queued_seconds: float
    # The chat's own system prompt.
    system: str
    question_uid: UUID
    chat_has_attachments: bool
    # The paths of the notes whose changes by this chat's answers the user has undone.
    undone_notes: list[str]
    # Whether the chat is private or ephemeral, and so has no part in memories or the search of chats.
    is_private: bool
    # The user's memories, newest first. None if no agent of the turn has needed them so far.
    memories: list[Fact] | None
    # Which of the question's answers this one is, counted from 1.
    version: int
    # The history for the spec's model. Only a first attempt has it, and only until it is used.
    path: list[PathRow] | None
    # The ledger row opened in advance for the first model call, and its estimated prompt tokens.
    ledger_row: UUID | None
    ledger_row_tokens: int
    # For a replay, the row id of the message before which the history ends. Otherwise it ends at the leaf.
    history_before: int | None = None


decode_claim = msgspec.json.Decoder(Claim).decode


class Claimer:
    """Claims turns for one worker."""

    def __init__(self, db: Database, worker_id: UUID, terms: dict[str, ModelTerms], limit_rules: str) -> None:
        self.worker_id = worker_id
        # By an `AgentPin.preamble_key`, the tokens that the prompt and tools added to the latest request.
        self.preamble_tokens: FIFOCache[str, int] = FIFOCache(_PREAMBLES_KEPT)
        self.terms = terms
        self._db, self._limit_rules = db, limit_rules

    async def claim(self, turn_id: UUID, *, is_poison: bool) -> Claim | None:
        """Claims a queued turn. Returns None if it is no longer queued, or if `is_poison` does not match.

        A poison turn is one that has lost so many workers that it may be what crashes them.
        """
        losses = (POISON_LOSSES, MAX_LOST_ATTEMPTS) if is_poison else (0, POISON_LOSSES - 1)
        claimed = await self._db.call(
            "SELECT claim_turn_v1($1, $2, $3, $4, $5, $6, $7)",
            *(turn_id, self.worker_id, *losses),
            *(to_json(self.terms), to_json(dict(self.preamble_tokens)), self._limit_rules),
        )
        return decode_claim(claimed) if claimed else None


async def load_path(db: Database, claim: Claim, model: str, terms: ModelTerms) -> list[PathRow]:
    """Returns the end of the chat's active path, oldest first, with the summaries made for this budget."""
    query = "SELECT messages::text FROM load_path_v1($1, $2, $3, $4, $5)"
    messages = await db.call(query, claim.chat_id, claim.id, model, to_json(terms), claim.history_before)
    return msgspec.json.decode(messages or "[]", type=list[PathRow])
