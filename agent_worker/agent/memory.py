"""Keeps a history within its budget: old exchanges are summarised, and this turn's tool results trimmed."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import TypedDict

import structlog

from agent_worker.agent.history import Exchange, History, count_tokens, shorten
from agent_worker.agent.model_call import ModelCall
from agent_worker.agent.prompts import recap, summary_request, transcript
from agent_worker.agent.steps import Step, Summarised
from agent_worker.model.protocol import Entry, Model, ModelError
from agent_worker.tools.tool import SeenResult
from shared.events import MemoryCompacted
from shared.messages import MemoryUse
from shared.settings.agent import ModelSettings
from shared.text import estimate_tokens

log = structlog.get_logger()

# Shares of the budget. They leave room, so that a summary and a provider's cache last for many turns.
_SUMMARY_SHARE = 0.2
RECENT_SHARE = 0.5
_SUMMARY_TRIES = 4
_LONGEST_SUMMARY_TOKENS = 2000
# Of a long history that was never summarised, such as an imported one, this many requests' worth is read.
SUMMARY_REACH = 8
_LEAST_RESULT_TOKENS = 16


def budget_for(model: ModelSettings, memory_tokens: int | None, system: str = "") -> int:
    output = min(model.max_output_tokens or model.context_window // 8, model.context_window // 2)
    # The last quarter is for the tools' schemas and the error of our estimate.
    room = (model.context_window - output) * 3 // 4
    room = max(room - estimate_tokens(system), room // 4)
    return min(memory_tokens or room, room)


class Shown(TypedDict):
    """A request held the path's newest so many tool results, and cut those at the `trimmed` places."""

    results: int
    trimmed: list[int]


