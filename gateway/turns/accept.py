"""Accepts a turn, from any protocol, in one transaction. After it the turn ends, whoever dies."""

import hashlib
from dataclasses import dataclass, replace
from typing import Self
from uuid import uuid4

import msgspec
import structlog
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.attachments.asking import check_attachments
from gateway.auth.authenticator import User
from gateway.bodies import check_size
from gateway.chats.access import ChatBusy, leaf_uid
from gateway.chats.branches import branch_at
from gateway.chats.store import title_for
from gateway.state import Gateway
from gateway.turn_store import Turn, own_turn
from gateway.turns.limits import check_activity, check_metadata
from gateway.turns.targets import Place, Target
from shared.bus.wake import wake_one
from shared.db.tables import chat_messages, turns
from shared.errors import Conflict, Invalid
from shared.turns import first_token
from shared.turns.abort import abort_turn
from shared.turns.spec import TurnSpec

_MAX_INTERRUPTS = 3


@dataclass(frozen=True, slots=True)
class Idempotency:
    key: bytes
    request_hash: bytes

    @classmethod
    def of(cls, user: User, key: str, request: object) -> Self:
        return cls(_digest([user.id, key]), _digest(request))


@dataclass(frozen=True, slots=True)
class Accepted:
    turn: Turn
    spec: TurnSpec
    # An earlier request started it.
    repeat: bool


async def accept(
    gateway: Gateway, user: User, spec: TurnSpec, target: Target, idempotency: Idempotency | None = None
) -> Accepted:
    check_metadata(spec.custom_data, gateway.settings)
    if spec.model and spec.model not in gateway.models:
        raise Invalid("unknown_model", f"There is no such model. Choose from: {', '.join(gateway.models)}.")
    acceptance = _Acceptance(gateway, user, spec, target, idempotency)
    while True:
        try:
            async with first_token.user_transaction(gateway.db, user.id) as conn:
                accepted = await acceptance.attempt(conn)
        except ChatBusy as busy:
            if spec.if_busy == "reject" or acceptance.interrupts == _MAX_INTERRUPTS:
                raise
            acceptance.interrupts += 1
            await abort_turn(gateway.backends, busy.turn_id, keep=spec.keep_stopped)
        else:
            structlog.contextvars.bind_contextvars(turn_id=accepted.turn.id, chat_id=accepted.turn.chat_id)
            if not accepted.repeat:
                await wake_one(gateway.backends.redis, "turns", str(accepted.turn.id))
            return accepted


@dataclass
class _Acceptance:
    gateway: Gateway
    user: User
    spec: TurnSpec
    target: Target
    idempotency: Idempotency | None
    interrupts: int = 0

    async def attempt(self, conn: AsyncConnection) -> Accepted:
        settings = self.gateway.settings
        place = await self._earlier_turn(conn) or await self.target.locate(conn, self.user)
        if isinstance(place, Turn):
            return Accepted(place, self.spec, repeat=True)
        if place.question:
            check_size("A message", place.question.text, settings)
        interrupting = self.spec.if_busy == "interrupt"
        live = await check_activity(conn, self.user.id, place.chat.id, settings, interrupting=interrupting)
        # A request that will be refused interrupts nothing, and our own interrupt does not make it stale.
        if place.expected_leaf and not self.interrupts and (interrupting or not live):
            await _check_leaf(conn, place)
        spec = await self._completed_spec(conn, place)
        await check_attachments(conn, self.gateway, self.user, place, spec.model)
        if live:
            raise ChatBusy(live)
        return Accepted(await self._write(conn, place, spec), spec, repeat=False)

    async def _earlier_turn(self, conn: AsyncConnection) -> Turn | None:
        if not self.idempotency:
            return None
        same_key = select(*turns.c["id", "request_hash"]).where(
            turns.c.idempotency_key == self.idempotency.key
        )
        if not (earlier := (await conn.execute(same_key)).first()):
            return None
        if earlier.request_hash != self.idempotency.request_hash:
            raise Invalid("idempotency_key_reused", "This key was used for another request. Send a new key.")
        return await own_turn(conn, self.user.id, earlier.id)

    async def _completed_spec(self, conn: AsyncConnection, place: Place) -> TurnSpec:
        """Takes what the request leaves open from the answer that it follows or replaces, or the defaults."""
        spec, models = self.spec, self.gateway.models
        # A first token should not wait for a query that cannot change anything.
        may_inherit = place.question is None or (len(models) > 1 and not spec.model and not place.in_new_chat)
        earlier = await _inherited_spec(conn, place) if may_inherit else TurnSpec()
        return replace(
            spec,
            model=spec.model or (earlier.model if earlier.model in models else next(iter(models))),
            params=(earlier.params or {}) if spec.params is None else spec.params,
            timezone=spec.timezone or place.chat.timezone,
            request_id=structlog.contextvars.get_contextvars().get("request_id"),
        )

    async def _write(self, conn: AsyncConnection, place: Place, spec: TurnSpec) -> Turn:
        if place.below:
            await branch_at(conn, place.chat, place.below)
        new = first_token.NewTurn(
            chat_id=place.chat.id,
            id=uuid4(),
            user_id=self.user.id,
            session_id=uuid4(),
            spec=spec,
            idempotency_key=self.idempotency.key if self.idempotency else None,
            request_hash=self.idempotency.request_hash if self.idempotency else None,
            question=place.question,
            editor_id=self.user.name if place.replaces else None,
            title=title_for(place.question) if place.question else None,
        )
        question_id = await first_token.add_turn(conn, new)
        return Turn(
            id=new.id,
            chat_id=place.chat.uid,
            session_id=new.session_id,
            user_message_id=question_id,
            model=spec.model,
        )


async def _inherited_spec(conn: AsyncConnection, place: Place) -> TurnSpec:
    """Gives the spec of the answer that the turn replaces, or else of the last answer above it.

    Params are passed on to a regeneration only.
    """
    message, start = chat_messages.c, place.replaces or place.below or place.chat.leaf_id
    active_child = select(message.id).where(message.parent_id == start, message.is_active).correlate(None)
    parent = select(message.parent_id).where(message.id == start).correlate(None)
    query = (
        select(message.id, turns.c.spec)
        .join(turns, turns.c.id == message.turn_id)
        .where(message.id.in_([start, active_child.scalar_subquery(), parent.scalar_subquery()]))
        .order_by(message.id < start, message.id)
    )
    if not (answer := (await conn.execute(query)).first()):
        return TurnSpec()
    spec = msgspec.convert(answer.spec, TurnSpec)
    return spec if place.question is None and answer.id >= start else replace(spec, params=None)


async def _check_leaf(conn: AsyncConnection, place: Place) -> None:
    if await leaf_uid(conn, place.chat) != place.expected_leaf:
        raise Conflict(
            "stale_parent", "`parent_id` is not the chat's newest message. Load the messages again."
        )


def _digest(value: object) -> bytes:
    return hashlib.sha256(msgspec.json.encode(value, order="deterministic")).digest()
