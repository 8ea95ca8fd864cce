"""Answers a history: from the stored answer or the wait that it leads to, or else in a new chat."""

from dataclasses import dataclass, replace
from uuid import UUID

from prometheus_client import Counter
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.attachments.sent_files import attach_all
from gateway.auth.authenticator import User
from gateway.bodies import check_size
from gateway.chats.access import ChatRow
from gateway.chats.branches import branch_at
from gateway.chats.ephemeral import erase_ephemeral
from gateway.chats.known_histories import copy_of_path, fresh_copy, parent_of, question_in
from gateway.chats.store import title_for
from gateway.state import Gateway
from gateway.streaming.segments import Segment, read_segment
from gateway.turns.accept import accept
from gateway.turns.histories import Exchange, History, Start
from gateway.turns.history_matching import Matcher
from gateway.turns.limits import check_activity
from gateway.turns.resume import end_with_results
from gateway.turns.segments import first_segment, go_on, not_waiting
from gateway.turns.targets import Place, Target
from shared.chats import Message
from shared.chats.columns import from_columns
from shared.chats.tree import append, read_session
from shared.db.engine import Database
from shared.db.tables import chat_messages, turns
from shared.errors import Conflict, Invalid, NotFound, TooLarge
from shared.settings.limits import Limits
from shared.text import cut
from shared.turns.calls import Decision, Wait
from shared.turns.first_token.accepting import UsualSend, create_chat, lock_chat
from shared.turns.first_token.continuing import find_ended_turn
from shared.turns.spec import TurnSpec
from shared.turns.state import IS_UNDER_WAY
from shared.turns.vault import Credentials

_FILES_AT_ONCE = 100

_HISTORIES = Counter(
    "anabranch_histories", "Histories that OpenAI's clients sent, by where they led.", ["led_to"]
)


async def answer_history(
    gateway: Gateway, user: User, spec: TurnSpec, history: History, credentials: Credentials | None
) -> Segment:
    """Starts or resumes the turn that answers a history, and gives the segment that its client is to read."""
    spec = replace(spec, prefill=history.take_prefill())
    if spec.prefill and spec.output_schema is not None:
        message = "An answer that must fit a schema cannot be continued. End with a user's message."
        raise Invalid("invalid_request", message)
    check_size("A message", spec.prefill, gateway.settings)
    history.name_questions(user.id)
    waiting, place = await _waiting_segment(gateway, user, history, spec)
    if waiting and history.decisions and place == len(history.exchanges) - 1 and _may_resume(waiting, spec):
        _HISTORIES.labels("wait").inc()
        decisions = await _with_files(gateway, user, history.exchanges[place], history.decisions)
        return await go_on(gateway, user, waiting, decisions, spec, credentials)
    if any(decision.approve is not None for decision in history.decisions.values()):
        raise not_waiting()
    history.check()
    # A request that is not to be stored leaves a stored turn as it is.
    if waiting and (spec.store or not waiting.spec.store):
        await _end_waiting_turn(gateway, user, history, waiting, place)
    target = _HistorySend(gateway, user, history, spec, history.start, history.exchanges)
    given = sum(message.role == "assistant" for message in history.exchanges[-1].answer)
    spec = replace(spec, if_busy="interrupt", given_rounds=given, uncounted_rounds=given)
    accepted = await accept(gateway, user, spec, target, credentials=credentials)
    _HISTORIES.labels("new_chat" if target.begins_anew else "answer").inc()
    return await first_segment(gateway, user, accepted)


async def history_after(db: Database, user: User, turn_id: UUID, number: int) -> History:
    """Gives the history to which a request adds when it names the segment that it follows."""
    if ended := await find_ended_turn(db, user.id, turn_id, waits=number):
        return History(start=Start(ended.chat_uid, ended.answer_id, ended.answer_uid), echo=ended.echo)
    async with db.connection() as conn:
        previous = await read_segment(conn, user, turn_id, number)
        # A turn that has ended while it was held has no answer.
        if not previous.spec.store or (previous.turn.result and not previous.turn.result.message_id):
            raise NotFound("turn")
        if previous.wait:
            return await _history_up_to_a_wait(conn, previous, previous.wait)
    raise Conflict("chat_busy", "That response is still being made. Wait for its end, or cancel it.")


async def _history_up_to_a_wait(conn: AsyncConnection, previous: Segment, wait: Wait) -> History:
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


