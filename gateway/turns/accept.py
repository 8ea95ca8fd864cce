"""Accepting a turn: one transaction, after which the turn will end whichever process dies."""

import hashlib
from dataclasses import dataclass
from typing import Any, Self
from uuid import UUID, uuid4

import msgspec
import structlog
from sqlalchemy import text, update
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.chats.access import ChatBusy, leaf_uid, live_turn_id, lock_user
from gateway.chats.branches import branch_at
from gateway.chats.store import rename_chat, title_from
from gateway.state import Gateway
from gateway.turns.abort import abort_turn
from gateway.turns.limits import check_metadata, check_size, check_user
from gateway.turns.schemas import TurnOptions
from gateway.turns.spots import FindSpot, Spot, earlier_choice
from gateway.turns.store import Turn, own_turn
from shared.db.rows import to_json, to_json_or_null
from shared.db.tables import chats
from shared.errors import Conflict, Invalid
from shared.tree import append

_MAX_INTERRUPTS = 3

_BY_KEY = text("SELECT id, request_hash FROM turns WHERE idempotency_key = :key")
_INSERT = text("""
    INSERT INTO turns (id, user_id, chat_id, question_id, session_id, model, params, custom_data, request_id,
        idempotency_key, request_hash)
    VALUES (:id, :user_id, :chat_id, :question_id, :session_id, :model, :params, :custom_data, :request_id,
        :idempotency_key, :request_hash)
    RETURNING (SELECT uid FROM chat_messages WHERE id = question_id)
""")


@dataclass(frozen=True, slots=True)
class Idempotency:
    key: bytes
    request_hash: bytes

    @classmethod
    def of(cls, user_id: str, key: object, request: object) -> Self:
        return cls(_digest([user_id, key]), _digest(request))


@dataclass(frozen=True, slots=True)
class Accepted:
    turn: Turn
    # An earlier request started it.
    repeat: bool


async def accept(
    gateway: Gateway,
    user_id: str,
    options: TurnOptions,
    find: FindSpot,
    idempotency: Idempotency | None = None,
) -> Accepted:
    check_metadata(options.metadata, gateway.settings)
    acceptance = _Acceptance(gateway, user_id, options, find, idempotency)
    while True:
        try:
            async with gateway.db.transaction() as conn:
                accepted = await acceptance.attempt(conn)
        except ChatBusy as busy:
            if options.if_busy == "reject" or acceptance.interrupts == _MAX_INTERRUPTS:
                raise
            acceptance.interrupts += 1
            await abort_turn(gateway.backends, busy.turn_id, keep=options.remembers_stopped_turns)
        else:
            structlog.contextvars.bind_contextvars(turn_id=accepted.turn.id, chat_id=accepted.turn.chat_id)
            if not accepted.repeat:
                await gateway.backends.jobs.enqueue("turns", str(accepted.turn.id))
            return accepted


@dataclass
class _Acceptance:
    gateway: Gateway
    user_id: str
    options: TurnOptions
    find: FindSpot
    idempotency: Idempotency | None
    interrupts: int = 0

    async def attempt(self, conn: AsyncConnection) -> Accepted:
        self._check_model()
        await lock_user(conn, self.user_id)
        spot = await self._earlier_turn(conn) or await self.find(conn)
        if isinstance(spot, Turn):
            return Accepted(spot, repeat=True)
        if spot.question:
            check_size("A message", spot.question.content, self.gateway.settings)
        live = None if spot.in_new_chat else await live_turn_id(conn, spot.chat)
        interrupting = self.options.if_busy == "interrupt"
        await check_user(conn, self.user_id, self.gateway.settings, replaced=live if interrupting else None)
        # A request that will be refused interrupts nothing, and our own interrupt does not make it stale.
        if spot.expected_leaf and not self.interrupts and (interrupting or not live):
            await _check_leaf(conn, spot)
        if live:
            raise ChatBusy(live)
        return Accepted(await self._write(conn, spot), repeat=False)

    def _check_model(self) -> None:
        names = list(self.gateway.models)
        if self.options.model not in (None, *names):
            raise Invalid("unknown_model", f"There is no such model. Choose from: {', '.join(names)}.")

    async def _model_and_params(self, conn: AsyncConnection, spot: Spot) -> tuple[str, dict[str, Any]]:
        """Gives those that the request names, or else those of the answer that it follows or replaces."""
        models, options = self.gateway.models, self.options
        # A first token should not wait for a query that cannot change anything.
        may_inherit = spot.question is None or (
            len(models) > 1 and not options.model and not spot.in_new_chat
        )
        model, params = await earlier_choice(conn, spot) if may_inherit else (None, {})
        if options.params is not None:
            params = options.params.model_dump(exclude_none=True)
        return options.model or (model if model in models else None) or next(iter(models)), params

    async def _earlier_turn(self, conn: AsyncConnection) -> Turn | None:
        if not self.idempotency or not (
            row := (await conn.execute(_BY_KEY, {"key": self.idempotency.key})).first()
        ):
            return None
        if row.request_hash != self.idempotency.request_hash:
            raise Invalid("idempotency_key_reused", "This key was used for another request. Send a new key.")
        return await own_turn(conn, self.user_id, row.id)

    async def _write(self, conn: AsyncConnection, spot: Spot) -> Turn:
        model, params = await self._model_and_params(conn, spot)
        question_id = spot.below
        if spot.below:
            await branch_at(conn, spot.chat, spot.below)
        if spot.question:
            spot.question.metadata = {"custom_data": self.options.metadata}
            question_id = await append(conn, spot.chat.id, spot.question)
            if spot.chat.title is None:
                await rename_chat(conn, spot.chat, title_from(spot.question.content))
        if zone := self.options.timezone:
            await conn.execute(update(chats).where(chats.c.id == spot.chat.id).values(timezone=zone))
        turn_id, session_id = uuid4(), uuid4()
        values = {
            "id": turn_id,
            "user_id": self.user_id,
            "chat_id": spot.chat.id,
            "question_id": question_id,
            "session_id": session_id,
            "model": model,
            "params": to_json(params),
            "custom_data": to_json_or_null(self.options.metadata),
            "request_id": structlog.contextvars.get_contextvars().get("request_id"),
            "idempotency_key": self.idempotency and self.idempotency.key,
            "request_hash": self.idempotency and self.idempotency.request_hash,
        }
        question_uid: UUID = await conn.scalar(_INSERT, values)
        return Turn(
            id=turn_id,
            chat_id=spot.chat.uid,
            session_id=session_id,
            user_message_id=question_uid,
            model=model,
        )


async def _check_leaf(conn: AsyncConnection, spot: Spot) -> None:
    if await leaf_uid(conn, spot.chat) != spot.expected_leaf:
        raise Conflict(
            "stale_parent", "`parent_id` is not the chat's newest message. Load the messages again."
        )


def _digest(value: object) -> bytes:
    return hashlib.sha256(msgspec.json.encode(value, order="deterministic")).digest()
