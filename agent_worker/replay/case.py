"""Replays one past turn through the agent loop, and compares the new answer with the old one."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from uuid import UUID

import msgspec
from sqlalchemy import exists, select
from sqlalchemy.ext.asyncio import AsyncConnection

from agent_worker.agent.loop import Agent
from agent_worker.replay.recorder import NO_RECORD, ReplayRecorder
from agent_worker.replay.turn_servers import never_run, recorded_offers
from agent_worker.tools.memories import search_chats
from agent_worker.tools.tool import Effect, Tool, ToolResult
from agent_worker.turn.attachments import with_images_loaded
from agent_worker.turn.attempt import Attempt
from agent_worker.turn.claim import Claim
from agent_worker.turn.context import WorkerContext
from agent_worker.turn.images import UserImages
from agent_worker.turn.recorder import TurnRecorder
from shared.chats import Failure, Message, ToolCall
from shared.chats.messages import answered_calls
from shared.chats.tree import read_session
from shared.db.memory_tables import memories
from shared.db.rows import Row
from shared.db.support_tables import request_recipes
from shared.db.tables import chat_messages, chats, turns
from shared.jobs import ReplayOptions
from shared.ledger import ClosedCall, read_turn_calls, total_usage
from shared.memories import Fact
from shared.model_requests.recipe import Recipe, memory_ids_in
from shared.plugins.api import Context
from shared.replay_lines import ReplayAnswer, ReplayCall, ReplayLine, ReplayStatus, ResultOrigin
from shared.settings.named_agents import AgentProfile
from shared.turns.calls import unprefixed_name
from shared.turns.spec import TurnSpec
from shared.turns.support_access import is_open_to
from shared.turns.sweep import TIMED_OUT

_NEEDS_APPROVAL = Failure(NO_RECORD, "The old turn has no result for a call that needs approval.", False)

_message = chat_messages.c
_in_chat = _message.chat_id == turns.c.chat_id
_the_question = _message.id == turns.c.question_id
_TURN = select(
    *turns.c["id", "chat_id", "session_id", "spec", "status", "created_at"],
    select(chats.c.uid).where(chats.c.id == turns.c.chat_id).label("chat_uid"),
    select(_message.content).where(_in_chat, _message.parent_id.is_(None)).label("system"),
    select(chats.c.private).where(chats.c.id == turns.c.chat_id).label("is_private"),
    select(_message.uid).where(_the_question).label("question_uid"),
    select(_message.content).where(_the_question).label("question"),
    exists().where(_in_chat, _message.attachments.is_not(None)).label("has_attachments"),
)


async def replay_turn(
    context: WorkerContext, turn_id: UUID, payer: str, options: ReplayOptions
) -> ReplayLine | None:
    """Replays a turn that has ended. Returns None if it is gone, or no longer open to the admin who pays."""
    async with context.backends.db.connection() as conn:
        if_still_open = _TURN.where(turns.c.id == turn_id, is_open_to(payer, options.org))
        if (turn := (await conn.execute(if_still_open)).first()) is None:
            return None
        spec = msgspec.convert(turn.spec | options.spec, TurnSpec)
        old = [message for message, _ in await read_session(conn, turn.session_id)]
        old_calls = await read_turn_calls(conn, turn_id)
        offers = await recorded_offers(conn, turn_id, context.backends.settings)
        remembered = await _memories_sent(conn, turn_id)
        # The rounds that came with the request are a part of the history.
        rounds = select(_message.id).where(
            _message.session_id == turn.session_id, _message.role == "assistant"
        )
        first_own = await conn.scalar(rounds.order_by(_message.id).offset(spec.given_rounds).limit(1))
    if first_own is None:
        return None
    claim = _claim_of(turn, spec, options.reader, first_own, remembered)
    context = replace(context, toolbox=context.toolbox.with_offers(offers))
    attempt = _ReplayAttempt(context, claim, payer, answered_calls(old))
    failure, recorder = await attempt.replay(), attempt.recorder
    status: ReplayStatus = "done" if failure is None else "stopped" if failure.code == NO_RECORD else "failed"
    return ReplayLine(
        turn_id=turn_id,
        question=turn.question,
        old=_side(turn.status, msgspec.convert(turn.spec, TurnSpec), old, old_calls, lambda _: "recorded"),
        new=_side(
            status,
            recorder.spec,
            [*recorder.messages, recorder.last_message()],
            recorder.model_calls,
            recorder.origin_of,
        ),
        error=failure,
    )


class _ReplayAttempt(Attempt):
    """Sets up and runs agents as a live turn does, but with no way to run a tool that has an effect."""

    def __init__(
        self, context: WorkerContext, claim: Claim, payer: str, records: list[tuple[ToolCall, ToolResult]]
    ) -> None:
        super().__init__(context, claim.id, claim, is_poison=False)
        self.recorder = ReplayRecorder(context, claim, self.stopper, payer, records)

    async def replay(self) -> Failure | None:
        assert self.claim
        try:
            async with asyncio.timeout(self._settings.turn_seconds):
                failure = await self._run_agent(self.claim, self.recorder)
        except TimeoutError:
            failure = TIMED_OUT
        await self.recorder.commit_the_rest()
        return _NEEDS_APPROVAL if self._waiting_for else failure

    async def _connect_servers(self, claim: Claim, user: Context, profile: AgentProfile) -> None:
        """Signs no token in the user's name. `recorded_offers` has the tools of such servers."""

    async def _make_agent(self, claim: Claim, recorder: TurnRecorder, earlier: Agent | None) -> Agent:
        agent = await super()._make_agent(claim, recorder, earlier)
        # After a handoff, a fallback or an image the history is read again, without the replay's messages.
        db, seconds = self._context.backends.db, self._settings.turn_seconds
        images = UserImages(self._context.image_queues, db, claim.user_id, seconds)
        for message in await recorder.rows.unfenced(
            lambda conn: with_images_loaded(conn, recorder.messages, agent.model.settings, images)
        ):
            agent.window.add(message)
        self.recorder.tools = agent.runner.tools = {
            name: tool if _may_run(tool) else replace(tool, run=never_run)
            for name, tool in agent.runner.tools.items()
        }
        return agent


