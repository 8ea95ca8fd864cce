"""Accepts a turn, from any protocol, in one commit. After it the turn ends, whoever dies."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self
from uuid import UUID, uuid4

import msgspec
import structlog
from sqlalchemy import func, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.attachments.asking import check_attachments
from gateway.auth.authenticator import User
from gateway.bodies import check_size
from gateway.chats.access import ChatBusy, leaf_uid
from gateway.chats.branches import branch_at
from gateway.chats.store import title_for
from gateway.state import Gateway
from gateway.turn_store import Turn, own_turn
from gateway.turns.deciding import check_spec, complete_spec, following, has_choice
from gateway.turns.limits import check_admission
from gateway.turns.targets import Place, Target
from shared.attachments import keep_unsent
from shared.bus.wake import wake_one
from shared.chats import Context, Message
from shared.chats.columns import to_columns
from shared.chats.tree import append
from shared.db.tables import turns
from shared.errors import ApiError, Conflict, Invalid, OverLimit
from shared.limits.accounts import Quota, unpriced_models
from shared.turns import state
from shared.turns.abort import abort_chat
from shared.turns.first_token import accepting
from shared.turns.first_token.accepting import NewTurn, UsualSend
from shared.turns.spec import TurnSpec
from shared.turns.vault import Credentials, SealedCredentials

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
    gateway: Gateway,
    user: User,
    spec: TurnSpec,
    target: Target,
    idempotency: Idempotency | None = None,
    *,
    credentials: Credentials | None = None,
) -> Accepted:
    await check_spec(gateway, spec)
    await gateway.backends.schemas.check_schema(user.id, spec.output_schema)
    turn_id = uuid4()
    acceptance = _Acceptance(
        gateway, user, spec, idempotency, turn_id, gateway.vault.seal(turn_id, credentials)
    )
    accepted = await acceptance.as_usual(target.usual_send())
    if accepted is None:
        await target.prepare()
        accepted = await acceptance.step_by_step(target)
    structlog.contextvars.bind_contextvars(turn_id=accepted.turn.id, chat_id=accepted.turn.chat_id)
    return accepted


@dataclass
class _Acceptance:
    gateway: Gateway
    user: User
    spec: TurnSpec
    idempotency: Idempotency | None
    turn_id: UUID
    credentials: SealedCredentials | None
    interrupts: int = 0
    chat_id: int = 0

    async def as_usual(self, send: UsualSend | None) -> Accepted | None:
        """Accepts a plain send to an idle chat in one round trip. Gives None for any other request."""
        gateway = self.gateway
        if send is None or send.question.attachments:
            return None
        try:
            check_size("A message", send.question.text, gateway.settings)
            guess = following(gateway, self.user, self.spec, TurnSpec(), None, accounts=[])
        except ApiError:
            return None
        question = _with_context(send.question, self.spec.context) if self.spec.context else send.question
        new, defaults = self._new_turn(guess, question), Quota.of(gateway.settings)
        added = await accepting.add_usual_turn(
            gateway.db,
            send,
            new,
            has_choice=has_choice(gateway, self.spec),
            has_unpriced=bool(unpriced_models(gateway.settings)),
            defaults=defaults,
        )
        if added is None:
            return None
        await self._wake_a_worker()
        chat_uid, guess.timezone = added
        return Accepted(_turn_of(new, chat_uid, question.id, "queued"), guess, repeat=False)

    async def step_by_step(self, target: Target) -> Accepted:
        """Accepts any turn in a transaction, and tries again after each interrupt."""
        while True:
            try:
                async with accepting.user_transaction(self.gateway.db, self.user.id) as conn:
                    accepted = await self._attempt(conn, target)
            except ChatBusy:
                if self.spec.if_busy != "interrupt" or self.interrupts == _MAX_INTERRUPTS:
                    raise
                self.interrupts += 1
                await abort_chat(self.gateway.backends, self.chat_id, keep=self.spec.keep_stopped)
            else:
                if not accepted.repeat and accepted.turn.status == "queued":
                    await self._wake_a_worker()
                return accepted

    async def _wake_a_worker(self) -> None:
        await wake_one(self.gateway.backends.redis, "turns", str(self.turn_id))

    async def _attempt(self, conn: AsyncConnection, target: Target) -> Accepted:
        settings = self.gateway.settings
        place = await self._earlier_turn(conn) or await target.locate(conn, self.user)
        if isinstance(place, Turn):
            return Accepted(place, self.spec, repeat=True)
        self.chat_id = place.chat.id
        if place.question:
            check_size("A message", place.question.text, settings)
        if self.spec.context:
            place.question = _with_context(place.question, self.spec.context)
        interrupting = self.spec.if_busy == "interrupt"
        admission = await accepting.admit(conn, self.user.id, place.chat.id)
        check_admission(admission, settings, interrupting=interrupting)
        live = admission.live_turn_id
        # A request that will be refused interrupts nothing, and our own interrupt does not make it stale.
        if place.expected_leaf and not self.interrupts and (interrupting or not live):
            await _check_leaf(conn, place)
        is_held = bool(live and self.spec.if_busy == "queue" and place.question and not place.below)
        spec = await complete_spec(
            conn, self.gateway, self.user, self.spec, place, admission.accounts, is_held=is_held
        )
        await check_attachments(conn, self.gateway, self.user, place.question, place.below, spec.model)
        if live and not is_held:
            raise ChatBusy(live)
        return Accepted(await self._write(conn, place, spec, is_held=is_held), spec, repeat=False)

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

    async def _write(self, conn: AsyncConnection, place: Place, spec: TurnSpec, *, is_held: bool) -> Turn:
        if place.below:
            await branch_at(conn, place.chat, place.below)
        new = self._new_turn(spec, place.question, editor_id=self.user.name if place.replaces else None)
        question_id = await (
            self._hold(conn, new) if is_held else accepting.add_turn(conn, self.chat_id, new)
        )
        if place.begun:
            await _add_given_rounds(conn, self.chat_id, new, place.begun)
        return _turn_of(new, place.chat.uid, question_id, "held" if is_held else "queued")

    def _new_turn(self, spec: TurnSpec, question: Message | None, editor_id: str | None = None) -> NewTurn:
        return NewTurn(
            id=self.turn_id,
            user_id=self.user.id,
            session_id=uuid4(),
            spec=spec,
            credentials=self.credentials,
            idempotency_key=self.idempotency.key if self.idempotency else None,
            request_hash=self.idempotency.request_hash if self.idempotency else None,
            question=question,
            editor_id=editor_id,
            title=title_for(question) if question else None,
        )

    async def _hold(self, conn: AsyncConnection, new: NewTurn) -> UUID:
        """Stores a turn behind the chat's live ones, and gives the id that its question will have."""
        settings = self.gateway.settings
        held = select(func.count()).where(turns.c.chat_id == self.chat_id, state.IS_HELD)
        if (await conn.execute(held)).scalar_one() >= settings.max_held_turns:
            message = (
                f"{settings.max_held_turns} messages are queued in this chat. Try again when one has started."
            )
            raise OverLimit("held_turn_limit", message, retry_after=1, setting="ANABRANCH_MAX_HELD_TURNS")
        assert new.question
        names = ("id", "user_id", "session_id", "spec", "credentials", "idempotency_key", "request_hash")
        columns = {name: getattr(new, name) for name in names}
        await state.hold(conn, chat_id=self.chat_id, held_question=to_columns(new.question), **columns)
        await keep_unsent(conn, new.question.attachments, settings.wait_seconds)
        return new.question.id