class Memory:
    def __init__(self, history: History, model: Model, budget: int) -> None:
        self.history = history
        self._usual_budget = self._budget = budget
        self._model = model
        self._summary_failed = False
        self._unproven: Summarised | None = None

    def messages(self) -> list[Entry]:
        return [Entry("system", self.history.system), *self._fitted()]

    def shown(self) -> Shown:
        """Which tool results `messages` holds now."""
        given = _results(self._fitted())
        whole = _results(self.history.entries())[::-1][: len(given)][::-1]
        trimmed = [place for place, each in enumerate(given) if each.content != whole[place].content]
        return Shown(results=len(given), trimmed=trimmed)

    def seen(self, shown: Shown) -> list[SeenResult]:
        """The successful results that were whole in the request which led to the newest calls."""
        answered, calls = [], {}
        for entry in self.history.entries()[: -len(self._newest_round())]:
            calls.update({call.id: call for call in entry.tool_calls or ()})
            if entry.tool_call_id is not None:
                answered.append((calls[entry.tool_call_id], entry))
        return [
            SeenResult(call.function, call.arguments, result.content, result.sources)
            for place, (call, result) in enumerate(answered, start=shown["results"] - len(answered))
            if place >= 0 and place not in shown["trimmed"] and not result.is_error
        ]

    def result_tokens(self) -> int:
        """How large each result of the newest calls may be, and still be whole in the next request."""
        request, *_ = newest = self._newest_round()
        calls = request.tool_calls or []
        least = [
            replace(entry, content=shorten(entry.content, _LEAST_RESULT_TOKENS))
            if entry.role == "tool"
            else entry
            for entry in self.history.current[: -len(newest)]
        ]
        taken = count_tokens([*least, request, *(Entry("tool", "") for _ in calls)])
        taken += max(count_tokens(self._opening()), count_tokens(recap(" ")) + self._summary_tokens())
        return max(min(self._budget - taken, self._budget // 2) // len(calls), _LEAST_RESULT_TOKENS)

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
        summary = self.history.summary
        try:
            for piece in self._pieces(older):
                async with aclosing(self._summarise(summary, piece, round_)) as steps:
                    async for step in steps:
                        if isinstance(step, str):
                            summary = step
                        else:
                            yield step
        except ModelError as error:
            log.warning("summary_failed", code=error.code)
            self._summary_failed = True
            return
        assert summary
        before = self._tokens()
        self.history.summary = summary
        del self.history.past[: len(older)]
        forced_by = "" if self._budget == self._usual_budget else self._model.name
        self._unproven = Summarised(summary, older[-1].last_message, forced_by)
        if not forced_by:
            for proven in self.prove():
                yield proven
        yield MemoryCompacted(sum(len(each.entries) for each in older), before, self._tokens())

    def prove(self) -> list[Summarised]:
        """The summary to store, now that a call has worked.

        One that a provider forced waits for that, since the refusal may have had another cause, and once it
        is stored this model is not given its messages again.
        """
        proven, self._unproven = self._unproven, None
        return [proven] if proven else []

    async def _summarise(
        self, earlier: str | None, text: str, round_: int
    ) -> AsyncGenerator[Step | str, None]:
        """Yields the new summary last. One that is too long is asked for again in fewer words, never cut."""
        limit = self._summary_tokens()
        words = limit // 2
        for tries_left in reversed(range(_SUMMARY_TRIES)):
            call = ModelCall("summary", round_, summary_request(earlier, text, words))
            async with aclosing(call.run(self._model)) as steps:
                async for step in steps:
                    yield step
            summary = call.answer.strip()
            size = estimate_tokens(summary)
            if call.reply.finish_reason == "length":
                words //= 2
            # At the last try, a summary that is somewhat long is better than none.
            elif size <= (limit if tries_left else 2 * limit):
                yield summary
                return
            else:
                words = int(words * 0.7 * limit / size)
                if size < estimate_tokens(text):
                    earlier, text = None, summary
        raise ModelError("summary_too_long", "The model wrote no summary that fits.", retryable=False)

    def _tokens(self) -> int:
        return self._past_tokens() + count_tokens(self.history.current)

    def _summary_tokens(self) -> int:
        return min(int(self._budget * _SUMMARY_SHARE), _LONGEST_SUMMARY_TOKENS)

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
        allowed = min(room, max(self._budget * RECENT_SHARE, past[-1].tokens))
        return past[: len(past) - len(_newest_within(past, allowed))]

    def _pieces(self, older: list[Exchange]) -> list[str]:
        """The exchanges as text, in pieces that each fit one request beside the summary so far."""
        needed = 2 * sum(min(each.tokens, self._budget) for each in older) // SUMMARY_REACH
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
        return ["\n".join(piece) for piece in pieces]

    def _newest_round(self) -> list[Entry]:
        """The model's newest message in this turn, and the results of its calls so far."""
        current = self.history.current
        starts = [place for place, entry in enumerate(current) if entry.role == "assistant"]
        return current[starts[-1] :] if starts else []

    def _opening(self) -> list[Entry]:
        # A summary from before the budget was tightened may no longer fit.
        opening = recap(self.history.summary)
        return opening if count_tokens(opening) <= self._budget // 2 else []

    def _fitted(self) -> list[Entry]:
        opening, current, half = self._opening(), self.history.current, self._budget // 2
        results = [entry.content for entry in _results(current)]
        split = len(results) - len(_results(self._newest_round()))
        older, newest = results[:split], results[split:]
        room = self._budget - count_tokens([*opening, *current]) + _size(results)
        stubs = _size([shorten(text, _LEAST_RESULT_TOKENS) for text in older])
        # Results may take half of the budget from the past, and more if that keeps the newest whole.
        for_newest = _size(newest) if _size(newest) + stubs <= room else min(_size(newest), half)
        past = _newest_within(self.history.past, room - max(min(_size(results), half), for_newest + stubs))
        room -= sum(each.tokens for each in past)
        newest = _share_out(newest, room - stubs)
        trimmed = iter([*_trim_oldest(older, room - _size(newest)), *newest])
        return [
            *opening,
            *(entry for exchange in past for entry in exchange.entries),
            *(replace(entry, content=next(trimmed)) if entry.role == "tool" else entry for entry in current),
        ]


def _results(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.role == "tool"]


def _size(texts: list[str]) -> int:
    return sum(map(estimate_tokens, texts))


def _trim_oldest(texts: list[str], tokens: int) -> list[str]:
    """Fit the texts into so many tokens, cutting each only when those before it can give no more."""
    excess, trimmed = _size(texts) - tokens, []
    for text in texts:
        size = estimate_tokens(text)
        trimmed.append(shorten(text, max(size - excess, _LEAST_RESULT_TOKENS)))
        excess -= size - estimate_tokens(trimmed[-1])
    return trimmed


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
