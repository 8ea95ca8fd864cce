"""The agent loop. Each step is derived from the transcript, so a new and a resumed turn run alike."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from agent_worker.agent.context_window import ContextWindow, Summary
from agent_worker.agent.continuation import PartialReply
from agent_worker.agent.fallbacks import FallbackChain
from agent_worker.agent.model_call import ModelCall
from agent_worker.agent.prompts import ANSWER_NOW, Prompt, repair_request
from agent_worker.agent.tool_round import ToolRunner
from agent_worker.providers.failures import StaleConnection
from agent_worker.providers.model import CONTEXT_TOO_LONG, Model, ModelError, new_call_id
from shared.chats import Message, ToolCall
from shared.chats.messages import open_calls
from shared.chats.views import WaitingCall
from shared.events import Delta, HistoryTruncated, MemoryCompacted
from shared.model_requests.request import Request
from shared.notes.search import MAX_QUERY_LENGTH
from shared.settings.limits import Limits
from shared.turns.handoffs import agents_so_far
from shared.turns.spec import TurnSpec

_STALE_CONNECTIONS = 2


class Recorder(Protocol):
    """Stores and publishes the agent loop's steps. Pending steps are committed before each model call."""

    # Text that clients have received and cannot discard, which the next model call must continue.
    partial_reply: PartialReply | None

    def publish(self, event: Delta | MemoryCompacted | HistoryTruncated) -> None: ...

    async def start_call(self, call: ModelCall) -> None: ...

    async def end_call(self, call: ModelCall, error: ModelError | None) -> None: ...

    def discard_call(self) -> None:
        """Tells clients to discard the unfinished reply, which is about to be generated again."""

    def retry_call(self) -> None:
        """Prepares to retry a failed model call. Its partial text is either continued or discarded."""

    async def save_summary(self, summary: Summary) -> None: ...

    def add_request(self, message: Message, round_: int) -> None:
        """Buffers the model's message that requests tool calls, to be stored with the next commit."""

    async def commit(self) -> None:
        """Stores the buffered steps, if there are any."""

    def keep_output(self, call: ModelCall, output: Any) -> None:
        """Accepts the call's answer as final, now that it has passed the turn's output schema."""


class FellBack(Exception):
    """The turn has moved to a fallback model, so the agent must be rebuilt for that context window."""


