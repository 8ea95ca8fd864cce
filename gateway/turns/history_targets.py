"""Answers a history: from the stored answer or the wait that it leads to, or else in a new chat."""

from contextlib import suppress
from dataclasses import dataclass, replace
from uuid import UUID

import msgspec
from prometheus_client import Counter
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.attachments.sent_files import attach_all
from gateway.auth.authenticator import User
from gateway.bodies import check_size
from gateway.chats.access import ChatRow
from gateway.chats.branches import branch_at
from gateway.chats.known_histories import (
    KnownAnswer,
    answers_to,
    copy_of_path,
    fresh_copy,
    question_in,
    turn_waiting_on,
)
from gateway.chats.store import title_for
from gateway.state import Gateway
from gateway.turns.accept import accept
from gateway.turns.histories import Exchange, History, Start, without_spaces
from gateway.turns.limits import check_activity
from gateway.turns.stretches import Stretch, first_stretch, go_on, not_waiting, read_stretch
from gateway.turns.targets import Place, Target
from shared.db.engine import Database
from shared.db.tables import chat_messages, turns
from shared.errors import Conflict, NotFound, TooLarge
from shared.messages import Message
from shared.messages.columns import from_columns
from shared.settings.limits import Limits
from shared.text import cut
from shared.tree import append, read_session
from shared.turns.calls import Wait
from shared.turns.first_token.accepting import UsualSend, create_chat, lock_chat
from shared.turns.first_token.continuing import find_ended_turn
from shared.turns.spec import TurnSpec
from shared.turns.state import IS_LIVE, WORKING
from shared.turns.vault import Credentials

# How many of a history's newest answers are looked for in the tree.
_ANSWERS_COMPARED = 8
_FILES_AT_ONCE = 100

_HISTORIES = Counter(
    "anabranch_histories", "Histories that OpenAI's clients sent, by where they led.", ["led_to"]
)


async def answer_history(
    gateway: Gateway, user: User, spec: TurnSpec, history: History, credentials: Credentials | None
) -> Stretch:
    """Starts or resumes the turn that answers a history, and gives the stretch that its client is to read."""
    history.name_questions(user.id)
    if history.decisions and (waiting := await _waiting_stretch(gateway, user, history, spec)):
        _HISTORIES.labels("wait").inc()
        return await go_on(gateway, user, waiting, history.decisions, spec, credentials)
    if any(decision.approve is not None for decision in history.decisions.values()):
        raise not_waiting()
    history.check()
    target = _HistorySend(gateway, user, history.start, history.exchanges, needs_own_chat=not spec.store)
    given = sum(message.role == "assistant" for message in history.exchanges[-1].answer)
    spec = replace(spec, if_busy="interrupt", given_rounds=given, uncounted_rounds=given)
    accepted = await accept(gateway, user, spec, target, credentials=credentials)
    _HISTORIES.labels("new_chat" if target.begins_anew else "answer").inc()
    return await first_stretch(gateway, user, accepted)


async def history_after(db: Database, user: User, turn_id: UUID, number: int) -> History:
    """Gives the history to which a request adds when it names the stretch that it follows."""
    if ended := await find_ended_turn(db, user.id, turn_id, waits=number):
        return History(start=Start(ended.chat_uid, ended.answer_id, ended.answer_uid), echo=ended.echo)
    async with db.connection() as conn:
        previous = await read_stretch(conn, user, turn_id, number)
        # A turn that has ended while it was held has no answer.
        if not previous.spec.store or (previous.turn.result and not previous.turn.result.message_id):
            raise NotFound("turn")
        if previous.wait:
            return await _history_up_to_a_wait(conn, previous, previous.wait)
    raise Conflict("chat_busy", "That response is still being made. Wait for its end, or cancel it.")


async def _history_up_to_a_wait(conn: AsyncConnection, previous: Stretch, wait: Wait) -> History:
    turn, message = previous.turn, chat_messages.c
    # If the turn has gone on without this client, it is done again from this wait, as a branch.
    found = await conn.execute(select(chat_messages).where(message.uid == turn.user_message_id))
    asked, stored = found.mappings().one(), await read_session(conn, turn.session_id)
    rounds = [*previous.before, *previous.rounds]
    settled = {call.id for each in rounds for call in each.tool_calls or ()} - set(wait.needs)
    shown = {each.id for each in rounds}
    answer = [
        fresh_copy(each)
        for each, _ in stored
        if (each.result.call_id in settled if each.result else each.id in shown)
    ]
    exchange = Exchange(fresh_copy(from_columns(asked)), answer=answer)
    start, echo = Start(turn.chat_id, asked["parent_id"]), next(reversed(previous.spec.echoes), None)
    return History([exchange], start=start, echo=echo, previous=previous)