def _may_run(tool: Tool) -> bool:
    # A search of chats would be of the admin's own, and would have those indexed.
    return tool.effect is Effect.NONE and unprefixed_name(tool.name) != search_chats.name


async def _memories_sent(conn: AsyncConnection, turn_id: UUID) -> list[Fact]:
    """Returns the memories that the old turn was sent, newest first, less any that were erased since."""
    recipes = await conn.scalars(select(request_recipes.c.recipe).filter_by(turn_id=turn_id))
    ids = {each for recipe in recipes for each in memory_ids_in(msgspec.json.decode(recipe, type=Recipe))}
    sent = select(*memories.c["id", "text"]).where(memories.c.id.in_(ids))
    rows = await conn.execute(sent.order_by(memories.c.created_at.desc(), memories.c.id.desc()))
    return [Fact(*row) for row in rows]


def _claim_of(turn: Row, spec: TurnSpec, reader: str, first_own: int, remembered: list[Fact]) -> Claim:
    return Claim(
        id=turn.id,
        # No worker ever holds this attempt.
        attempt=0,
        user_id=reader,
        chat_id=turn.chat_id,
        chat_uid=turn.chat_uid,
        session_id=turn.session_id,
        spec=spec,
        credentials=None,
        created_at=turn.created_at,
        abort_requested=False,
        seconds_run=0,
        queued_seconds=0,
        system=turn.system,
        question_uid=turn.question_uid,
        chat_has_attachments=turn.has_attachments,
        undone_notes=[],
        is_private=turn.is_private,
        memories=remembered,
        version=1,
        path=None,
        ledger_row=None,
        ledger_row_tokens=0,
        history_before=first_own,
    )


def _side(
    status: ReplayStatus,
    spec: TurnSpec,
    messages: Sequence[Message],
    model_calls: Sequence[ClosedCall],
    origin_of: Callable[[ToolCall], ResultOrigin],
) -> ReplayAnswer:
    said, usage = [each for each in messages if each.role == "assistant"], total_usage(model_calls)
    return ReplayAnswer(
        status=status,
        agent=said[-1].agent,
        agent_version=spec.version_columns(said[-1].agent)["agent_version"],
        model=said[-1].model,
        answer="".join(each.text for each in said),
        tool_calls=[
            ReplayCall(call.function, call.arguments, origin_of(call)) for each in said for call in each.calls
        ],
        usage=usage,
        cost=usage.cost,
        time_ms=sum(call.response_time_ms or 0 for call in model_calls),
    )