async def _add_given_rounds(
    conn: AsyncConnection, chat_id: int, turn: NewTurn, messages: Sequence[Message]
) -> None:
    """Stores rounds that the client has sent as attempt one, so the worker goes on as after a wait."""
    answer = [replace(message, agent=turn.spec.agent) for message in messages]
    await append(conn, chat_id, answer, session_id=turn.session_id, turn_id=turn.id)
    await conn.execute(update(turns).where(turns.c.id == turn.id).values(attempt=1))


def _turn_of(new: NewTurn, chat_uid: UUID, question_id: UUID, status: state.Status) -> Turn:
    return Turn(
        id=new.id,
        chat_id=chat_uid,
        session_id=new.session_id,
        user_message_id=question_id,
        agent=new.spec.agent,
        model=new.spec.model,
        status=status,
    )


def _with_context(question: Message | None, context: str) -> Message:
    if question is None:
        raise Invalid("invalid_request", "A `context` goes with a question. Edit the question to change it.")
    return replace(
        question,
        parts=[Context(context), *(part for part in question.parts if not isinstance(part, Context))],
    )


async def _check_leaf(conn: AsyncConnection, place: Place) -> None:
    if await leaf_uid(conn, place.chat) != place.expected_leaf:
        raise Conflict(
            "stale_parent", "`parent_id` is not the chat's newest message. Load the messages again."
        )


def _digest(value: object) -> bytes:
    return hashlib.sha256(msgspec.json.encode(value, order="deterministic")).digest()