async def _waiting_stretch(gateway: Gateway, user: User, history: History, spec: TurnSpec) -> Stretch | None:
    if not (stretch := history.previous):
        if not history.exchanges:
            return None
        last = history.exchanges[-1]
        async with gateway.db.connection() as conn:
            turn_id = await turn_waiting_on(conn, user.id, last.question.client_id, set(history.decisions))
            if not turn_id:
                return None
            stretch = await read_stretch(conn, user, turn_id, None)
            if not await _has_results(conn, stretch.turn.session_id, last, gateway.settings):
                return None
    elif len(history.exchanges) > 1:
        return None
    if not stretch.is_waiting or stretch.spec.store != spec.store:
        return None
    # Another agent or model needs a turn of its own. An approval holds only for the turn that asked for it.
    is_for_the_same = spec.agent in ("", stretch.spec.agent) and spec.model in ("", stretch.spec.model)
    return stretch if is_for_the_same or any(call.needs == "approval" for call in stretch.calls) else None


async def _newest_known_answer(
    gateway: Gateway, user: User, exchanges: list[Exchange]
) -> tuple[Start | None, list[Exchange]]:
    """Gives the history's newest answer that we gave this user, and the exchanges that follow it."""
    async with gateway.db.connection() as conn:
        for place in range(len(exchanges) - 1)[::-1][:_ANSWERS_COMPARED]:
            exchange = exchanges[place]
            for known in await answers_to(conn, user.id, exchange.question.client_id):
                if _says_the_same(known, exchange) and await _has_results(
                    conn, known.session_id, exchange, gateway.settings
                ):
                    return Start(known.chat_id, known.answer_id), exchanges[place + 1 :]
    return None, exchanges


def _says_the_same(known: KnownAnswer, exchange: Exchange) -> bool:
    if known.result.output is not None:
        with suppress(msgspec.DecodeError, RecursionError):
            return bool(msgspec.json.decode(exchange.said) == known.result.output)
    return without_spaces(known.result.answer) == without_spaces(exchange.said)


async def _has_results(conn: AsyncConnection, session_id: UUID, exchange: Exchange, limits: Limits) -> bool:
    """Tells whether the results that the client's tools gave are still those that it sends."""
    if not (sent := exchange.results):
        return True
    messages = [each for each, _ in await read_session(conn, session_id)]
    stored = {each.result.call_id: each.text for each in messages if each.result}
    made = {call.id for each in messages for call in each.calls}
    kept = {call_id: cut(text, limits.max_tool_result_bytes) for call_id, text in sent.items()}
    return all(
        call_id in made and stored.get(call_id, text) in (text, sent[call_id])
        for call_id, text in kept.items()
    )


async def _prepare(gateway: Gateway, user: User, exchanges: list[Exchange]) -> None:
    """Holds the exchanges that are to be stored to the limits, and stores their files."""
    limits = gateway.settings
    _check_length(sum(1 + len(each.answer) for each in exchanges) - 1, limits)
    if sum(len(each.files) for each in exchanges) > _FILES_AT_ONCE:
        raise TooLarge("too_large", f"A request may bring at most {_FILES_AT_ONCE} new files. Send fewer.")
    for exchange in exchanges:
        for message in (exchange.question, *exchange.answer):
            if result := message.result:
                result.content = cut(result.content, limits.max_tool_result_bytes)
            check_size("A message", message.text, limits)
        if exchange.files:
            exchange.question.parts += await attach_all(gateway, user, exchange.files)


def _check_length(messages: int, limits: Limits) -> None:
    if messages > limits.max_imported_messages:
        message = (
            f"A chat may start from at most {limits.max_imported_messages:,} messages. Send only the newest."
        )
        raise TooLarge("too_large", message, setting="ANABRANCH_MAX_IMPORTED_MESSAGES")


