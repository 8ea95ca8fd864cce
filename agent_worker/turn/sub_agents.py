"""Runs a turn's calls of `ask_AGENT`, each as a turn of its own in a child chat. Nothing here waits for a
child: each attempt at the parent takes its children as far as it can and lets the turn go, and
`wake_parent_v1` queues it again.

Each agent in `delegates` is offered as the tool `ask_NAME(task)`. A call starts a child turn with that
agent's prompt, model, tools and hooks, and its result is the child's answer and sources. The child sees only
the task. It gets neither the client's tools nor the question's attachments, and cannot delegate. It has the
parent's groups, time zone, `metadata` and `credentials`.

Up to `ANABRANCH_MAX_SUB_AGENTS` children run at once, and the round's further calls start when those have
ended. Meanwhile the parent stays `running`, but holds no worker, and its time limit stands still. Its stream
sends `reset` when it continues. A child that fails, is aborted or is blocked gives an error result.

The call's events have the child's `turn_id`, and the message with the calls has these ids in
`metadata.child_turns`. Such an id is 404 until its child has started, and for good if the call is denied or
refused.

A child's call that needs approval appears in the parent's `turn_waiting` with the id `CHILD_TURN_ID:CALL_ID`,
and is decided through the parent, in any protocol that can ask. The other children continue, and their
approvals follow in a later wait. In the AI SDK, the `ask_NAME` part has the output "The agent is still
working." until the answer comes. To ask before a task is given at all, put `ask_NAME` in `ask_before`.

- Ending the parent in any way aborts its children. Aborting a child ends only that child.
- Undoing the parent restores the notes that its children changed. Undoing a child gets 409 `sub_agent_turn`.
- The `usage` of the parent and of its chat includes the children's. Reports count each model call for the
  agent that made it. All calls spend the user's budgets, but parent and children count as one turn.
- A child's chat can be read, but not continued or changed. It is in no list or search, and causes no webhook.
  It is deleted, restored, erased, moved, exported and imported with the message that gave the task.
- An organisation's agent may delegate only to its base's delegates, and to agents that are based on those.
- A replay uses the recorded answer for the same task, and starts no child.
"""

import hashlib
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from uuid import UUID

import msgspec
from sqlalchemy import insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from agent_worker import metrics
from agent_worker.agent.tool_round import ChildProgress
from agent_worker.turn.claim import Claim
from agent_worker.turn.context import WorkerContext
from agent_worker.turn.recorder import TurnRecorder
from shared.accepting import Idempotency, Placement, TurnRequest, accept_turn
from shared.bus.wake import wake_one
from shared.chats import Failure, Message, ToolCall, ToolResult, TurnResult
from shared.chats.views import WaitingCall
from shared.db.rows import from_row
from shared.db.tables import call_states, turns
from shared.errors import ApiError, Invalid, Unavailable
from shared.settings.named_agents import AgentProfile
from shared.turns import state
from shared.turns.calls import unprefixed_name
from shared.turns.delegation import DELEGATE_PREFIX, child_call_id
from shared.turns.state import LockedTurn
from shared.turns.vault import Credentials
from shared.users import User


@dataclass(slots=True)
class _Child:
    id: UUID
    status: state.Status
    waiting_for: list[WaitingCall] | None
    result: TurnResult | None
    error: Failure | None
    created_at: datetime
    ended_at: datetime | None


