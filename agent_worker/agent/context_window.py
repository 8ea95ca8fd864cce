"""Fits a chat into a model's context window by summarising old exchanges and trimming tool results.

The budget for a chat's history is `ANABRANCH_MEMORY_TOKENS`, and at most three quarters of what the model's
window leaves beside its output. Tokens are estimated, at four ASCII characters or one Chinese character each.
Past the budget, the turn's own model summarises the older exchanges. Stored messages never change.

- A summary that is too long is asked for again in fewer words, up to three times. It is never cut.
- If a summary fails, the oldest exchanges are left out, and the reader gets `history_truncated`.
- If the provider finds a request too long, the history is compacted to half and the call is made once more.
- Of a history that was never summarised, such as an imported one, only the last eight windows are read.
- Tool results that do not fit are trimmed in the request, oldest first.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

import structlog

from agent_worker.agent.model_call import ModelCall
from agent_worker.agent.prompts import as_lines, recap, summary_request
from agent_worker.agent.transcript import Exchange, Transcript, count_tokens, shorten
from agent_worker.providers.model import Model, ModelError
from agent_worker.tools.tool import SeenResult
from shared.chats import MemoryUse, Message, Reasoning, ResultsShown
from shared.chats.messages import answered_calls
from shared.events import MemoryCompacted
from shared.memory_budget import budget_for
from shared.text import estimate_tokens
from shared.turns.calls import unprefixed_name

log = structlog.get_logger()

MakeCall = Callable[[ModelCall], Awaitable[None]]

# Shares of the budget. They leave room, so that a summary and a provider's cache last for many turns.
_SUMMARY_SHARE = 0.2
RECENT_SHARE = 0.5
_SUMMARY_TRIES = 4
_LONGEST_SUMMARY_TOKENS = 2000
# Of a long history that was never summarised, such as an imported one, this many requests' worth is read.
SUMMARY_REACH = 8
_LEAST_RESULT_TOKENS = 16


@dataclass
class Summary:
    """A summary of a chat up to the message `message_id`, as stored in the table `summaries`."""

    message_id: int
    budget: int
    forced_by: str
    content: str


class ContextWindow:
    def __init__(self, transcript: Transcript, system: str, model: Model, memory_tokens: int | None) -> None:
        self.transcript = transcript
        self._model = model
        self._usual_budget = self._budget = budget_for(model.settings, memory_tokens, system)
        # Summaries are keyed by a budget that ignores the system prompt, so they survive changes to it.
        self._filing_budget = budget_for(model.settings, memory_tokens)
        self._current_tokens = count_tokens(transcript.current)
        self._summary_failed = False
        self.unsaved_summary: Summary | None = None
        # How many earlier messages the latest request lacked, and the most that were reported.
        self._left_out = self._reported_left_out = 0

    def add(self, message: Message) -> None:
        """Appends a message of the current turn, without its reasoning if the model takes none."""
        if not self._model.takes_reasoning:
            message = replace(
                message, parts=[part for part in message.parts if not isinstance(part, Reasoning)]
            )
        self.transcript.current.append(message)
        self._current_tokens += count_tokens([message])

    def results_shown(self, request: list[Message]) -> ResultsShown:
        """Returns how many tool results a request of `messages` included, and which were truncated."""
        given = _results(request)
        whole = _results(self.transcript.messages())[::-1][: len(given)][::-1]
        return ResultsShown(len(given), [place for place, text in enumerate(given) if text != whole[place]])

    def seen(self, shown: ResultsShown) -> list[SeenResult]:
        """Returns the successful tool results that the model saw in full when it made its latest calls."""
        answered = answered_calls(self.transcript.messages()[: -len(self._newest_round())])
        return [
            SeenResult(unprefixed_name(call.function), call.arguments, result.content, result.sources)
            for place, (call, result) in enumerate(answered, start=shown.results - len(answered))
            if place >= 0 and place not in shown.trimmed and not result.is_error
        ]

    def result_tokens(self) -> int:
        """Returns how many tokens each result of the latest tool calls may have without being truncated."""
        request, *_ = newest = self._newest_round()
        # Earlier results can be cut down to a stub, to make room for the new ones.
        earlier = _results(self.transcript.current[: -len(newest)])
        taken = (
            self._current_tokens - _size(earlier) + _size([shorten(t, _LEAST_RESULT_TOKENS) for t in earlier])
        )
        taken += count_tokens(Message("tool", []) for _ in request.calls) - count_tokens(newest[1:])
        taken += max(count_tokens(self._opening()), count_tokens(recap(" ")) + self._summary_tokens())
        return max(min(self._budget - taken, self._budget // 2) // len(request.calls), _LEAST_RESULT_TOKENS)

    def use(self, answer: str) -> MemoryUse:
        """Returns how many tokens of the history budget are used once `answer` is added."""
        return MemoryUse(
            min(self._tokens() + estimate_tokens(answer), self._usual_budget), self._usual_budget
        )

    def tighten(self) -> None:
        """Halves the token budget, after the provider has rejected a request as too long."""
        self._budget = min(self._budget, self._tokens()) // 2

    async def compact(self, round_: int, make_call: MakeCall) -> MemoryCompacted | None:
        """Summarises old exchanges if the history is over budget. If that fails, `messages` drops them."""
        older = self._due_for_summary()
        if not older:
            return None
        summary = self.transcript.summary or ""
        try:
            for piece in self._pieces(older):
                summary = await self._summarise(summary, piece, round_, make_call)
        except ModelError as error:
            # The provider has asked for a pause, which a call for the answer would break.
            if error.retry_after:
                raise
            log.warning("summary_failed", code=error.code)
            self._summary_failed = True
            return None
        before = self._tokens()
        self.transcript.summary = summary
        del self.transcript.past[: len(older)]
        forced_by = "" if self._budget == self._usual_budget else self._model.name
        self.unsaved_summary = Summary(older[-1].last_row, self._filing_budget, forced_by, summary)
        return MemoryCompacted(sum(len(each.messages) for each in older), before, self._tokens())

    def take_newly_left_out(self) -> int:
        """Returns how many old messages the last request dropped unsummarised, or 0 if already reported."""
        if self._left_out <= self._reported_left_out:
            return 0
        self._reported_left_out = self._left_out
        return self._left_out

    async def _summarise(self, earlier: str, text: str, round_: int, make_call: MakeCall) -> str:
        """Returns a summary of `earlier` and `text`. One that is too long is requested again, never cut."""
        limit = self._summary_tokens()
        words = limit // 2
        for tries_left in reversed(range(_SUMMARY_TRIES)):
            call = ModelCall(self._model, "summary", round_, summary_request(earlier, text, words))
            await make_call(call)
            summary = call.answer.strip()
            size = estimate_tokens(summary)
            if call.reply.finish_reason == "length":
                words //= 2
            # At the last try, a summary that is somewhat long is better than none.
            elif size <= (limit if tries_left else 2 * limit):
                return summary
            else:
                words = int(words * 0.7 * limit / size)
                if size < estimate_tokens(text):
                    earlier, text = "", summary
        raise ModelError("summary_too_long", "The model wrote no summary that fits.", retryable=False)

    def _tokens(self) -> int:
        return self._past_tokens() + self._current_tokens

    def _summary_tokens(self) -> int:
        return min(int(self._budget * _SUMMARY_SHARE), _LONGEST_SUMMARY_TOKENS)

    def _past_tokens(self) -> int:
        return count_tokens(recap(self.transcript.summary)) + sum(
            each.tokens for each in self.transcript.past
        )

    def _due_for_summary(self) -> list[Exchange]:
        past, current = self.transcript.past, self.transcript.current
        half = self._budget // 2
        # If the excess comes from this turn's question or results, summarising a short past is no help.
        if self._summary_failed or not past or self._tokens() <= self._budget or self._past_tokens() <= half:
            return []
        room = self._budget * (1 - _SUMMARY_SHARE) - min(count_tokens([*recap(" "), *current]), half)
        # The newest exchange stays whole if it fits at all.
        allowed = min(room, max(self._budget * RECENT_SHARE, past[-1].tokens))
        return past[: len(past) - len(_newest_within(past, allowed))]

    def _pieces(self, older: list[Exchange]) -> list[str]:
        """Returns the exchanges as text, in pieces that each fit one request beside the summary so far."""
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
            lines = as_lines(exchange.messages)
            for line in _share_out(lines, size - len(lines)):
                if (tokens := estimate_tokens(line) + 1) > room:
                    pieces.append([])
                    room = size
                pieces[-1].append(line)
                room -= tokens
        return ["\n".join(piece) for piece in pieces]

    def _newest_round(self) -> list[Message]:
        """Returns the model's newest message in this turn, and the results of its calls so far."""
        current = self.transcript.current
        starts = [place for place, message in enumerate(current) if message.role == "assistant"]
        return current[starts[-1] :] if starts else []

    def _opening(self) -> list[Message]:
        # A summary from before the budget was tightened may no longer fit.
        opening = recap(self.transcript.summary)
        return opening if count_tokens(opening) <= self._budget // 2 else []

    def messages(self) -> list[Message]:
        """Returns the history for the next model request, trimmed to fit the token budget."""
        opening, current, half = self._opening(), self.transcript.current, self._budget // 2
        if self._tokens() <= self._budget:
            self._left_out = 0
            return [*opening, *self.transcript.messages()]
        results = _results(current)
        split = len(results) - len(_results(self._newest_round()))
        older, newest = results[:split], results[split:]
        room = self._budget - count_tokens([*opening, *current]) + _size(results)
        stubs = _size([shorten(text, _LEAST_RESULT_TOKENS) for text in older])
        # Results may take half of the budget from the past, and more if that keeps the newest whole.
        for_newest = _size(newest) if _size(newest) + stubs <= room else min(_size(newest), half)
        past = _newest_within(self.transcript.past, room - max(min(_size(results), half), for_newest + stubs))
        left_out = self.transcript.past[: len(self.transcript.past) - len(past)]
        self._left_out = sum(len(each.messages) for each in left_out)
        room -= sum(each.tokens for each in past)
        newest = _share_out(newest, room - stubs)
        trimmed = _with_results(current, [*_trim_oldest(older, room - _size(newest)), *newest])
        return [*opening, *(message for exchange in past for message in exchange.messages), *trimmed]


def _results(messages: list[Message]) -> list[str]:
    return [message.text for message in messages if message.result]


def _with_results(messages: list[Message], contents: list[str]) -> list[Message]:
    """Returns the messages with the content of each tool result replaced by the next of `contents`."""
    new = iter(contents)
    return [
        replace(message, parts=[replace(message.result, content=next(new)), *message.attachments])
        if message.result
        else message
        for message in messages
    ]


def _size(texts: list[str]) -> int:
    return sum(map(estimate_tokens, texts))


def _trim_oldest(texts: list[str], tokens: int) -> list[str]:
    """Truncates the texts, oldest first, until together they fit into `tokens`."""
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
    """Fits the texts into `tokens`: short ones stay whole, and long ones are cut to equal shares."""
    sizes = sorted(map(estimate_tokens, texts))
    for index, size in enumerate(sizes):
        share = tokens // (len(sizes) - index)
        if size > share:
            return [shorten(text, max(share, _LEAST_RESULT_TOKENS)) for text in texts]
        tokens -= size
    return texts
