"""Turns the agent's steps into rows and events: commit first, announce after."""

from datetime import UTC, datetime
from typing import assert_never
from uuid import uuid4

import structlog

from agent_worker import metrics
from agent_worker.agent import steps
from agent_worker.agent.loop import Agent
from agent_worker.agent.model_call import ModelCall
from agent_worker.model.protocol import Entry
from agent_worker.turn.journal import Journal
from agent_worker.turn.leases import Claim
from agent_worker.turn.publisher import TurnStream
from shared import ledger
from shared.events import Reset, ToolCallStart
from shared.messages import Message, Outcome, Version
from shared.turns.answer import Draft, tool_result

log = structlog.get_logger()


class Recorder:
    """Its state changes in the same breath as it publishes, so `restate` always agrees with the stream."""

    stream: TurnStream

    def __init__(self, claim: Claim, journal: Journal, stored: list[Message]) -> None:
        self._claim = claim
        self._journal = journal
        self.stored = stored
        # Set once the answer is whole.
        self.finish_reason: str | None = None
        self._speaking: ModelCall | None = None
        self._draft_id = uuid4()
        self._open_call: tuple[ledger.Call, ModelCall] | None = None

    def draft(self) -> Draft:
        """What the model has said that is not stored yet."""
        if (call := self._speaking) is None:
            return Draft(id=self._draft_id)
        return Draft(
            id=self._draft_id,
            content=call.answer,
            reasoning=call.thought or None,
            provider_state=call.reply.provider_state,
        )

    def restate(self) -> Reset:
        draft, claim = self.draft(), self._claim
        if not draft.content and not draft.reasoning:
            return Reset(self.stored)
        partial = Message(
            id=draft.id,
            parent_id=self.stored[-1].id if self.stored else claim.question_uid,
            session_id=claim.session_id,
            turn_id=claim.id,
            role="assistant",
            content=draft.content,
            reasoning=draft.reasoning,
            model_id=claim.model,
            version=Version(claim.version, claim.version),
            created_at=datetime.now(UTC),
        )
        return Reset([*self.stored, partial])

    async def record(self, step: steps.Milestone, agent: Agent) -> None:
        match step:
            case steps.CallStarting(call):
                await self._open(call, agent)
            case steps.CallEnded(call, error):
                if error:
                    metrics.MODEL_ERRORS.labels(self._claim.model, error.code).inc()
                    log.warning("model_call_failed", model=self._claim.model, code=error.code)
                elif call.ends_the_turn:
                    self.finish_reason = "max_rounds" if call.reply.tool_calls else call.reply.finish_reason
                await self.close_call("failed" if error else "done")
            case steps.Retrying():
                metrics.MODEL_RETRIES.labels(self._claim.model).inc()
                if self._speaking and self._speaking.first_token_at:
                    self.stream.restart()
                self._speaking = None
            case steps.ToolsRequested(call):
                await self._request_tools(call, agent)
            case steps.ToolFinished():
                await self._finish_tool(step, agent)
            case steps.Summarised():
                await self._journal.save_summary(step, agent.model)
            case _:
                assert_never(step)

    async def close_call(self, outcome: Outcome) -> None:
        if self._open_call:
            await self._journal.close_call(*self._open_call, outcome)
            self._open_call = None

    async def _open(self, call: ModelCall, agent: Agent) -> None:
        row = ledger.Call(
            user_id=self._claim.user_id,
            chat_uid=self._claim.chat_uid,
            turn_id=self._claim.id,
            round=call.round,
            purpose=call.purpose,
            model=self._claim.model,
            prices=agent.model.settings.prices,
            estimated_prompt_tokens=call.estimate_prompt(),
        )
        await self._journal.open_call(row)
        self._open_call = row, call
        if call.purpose == "answer":
            self._speaking = call

    async def _request_tools(self, call: ModelCall, agent: Agent) -> None:
        draft = self.draft()
        shown = agent.memory.shown()
        self.stored.append(await self._journal.save_tool_request(draft, call, shown, place=len(self.stored)))
        self._speaking, self._draft_id = None, uuid4()
        agent.memory.history.current.append(
            Entry(
                "assistant",
                draft.content,
                reasoning=draft.reasoning if agent.model.takes_reasoning else None,
                tool_calls=call.reply.tool_calls,
                provider_state=draft.provider_state,
            )
        )
        for each in call.reply.tool_calls:
            self.stream.add(ToolCallStart(each.id, each.function, each.arguments, call.round))

    async def _finish_tool(self, step: steps.ToolFinished, agent: Agent) -> None:
        self.stored.append(await self._journal.save_tool_result(step, place=len(self.stored)))
        result = tool_result(step.call, self.stored[-1])
        agent.memory.history.current.append(
            Entry(
                "tool",
                result.content,
                tool_call_id=result.id,
                is_error=result.is_error,
                sources=result.sources,
            )
        )
        self.stream.add(result)
        # A name that the model made up would be a label without bound.
        name = result.name if result.name in agent.tools else "unknown"
        metrics.TOOL_CALLS.labels(name, "error" if result.is_error else "ok").inc()