@dataclass(kw_only=True)
class Agent:
    """Runs one agent within a turn: calls the model and its tools until it answers or hands off."""

    name: str
    # The fallback chain's model when this agent was built. `window` is sized for it.
    model: Model
    chain: FallbackChain
    spec: TurnSpec
    prompt: Prompt
    # The name of the tool that searches the notes, if it is to be called before the first model call.
    first_search_tool: str | None
    window: ContextWindow
    runner: ToolRunner
    recorder: Recorder
    limits: Limits
    # Returns the JSON value in an answer that fits a schema. Raises `ValueError`, which says what is wrong.
    checked_output: Callable[[dict[str, Any], str], Awaitable[Any]]

    async def run(self) -> list[WaitingCall]:
        """Returns once the model has answered or the agent must be rebuilt, or with the calls to wait for.

        Raises `ModelError`, `FellBack` or `AwaitingChildren`.
        """
        current = self.window.transcript.current
        while True:
            if calls := open_calls(current):
                if waiting := await self.runner.settle(calls):
                    return waiting
                if any(message.attachments for message in current[-len(calls) :]):
                    # A tool has returned an image, which is loaded with the history when the agent is built.
                    await self.recorder.commit()
                    return []
            elif agents_so_far(self.spec.agent, current)[-1] != self.name:
                await self.recorder.commit()
                return []
            elif search := self._first_search():
                search = await self.runner.screened(search)
                self.recorder.add_request(search, len(self.window.transcript.rounds()) + 1)
                self.window.add(search)
            elif (call := await self._ask()).ends_the_turn:
                if self.spec.output_schema is not None:
                    await self._check_output(call, self.spec.output_schema)
                return []
            else:
                request = await self.runner.screened(call.message())
                request.agent = self.name
                request.results_shown = self.window.results_shown(call.request.messages)
                self.recorder.add_request(request, call.round)
                self.window.add(request)

    def _first_search(self) -> Message | None:
        """Returns a `search_notes` call for the question if the agent must search first and has not yet."""
        transcript = self.window.transcript
        if not self.first_search_tool or self.recorder.partial_reply or not transcript.asked.strip():
            return None
        if any(each.agent == self.name for each in transcript.rounds()):
            return None
        call = ToolCall(new_call_id(), self.first_search_tool, {"query": transcript.asked[:MAX_QUERY_LENGTH]})
        return Message("assistant", [call], agent=self.name, model=self.model.name)

    async def _check_output(self, call: ModelCall, schema: dict[str, Any]) -> None:
        """Validates the answer against the output schema, and asks the model once to fix a mismatch."""
        for may_repair in (True, False):
            try:
                output = await self.checked_output(schema, call.answer)
            except ValueError as problems:
                if not may_repair:
                    raise ModelError(
                        "invalid_output", f"The answer does not fit the schema. {problems}", retryable=True
                    ) from None
                self.recorder.discard_call()
                call = await self._ask(repair_request(call.answer, str(problems)))
            else:
                self.recorder.keep_output(call, output)
                return

    async def _ask(self, repair: Sequence[Message] = ()) -> ModelCall:
        """Builds the next round's model call, and retries it after a transient failure."""
        round_ = len(self.window.transcript.rounds()) + 1
        tightened = False
        while True:
            if (seconds := self.chain.seconds_until_due()) > 0:
                await self.recorder.commit()
                await asyncio.sleep(seconds)
            try:
                if compacted := await self.window.compact(round_, self._call_model):
                    # A summary that a provider forced waits for a call to work: the refusal may have had
                    # another cause, and once it is stored this model is not given its messages again.
                    if not tightened:
                        await self._save_summary()
                    self.recorder.publish(compacted)
                request = self._request(round_, repair)
                lead, begun = self._paragraph_break(), self.recorder.partial_reply
                call = ModelCall(self.model, "answer", round_, request, lead=lead, continues=begun)
                call.screen = self.runner.screen if self.runner.screen.has("output") else None
                await self._call_model(call)
            except ModelError as error:
                if error.code == CONTEXT_TOO_LONG and not tightened:
                    self.window.tighten()
                    tightened = True
                else:
                    self.chain.note_failure(error, round_)
            else:
                self.chain.note_answer()
                await self._save_summary()
                return call
            self.recorder.retry_call()
            if self.chain.model is not self.model:
                raise FellBack

    async def _call_model(self, call: ModelCall) -> None:
        """Runs a model call, and resends it after a stale connection. Each try gets its own ledger row."""
        for repeats_left in reversed(range(_STALE_CONNECTIONS + 1)):
            await self.recorder.start_call(call)
            try:
                await call.run(self.recorder.publish)
            except ModelError as error:
                await self.recorder.end_call(call, error)
                if not (isinstance(error, StaleConnection) and repeats_left):
                    raise
            else:
                await self.recorder.end_call(call, None)
                return

    async def _save_summary(self) -> None:
        if summary := self.window.unsaved_summary:
            self.window.unsaved_summary = None
            await self.recorder.save_summary(summary)

    def _request(self, round_: int, repair: Sequence[Message]) -> Request:
        last = round_ - self.spec.uncounted_rounds >= self.limits.max_rounds
        history = self.window.messages()
        if left_out := self.window.take_newly_left_out():
            self.recorder.publish(HistoryTruncated(left_out))
        begun = self.recorder.partial_reply
        return Request(
            [*self.prompt.messages(ANSWER_NOW if last else ""), *history, *repair],
            self.runner.offered(),
            may_call_tools=not (last or repair),
            must_call_tool=self.spec.must_call_tool and not (last or repair),
            required_tool=self.spec.required_tool,
            prefill=begun.text.lstrip("\n") if begun else "",
            params=self.spec.params or {},
            # A provider that enforces a schema would begin a new value. The whole answer is still checked.
            output_schema=None if begun else self.spec.output_schema,
        )

    def _paragraph_break(self) -> str | None:
        """Returns the newlines needed to end the answer's last paragraph, or None if there is no text yet."""
        said = "".join(message.text for message in self.window.transcript.rounds())
        return "\n" * (2 - (len(said) - len(said.rstrip("\n")))) if said else None
