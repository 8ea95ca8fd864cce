"""Keeps a history within its budget: old exchanges are summarised, and this turn's tool results trimmed."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

import structlog

from agent_worker.agent.history import Exchange, History, count_tokens, shorten
from agent_worker.agent.model_call import ModelCall
from agent_worker.agent.prompts import recap, summary_request, transcript
from agent_worker.agent.steps import Step, Summarised
from agent_worker.model.protocol import Entry, Model, ModelError
from shared.events import MemoryCompacted
from shared.messages import MemoryUse
from shared.settings.agent import ModelSettings
from shared.text import estimate_tokens

log = structlog.get_logger()

# Shares of the budget. Together they leave half of it free, so a summary lasts for many turns.
_SUMMARY_SHARE = 0.2
_RECENT_SHARE = 0.3
_LONGEST_SUMMARY_TOKENS = 2000
# A long history that was never summarised, such as an imported one, costs at most this many calls.
MAX_SUMMARY_CALLS = 8
_LEAST_RESULT_TOKENS = 16


def budget_for(model: ModelSettings, memory_tokens: int | None, system: str = "") -> int:
    output = min(model.max_output_tokens or model.context_window // 8, model.context_window // 2)
    # The last quarter is for the tools' schemas and the error of our estimate.
    room = (model.context_window - output) * 3 // 4
    room = max(room - estimate_tokens(system), room // 4)
    return min(memory_tokens or room, room)


class Memory:
    def __init__(self, history: History, model: Model, budget: int) -> None:
        self.history = history
        self._usual_budget = self._budget = budget
        self._model = model
        self._summary_failed = False
        self._unproven: Summarised | None = None

    def messages(self) -> list[Entry]:
        return [Entry("system", self.history.system), *self._fitted()]

    def use(self, answer: str) -> MemoryUse:
        """How full memory is once this answer is in it."""
        return MemoryUse(
            min(self._tokens() + estimate_tokens(answer), self._usual_budget), self._usual_budget
        )

    def tighten(self) -> None:
        """The provider has found the request too long, so our estimate or its stated window is off."""
        self._budget = min(self._budget, self._tokens()) // 2

    async def compact(self, round_: int) -> AsyncGenerator[Step, None]:
        """Summarise if that is due. If the summary fails, `messages` leaves old exchanges out instead."""
        older = self._due_for_summary()
        if not older:
            return
        summary, limit = self.history.summary, self._summary_tokens()
        try:
            for piece in self._pieces(older):
                call = ModelCall("summary", round_, summary_request(summary, piece, limit))
                async with aclosing(call.run(self._model)) as steps:
                    async for step in steps:
                        yield step
                if not (summary := shorten(call.answer.strip(), limit)):
                    raise ModelError("empty_summary", "The model wrote no summary.", retryable=False)
        except ModelError as error:
            log.warning("summary_failed", code=error.code)
            self._summary_failed = True
            return
        assert summary
        before = self._tokens()
        self.history.summary = summary
        del self.history.past[: len(older)]
        self._unproven = Summarised(summary, older[-1].last_message)
        if self._budget == self._usual_budget:
            for proven in self.prove():
                yield proven
        yield MemoryCompacted(sum(len(each.entries) for each in older), before, self._tokens())

    def prove(self) -> list[Summarised]:
        """The summary to store, now that a call has worked.

        One that a provider forced waits for that, since the refusal may have had another cause, and a stored
        summary takes the place of its messages for good.
        """
        proven, self._unproven = self._unproven, None
        return [proven] if proven else []

    def _tokens(self) -> int:
        return self._past_tokens() + count_tokens(self.history.current)

    def _summary_tokens(self) -> int:
        return min(int(self._usual_budget * _SUMMARY_SHARE), _LONGEST_SUMMARY_TOKENS)

    def _past_tokens(self) -> int:
        return count_tokens(recap(self.history.summary)) + sum(each.tokens for each in self.history.past)

    def _due_for_summary(self) -> list[Exchange]:
        past, current = self.history.past, self.history.current
        half = self._budget // 2
        # A long question or a large result is this turn's trouble, and no reason to summarise a short past.
        if self._summary_failed or not past or self._tokens() <= self._budget or self._past_tokens() <= half:
            return []
        room = self._budget * (1 - _SUMMARY_SHARE) - min(count_tokens([*recap(" "), *current]), half)
        # The newest exchange stays whole if it fits at all.
        allowed = min(room, max(self._budget * _RECENT_SHARE, past[-1].tokens))
        return past[: len(past) - len(_newest_within(past, allowed))]

    def _pieces(self, older: list[Exchange]) -> list[str]:
        """The exchanges as text, in pieces that each fit one request beside the summary so far."""
        needed = 2 * sum(min(each.tokens, self._budget) for each in older) // MAX_SUMMARY_CALLS
        size = min(
            max(self._budget, needed, 2 * self._summary_tokens()), budget_for(self._model.settings, None)
        )
        size = max(
            size // 2, size - self._summary_tokens() - count_tokens(summary_request(" ", "", 0).messages)
        )
        pieces: list[list[str]] = []
        room = 0
        for exchange in older:
            lines = transcript(exchange.entries)
            for line in _share_out(lines, size - len(lines)):
                if (tokens := estimate_tokens(line) + 1) > room:
                    pieces.append([])
                    room = size
                pieces[-1].append(line)
                room -= tokens
        return ["\n".join(piece) for piece in pieces[-MAX_SUMMARY_CALLS:]]

    def _fitted(self) -> list[Entry]:
        summary, current = self.history.summary, self.history.current
        results = [entry.content for entry in current if entry.role == "tool"]
        result_tokens = sum(map(estimate_tokens, results))
        room = self._budget - count_tokens(current) + result_tokens
        # Tool results may take up to half of the budget from the past.
        for_past = room - min(result_tokens, self._budget // 2)
        # A summary that was made for a larger budget may not fit this one.
        opening = recap(
            summary and shorten(summary, max(for_past, self._budget // 4) - count_tokens(recap(" ")))
        )
        past = _newest_within(self.history.past, for_past - count_tokens(opening))
        trimmed = iter(_share_out(results, room - count_tokens(opening) - sum(each.tokens for each in past)))
        return [
            *opening,
            *(entry for exchange in past for entry in exchange.entries),
            *(replace(entry, content=next(trimmed)) if entry.role == "tool" else entry for entry in current),
        ]


def _newest_within(exchanges: list[Exchange], tokens: float) -> list[Exchange]:
    start = len(exchanges)
    while start > 0 and (tokens := tokens - exchanges[start - 1].tokens) >= 0:
        start -= 1
    return exchanges[start:]


def _share_out(texts: list[str], tokens: int) -> list[str]:
    """Fit the texts into so many tokens: short ones stay whole, and long ones get equal shares."""
    sizes = sorted(map(estimate_tokens, texts))
    for index, size in enumerate(sizes):
        share = tokens // (len(sizes) - index)
        if size > share:
            return [shorten(text, max(share, _LEAST_RESULT_TOKENS)) for text in texts]
        tokens -= size
    return texts
