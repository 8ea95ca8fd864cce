"""Answers a history by resuming the turn that waits for its tool results, or by starting a new turn."""

from dataclasses import replace
from uuid import UUID

from prometheus_client import Counter
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.attachments.sent_files import attach_all
from gateway.auth.authenticator import User
from gateway.chats.ephemeral import erase_ephemeral
from gateway.chats.known_histories import find_ended_turn, fresh_copy, parent_of
from gateway.state import Gateway
from gateway.streaming.segments import Segment, read_segment
from gateway.turns.accept import accept
from gateway.turns.histories import Exchange, History, HistoryStart
from gateway.turns.placement.by_history import HistorySend, check_file_count
from gateway.turns.placement.history_matching import Matcher
from gateway.turns.resume import end_with_results
from gateway.turns.segments import first_segment, not_waiting, resume_segment
from shared.accepting import TurnRequest
from shared.chats import ToolResult
from shared.chats.columns import from_columns
from shared.chats.tree import read_session
from shared.db.engine import Database
from shared.db.tables import chat_messages
from shared.errors import Conflict, Invalid, NotFound
from shared.sizes import check_size
from shared.turns.calls import Decision, Wait

_HISTORIES = Counter(
    "anabranch_histories",
    "Histories from OpenAI's clients that led to a stored `answer`, a `wait` or a `new_chat`.",
    ["led_to"],
)


async def answer_history(gateway: Gateway, user: User, request: TurnRequest, history: History) -> Segment:
    """Starts or resumes the turn that answers a history, and returns the segment to send to the client."""
    request.prefill = history.take_prefill()
    if request.prefill and request.output_schema is not None:
        message = "An answer that must fit a schema cannot be continued. End with a user's message."
        raise Invalid("invalid_request", message)
    check_size("A message", request.prefill, gateway.settings)
    history.set_client_ids(user.id, gateway.pepper)
    waiting, place = await _waiting_segment(gateway, user, history, request)
    if (
        waiting
        and history.decisions
        and place == len(history.exchanges) - 1
        and _may_resume(waiting, request)
    ):
        _HISTORIES.labels("wait").inc()
        decisions = await _with_files(gateway, user, history.exchanges[place], history.decisions)
        return await resume_segment(gateway, user, waiting, decisions, request)
    if any(decision.approve is not None for decision in history.decisions.values()):
        raise not_waiting()
    history.check()
    # An ephemeral request must not end a turn that is stored.
    if waiting and (request.store or not waiting.spec.store):
        await _end_waiting_turn(gateway, user, history, waiting, place)
    request.if_busy = "interrupt"
    accepted = await accept(gateway, user, request, HistorySend(gateway, user, request, history).resolve)
    _HISTORIES.labels("answer" if history.start else "new_chat").inc()
    return await first_segment(gateway, user, accepted)


async def history_after(db: Database, user: User, turn_id: UUID, number: int) -> History:
    """Returns the history that ends with a previous response, which is segment `number` of this turn."""
    if ended := await find_ended_turn(db, user.id, turn_id, waits=number):
        return History(start=HistoryStart(ended.chat_uid, ended.answer_id, ended.answer_uid), echo=ended.echo)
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
    start, echo = (
        HistoryStart(turn.chat_id, asked["parent_id"]),
        next(reversed(previous.spec.protocol.echoes), None),
    )
    return History([exchange], start=start, echo=echo, previous=previous)


async def _waiting_segment(
    gateway: Gateway, user: User, history: History, request: TurnRequest
) -> tuple[Segment | None, int]:
    """Finds the turn that waits for the history's newest results or approvals, and that exchange's index."""
    if history.previous:
        return history.previous if history.previous.is_waiting else None, 0
    for place, exchange in reversed(list(enumerate(history.exchanges))):
        if history.decisions or (exchange.answer and exchange.answer[-1].role == "tool"):
            matcher = Matcher(gateway, user, history, request)
            return await matcher.waiting_segment(exchange, set(history.decisions or exchange.results)), place
        if exchange.answer:
            break
    return None, 0


def _may_resume(waiting: Segment, request: TurnRequest) -> bool:
    """Tells whether a request that settles a waiting turn's calls can resume it, or needs a new turn."""
    its = waiting.spec
    is_same_agent = request.agent_name in ("", its.agent, its.named_agent)
    is_same_model = request.model in ("", its.model, its.named_model)
    # Another agent or model needs a turn of its own. An approval holds only for the turn that asked for it.
    needs_approval = any(call.needs == "approval" for call in waiting.calls)
    return its.store == request.store and ((is_same_agent and is_same_model) or needs_approval)


async def _end_waiting_turn(
    gateway: Gateway, user: User, history: History, waiting: Segment, place: int
) -> None:
    """Stores the results in a waiting turn that cannot be resumed, ends it, and has the history follow it."""
    exchange, turn = history.exchanges[place], waiting.turn
    results = {call_id: Decision(result=ToolResult(text)) for call_id, text in exchange.results.items()}
    awaited = {call.id: results[call.id] for call in turn.calls if call.id in results}
    if not await end_with_results(
        gateway, user, turn.id, await _with_files(gateway, user, exchange, awaited)
    ):
        return
    if not waiting.spec.store:
        await erase_ephemeral(gateway.backends, turn.id)
    elif exchange is history.exchanges[-1]:
        async with gateway.db.connection() as conn:
            history.start = HistoryStart(turn.chat_id, await parent_of(conn, turn.user_message_id))
        history.exchanges = [exchange]
    elif exchange.answer[-1].role == "tool" and (
        ended := await find_ended_turn(gateway.db, user.id, turn.id, waits=waiting.number + 1)
    ):
        history.start = HistoryStart(ended.chat_uid, ended.answer_id, ended.answer_uid)
        history.exchanges = history.exchanges[place + 1 :]


async def _with_files(
    gateway: Gateway, user: User, exchange: Exchange, decisions: dict[str, Decision]
) -> dict[str, Decision]:
    """Stores the files that came with these tool results, and returns the decisions with them attached."""
    files = {call_id: sent for call_id, sent in exchange.result_files.items() if call_id in decisions}
    check_file_count(sum(map(len, files.values())))
    return decisions | {
        call_id: replace(decisions[call_id], attachments=tuple(await attach_all(gateway, user, sent)))
        for call_id, sent in files.items()
    }