@dataclass(slots=True)
class _HistorySend(Target):
    """Exchanges to store below a start, of which the turn answers the last."""

    gateway: Gateway
    user: User
    start: Start | None
    exchanges: list[Exchange]
    needs_own_chat: bool
    # Set once no stored answer is found to go on from.
    begins_anew: bool = False

    def usual_send(self) -> UsualSend | None:
        *earlier, last = self.exchanges
        if self.needs_own_chat or last.files or last.answer:
            return None
        if start := self.start:
            if earlier or not start.message_uid:
                return None
            return UsualSend(
                question=last.question, found_by="uid", chat=start.chat_id, expected_leaf=start.message_uid
            )
        if not earlier or earlier[-1].results or not (name := earlier[-1].question.client_id):
            return None
        asked, answer = earlier[-1].question, earlier[-1].said
        return UsualSend(
            question=last.question, found_by="question", chat=name, last_question=asked, last_answer=answer
        )

    async def prepare(self) -> None:
        if not self.needs_own_chat and not self.start and len(self.exchanges) > 1:
            self.start, self.exchanges = await _newest_known_answer(self.gateway, self.user, self.exchanges)
        self.begins_anew = self.start is None
        await _prepare(self.gateway, self.user, self.exchanges)

    async def locate(self, conn: AsyncConnection, user: User) -> Place:
        if self.start is None:
            return await self._in_new_chat(conn, user, [])
        chat, below = await lock_chat(conn, user.id, self.start.chat_id), self.start.message_id
        # A live turn would have moved the leaf, and so would a deletion.
        if chat.leaf_id == below and not self.needs_own_chat:
            return await self._below_the_leaf(conn, user, chat, self._earlier())
        if not await conn.scalar(
            select(chat_messages.c.deleted_at.is_(None)).where(chat_messages.c.id == below)
        ):
            raise NotFound("message")
        # Programs send side by side from one history, and none of them means to stop the others.
        if self.needs_own_chat or await _is_answering(conn, chat):
            copies = await copy_of_path(conn, below, self.gateway.settings.max_imported_messages + 1)
            _check_length(len(copies) - 1, self.gateway.settings)
            return await self._in_new_chat(conn, user, copies[1:], system=copies[0].text)
        last = self.exchanges[-1]
        if asked := await question_in(conn, chat.id, last.question.client_id):
            return Place(chat, None, below=asked, replaces=asked, begun=last.answer)
        if not (earlier := self._earlier()):
            return Place(chat, last.question, below=below, begun=last.answer)
        await branch_at(conn, chat, below)
        return await self._below_the_leaf(conn, user, chat, earlier)

    def _earlier(self) -> list[Message]:
        messages = []
        for exchange in self.exchanges[:-1]:
            messages += [exchange.question, *exchange.answer]
            # In the tree an answer ends with the model's message.
            if messages[-1].role == "tool":
                messages.append(Message("assistant", []))
        return messages

    async def _in_new_chat(
        self, conn: AsyncConnection, user: User, copies: list[Message], system: str = ""
    ) -> Place:
        title = title_for(copies[0] if copies else self.exchanges[0].question)
        chat = await create_chat(conn, user.id, title=title, system=system)
        place = await self._below_the_leaf(conn, user, chat, [*copies, *self._earlier()])
        return replace(place, in_new_chat=True)

    async def _below_the_leaf(
        self, conn: AsyncConnection, user: User, chat: ChatRow, earlier: list[Message]
    ) -> Place:
        if earlier:
            # The limits come first, so that a refusal does not wait for a long import.
            await check_activity(conn, user.id, chat.id, self.gateway.settings, interrupting=True)
            chat.leaf_id = await append(conn, chat.id, earlier)
        return Place(chat, self.exchanges[-1].question, begun=self.exchanges[-1].answer)


async def _is_answering(conn: AsyncConnection, chat: ChatRow) -> bool:
    """Tells whether the chat has a turn that neither waits nor is being stopped."""
    busy = select(turns.c.id).where(turns.c.chat_id == chat.id, IS_LIVE, turns.c.status.in_(WORKING))
    return await conn.scalar(busy.where(turns.c.abort_requested_at.is_(None)).limit(1)) is not None