async def _waiting_segment(
    gateway: Gateway, user: User, history: History, spec: TurnSpec
) -> tuple[Segment | None, int]:
    """Finds the turn that waits for the history's newest results or approvals, and its exchange's place."""
    if history.previous:
        return history.previous if history.previous.is_waiting else None, 0
    for place, exchange in reversed(list(enumerate(history.exchanges))):
        if history.decisions or (exchange.answer and exchange.answer[-1].role == "tool"):
            async with gateway.db.connection() as conn:
                matcher = Matcher(conn, user, history, spec, gateway.settings)
                return await matcher.waiting_segment(
                    exchange, set(history.decisions or exchange.results)
                ), place
        if exchange.answer:
            break
    return None, 0


def _may_resume(waiting: Segment, spec: TurnSpec) -> bool:
    """Tells whether a request that settles a waiting turn's calls goes on in that turn."""
    its = waiting.spec
    is_same_agent = spec.agent in ("", its.agent, its.named_agent)
    is_same_model = spec.model in ("", its.model, its.named_model)
    # Another agent or model needs a turn of its own. An approval holds only for the turn that asked for it.
    needs_approval = any(call.needs == "approval" for call in waiting.calls)
    return its.store == spec.store and ((is_same_agent and is_same_model) or needs_approval)


async def _end_waiting_turn(
    gateway: Gateway, user: User, history: History, waiting: Segment, place: int
) -> None:
    """Ends a turn whose results have come in a request that cannot resume it, and goes on in its chat."""
    exchange, turn = history.exchanges[place], waiting.turn
    results = {call_id: Decision(result=text) for call_id, text in exchange.results.items()}
    awaited = {call.id: results[call.id] for call in turn.calls if call.id in results}
    if not await end_with_results(
        gateway, user, turn.id, await _with_files(gateway, user, exchange, awaited)
    ):
        return
    if not waiting.spec.store:
        await erase_ephemeral(gateway.backends, turn.id)
    elif exchange is history.exchanges[-1]:
        async with gateway.db.connection() as conn:
            history.start = Start(turn.chat_id, await parent_of(conn, turn.user_message_id))
        history.exchanges = [exchange]
    elif exchange.answer[-1].role == "tool" and (
        ended := await find_ended_turn(gateway.db, user.id, turn.id, waits=waiting.number + 1)
    ):
        history.start = Start(ended.chat_uid, ended.answer_id, ended.answer_uid)
        history.exchanges = history.exchanges[place + 1 :]


async def _with_files(
    gateway: Gateway, user: User, exchange: Exchange, decisions: dict[str, Decision]
) -> dict[str, Decision]:
    """Stores the files of these results, and gives the decisions with them."""
    files = {call_id: sent for call_id, sent in exchange.result_files.items() if call_id in decisions}
    _check_file_count(sum(map(len, files.values())))
    return decisions | {
        call_id: replace(decisions[call_id], attachments=tuple(await attach_all(gateway, user, sent)))
        for call_id, sent in files.items()
    }


async def _prepare(gateway: Gateway, user: User, exchanges: list[Exchange]) -> None:
    """Holds the exchanges that are to be stored to the limits, and stores their files."""
    limits = gateway.settings
    _check_length(sum(1 + len(each.answer) for each in exchanges) - 1, limits)
    _check_file_count(
        sum(len(sent) for each in exchanges for sent in (each.files, *each.result_files.values()))
    )
    for exchange in exchanges:
        for message in (exchange.question, *exchange.answer):
            if result := message.result:
                result.content = cut(result.content, limits.max_tool_result_bytes)
            check_size("A message", message.text, limits)
            if result and (files := exchange.result_files.get(result.call_id)):
                message.parts += await attach_all(gateway, user, files)
        if exchange.files:
            exchange.question.parts += await attach_all(gateway, user, exchange.files)


def _check_file_count(files: int) -> None:
    if files > _FILES_AT_ONCE:
        raise TooLarge("too_large", f"A request may bring at most {_FILES_AT_ONCE} new files. Send fewer.")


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
    history: History
    spec: TurnSpec
    start: Start | None
    exchanges: list[Exchange]
    # Set once no stored answer is found to go on from.
    begins_anew: bool = False

    @property
    def needs_own_chat(self) -> bool:
        return not self.spec.store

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
        if not self.needs_own_chat and not self.start and (len(self.exchanges) > 1 or self.spec.prefill):
            async with self.gateway.db.connection() as conn:
                matcher = Matcher(conn, self.user, self.history, self.spec, self.gateway.settings)
                self.start, self.exchanges = await matcher.newest_known_answer()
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
    """Tells whether the chat has a turn that runs or waits, and is not being stopped."""
    busy = select(turns.c.id).where(turns.c.chat_id == chat.id, IS_UNDER_WAY)
    return await conn.scalar(busy.where(turns.c.abort_requested_at.is_(None)).limit(1)) is not None
