"""Commits an attempt's steps and its end to Postgres, each in one round trip.

Every commit is fenced, is tried again during an outage, and is safe to repeat.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, TypeVar
from uuid import UUID

import msgspec
from sqlalchemy.ext.asyncio import AsyncConnection

from agent_worker.turn.claim import Claim
from agent_worker.turn.recipes import NewRecipes
from shared.background import retry_while_unavailable
from shared.db.engine import Database, fetch
from shared.ledger import ClosedCall, Purpose
from shared.settings.named_agents import AgentSource
from shared.text import to_json
from shared.turns import state
from shared.turns.ending import END_TURN, Ending, EndResult
from shared.turns.state import LockedTurn

T = TypeVar("T")

_RECORD_STEP = "SELECT record_step_v1($1, $2, $3, $4, $5)"


class Fenced(Exception):
    """This attempt may no longer write: the turn has ended, or a later attempt has taken it over."""


@dataclass(slots=True, kw_only=True)
class OpeningCall:
    """A model call that is about to be made, with the estimate that is billed if its worker dies."""

    id: UUID
    round: int
    purpose: Purpose
    model: str
    own_model: bool
    agent: str
    agent_version: int | None
    agent_source: AgentSource | None
    prompt_tokens: int
    cost: float | None


class Step(msgspec.Struct, omit_defaults=True):
    """The argument of the SQL function `record_step_v1`. All of it is committed together."""

    closing: ClosedCall | None = None
    messages: list[dict[str, Any]] = []
    # The id of a tool call with an outside effect that is about to start.
    starting_call: str | None = None
    opening: OpeningCall | None = None
    # An open row of the ledger whose model call is not made after all.
    withdrawing: UUID | None = None
    recipes: NewRecipes | None = None


@dataclass(slots=True)
class StepResult:
    is_fenced: bool
    # If so, no tool call was marked as started, and no model call was opened.
    abort_requested: bool
    # Whether this commit, and not an earlier one, closed the model call's ledger row.
    is_closed: bool
    # Why the model call was not opened, as `refuse_call_v1` gives it.
    refusal: dict[str, Any] | None
    stored_at: datetime


class TurnRows:
    """Runs an attempt's queries on its turn's rows, and retries them while Postgres is unavailable."""

    def __init__(self, db: Database, claim: Claim, limit_rules: str, outage_seconds: float) -> None:
        self._db, self._claim = db, claim
        self._limit_rules, self._outage_seconds = limit_rules, outage_seconds
        self._fence = claim.chat_id, claim.id, claim.attempt

    async def record(self, step: Step) -> StepResult:
        call = partial(self._db.call, _RECORD_STEP, *self._fence, to_json(step), self._limit_rules)
        return msgspec.convert(await self.retrying(call), StepResult)

    async def record_within(self, conn: AsyncConnection, step: Step) -> StepResult:
        """Records a step inside a transaction that the method `fenced` has opened."""
        [[result]] = await fetch(conn, _RECORD_STEP, *self._fence, to_json(step), self._limit_rules)
        return msgspec.convert(result, StepResult)

    async def end(self, ending: Ending) -> EndResult:
        call = partial(self._db.call, END_TURN, *self._fence, to_json(ending))
        return msgspec.convert(await self.retrying(call), EndResult)

    async def fenced(self, work: Callable[[AsyncConnection, LockedTurn], Awaitable[T]]) -> T:
        """Runs a transaction under the turn's lock. Raises `Fenced` if this attempt has lost the turn."""

        async def once() -> T:
            async with self._db.transaction() as conn:
                turn = await state.lock_live_turn(conn, self._claim.id)
                if turn is None or (turn.attempt, turn.status) != (self._claim.attempt, "running"):
                    raise Fenced
                return await work(conn, turn)

        return await self.retrying(once)

    async def unfenced(self, work: Callable[[AsyncConnection], Awaitable[T]]) -> T:
        """Runs `work` without the turn's lock. Use it for reads, or writes that check the attempt number."""

        async def once() -> T:
            async with self._db.connection() as conn:
                return await work(conn)

        return await self.retrying(once)

    def retrying(self, query: Callable[[], Awaitable[T]]) -> Awaitable[T]:
        """Repeats a query for as long as Postgres is unavailable, within the turn's time limit."""
        return retry_while_unavailable(query, self._outage_seconds)