class SubAgents:
    def __init__(
        self, context: WorkerContext, claim: Claim, recorder: TurnRecorder, targets: list[AgentProfile]
    ) -> None:
        """`targets` are the agents to which the turn's current agent may delegate."""
        self._context, self._claim, self._recorder = context, claim, recorder
        self._agents = {DELEGATE_PREFIX + each.name: each.name for each in targets}

    async def advance(self, calls: list[ToolCall]) -> ChildProgress:
        """Passes on the user's decisions, collects the answers, and starts as many children as may run."""
        progress, ids = ChildProgress(), self._recorder.child_turns
        # The calls' events name their children, so they go out only once those can be read.
        async with self._recorder.announcing_afterwards():
            children = await self._recorder.rows.fenced(partial(self._read, [ids[call.id] for call in calls]))
            live = [child for child in children.values() if not child.ended_at]
            room = self._context.backends.settings.max_sub_agents - len(live)
            for child in live:
                progress.waiting += self._undecided(child)
                if child.status == "queued":
                    await wake_one(self._context.backends.redis, "turns", str(child.id))
            for call in calls:
                if started := children.get(ids[call.id]):
                    if started.ended_at:
                        progress.results[call.id] = _result_of(started)
                elif room > 0 and (refusal := await self._start(call)):
                    progress.results[call.id] = refusal
                else:
                    room -= 1
        return progress

    async def _read(self, ids: list[UUID], conn: AsyncConnection, _: LockedTurn) -> dict[UUID, _Child]:
        """Returns the children that exist, after resuming those whose calls the user has all decided."""
        rows = await conn.execute(select(*turns.c[*_Child.__slots__]).where(turns.c.id.in_(ids)))
        children = [from_row(row, _Child) for row in rows]
        for child in children:
            if child.waiting_for and not self._undecided(child):
                await self._resume(conn, child.id)
                child.status, child.waiting_for = "queued", None
        return {child.id: child for child in children}

    def _undecided(self, child: _Child) -> list[WaitingCall]:
        shown = (replace(call, id=child_call_id(child.id, call.id)) for call in child.waiting_for or ())
        return [call for call in shown if call.id not in self._recorder.call_states]

    async def _resume(self, conn: AsyncConnection, child_id: UUID) -> None:
        """Gives a child the decisions on its calls, and what else the request that made them has renewed."""
        child, spec = await state.lock_live_turn(conn, child_id), self._claim.spec
        assert child
        for call in child.waiting_for or ():
            decision = self._recorder.call_states[child_call_id(child_id, call.id)].decision
            await conn.execute(
                insert(call_states).values(turn_id=child_id, call_id=call.id, decision=decision)
            )
        renewed = update(turns).values(
            spec=msgspec.structs.replace(
                child.spec,
                groups=spec.groups,
                from_member=spec.from_member,
                askable_servers=spec.askable_servers,
            ),
            credentials=self._context.vault.encrypt(child_id, self._credentials()),
        )
        await conn.execute(renewed.where(turns.c.id == child_id))
        await state.go_on_waiting(conn, child, [])

    async def _start(self, call: ToolCall) -> ToolResult | None:
        """Accepts the call's child turn. Returns the call's result if that is refused."""
        try:
            await self._recorder.rows.retrying(partial(self._accept, call))
        except Unavailable:
            raise
        except ApiError as refusal:
            metrics.SUB_AGENTS.labels("refused").inc()
            return ToolResult(f"The agent was not asked. {refusal.message}", is_error=True, was_run=False)
        return None

    async def _accept(self, call: ToolCall) -> None:
        claim, spec, child_id = self._claim, self._claim.spec, self._recorder.child_turns[call.id]
        if (agent := self._agents.get(unprefixed_name(call.function))) is None:
            raise Invalid("unknown_agent", "It is no longer on offer.")
        if not isinstance(task := call.arguments.get("task"), str) or not task.strip():
            raise Invalid("invalid_request", "Give `task` as text that says what it is to do.")
        request = TurnRequest(
            agent=agent,
            parent_id=claim.id,
            parent_attempt=claim.attempt,
            private=True,
            is_unattended=True,
            only_groups=spec.groups,
            timezone=spec.timezone,
            can_ask=spec.can_ask,
            askable_servers=spec.askable_servers,
            custom_data=spec.custom_data,
            store=spec.store,
            credentials=self._credentials(),
        )
        user = User(claim.user_id, admin=not spec.from_member, token_groups=frozenset(spec.groups))
        key = hashlib.sha256(child_id.bytes).digest()
        placement = Placement(question=Message.of("user", task))
        await accept_turn(
            self._context.acceptor, user, request, placement, Idempotency(key, key), turn_id=child_id
        )

    def _credentials(self) -> Credentials:
        return self._context.vault.decrypt(self._claim.id, self._claim.credentials or {})


def _result_of(child: _Child) -> ToolResult:
    assert child.result
    assert child.ended_at
    metrics.SUB_AGENTS.labels(child.status).inc()
    duration_ms = round((child.ended_at - child.created_at).total_seconds() * 1000)
    if child.status == "done":
        return ToolResult(child.result.answer, sources=child.result.sources, duration_ms=duration_ms)
    why = f"The agent failed. {child.error.message}" if child.error else "The agent was stopped."
    return ToolResult(f"{why} It may have done a part of its task.", is_error=True, duration_ms=duration_ms)
