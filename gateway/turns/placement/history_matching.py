"""Decides which stored answer or waiting turn a client's history belongs to.

One API key may serve many end users, who can send equal histories. A stored chat also holds tool results
that its client never saw, so a history that may be another end user's matches nothing.
"""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from uuid import UUID

import msgspec

from gateway.auth.authenticator import User
from gateway.chats.known_histories import KnownTurn, has_other_results, turns_for
from gateway.digests import sent_digest
from gateway.state import Gateway
from gateway.streaming.segments import Segment, read_segment
from gateway.turns.histories import Exchange, History, HistoryStart, without_reasoning, without_spaces
from shared.accepting import TurnRequest
from shared.chats import Message, ToolResult
from shared.chats.tree import read_session
from shared.text import cut

# How many of a history's newest answers are looked for in the tree.
_ANSWERS_COMPARED = 8

_MONTH = (
    r"(?:january|february|march|april|may|june|july|august|september|october|november|december"
    r"|(?:jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)\.?)"
)
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_DATE_OR_TIME = re.compile(
    r"\b(?:"
    r"\d{4}[-/.]\d\d?[-/.]\d\d?T?|\d\d?[-/.]\d\d?[-/.]\d{4}"
    rf"|(?:{_MONTH} {_DAY}|{_DAY} {_MONTH})(?:,? \d{{4}})?\b"
    r"|(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?\b"
    r"|(?:morning|noon|afternoon|evening|night|midnight)\b"
    r")|(?<!\d)\d\d?:\d\d(?::\d\d(?:\.\d{1,9})?)?(?:\s?[ap]\.?m\b)?",
    re.IGNORECASE,
)


def digest_of_instructions(texts: Sequence[str], pepper: bytes) -> str:
    """Hashes system messages without their dates and times, which many clients renew with each request."""
    timeless = without_spaces(_DATE_OR_TIME.sub("", "\n".join(texts)))
    return hashlib.sha256(pepper + timeless.encode()).hexdigest()[:32] if timeless else ""


@dataclass(slots=True)
class Matcher:
    """Looks up one request's history among its user's turns."""

    gateway: Gateway
    user: User
    history: History
    request: TurnRequest

    async def waiting_segment(self, exchange: Exchange, call_ids: set[str]) -> Segment | None:
        """Finds the turn for this exchange's question that is waiting for one of these tool calls."""
        known = (await turns_for(self.gateway.db, self.user.id, exchange.question.client_id)).turns
        # Some providers number their calls, so several turns may have made a call with the same id.
        callers = [each for each in known if any(call_ids & wait.needs.keys() for wait in each.waits)]
        for each in self._in_one_chat(callers):
            if each.awaited & call_ids and await self._has_results(each.session_id, exchange):
                async with self.gateway.db.connection() as conn:
                    segment = await read_segment(conn, self.user, each.id, None)
                return segment if segment.is_waiting else None
        return None

    async def newest_known_answer(self) -> tuple[HistoryStart | None, list[Exchange]]:
        """Finds the history's newest answer that is stored. Returns it, and the exchanges that follow it."""
        exchanges = self.history.exchanges
        if self.request.prefill:
            last = exchanges[-1]
            begun = replace(last, answer=[*last.answer, Message.of("assistant", self.request.prefill)])
            if known := await self._answer_for(begun):
                return HistoryStart(known.chat_id, known.above_question_id), [last]
        for place in range(len(exchanges) - 1)[::-1][:_ANSWERS_COMPARED]:
            if known := await self._answer_for(exchanges[place]):
                assert known.answer_id
                return HistoryStart(known.chat_id, known.answer_id), exchanges[place + 1 :]
        return None, exchanges

    async def _answer_for(self, exchange: Exchange) -> KnownTurn | None:
        """Finds the turn that produced this exchange's answer, unless it may belong to another end user."""
        known = await turns_for(self.gateway.db, self.user.id, exchange.question.client_id)
        same = [
            each
            for each in known.turns
            if _says_the_same(each, exchange) and await self._has_results(each.session_id, exchange)
        ]
        found = next((each for each in self._in_one_chat(same) if each.is_remembered), None)
        if found is None or self.history.end_user:
            return found
        if known.has_more:
            return None
        if found.instructions_digest == self.request.protocol.instructions_digest:
            return found
        sent = [call_id for each in self.history.exchanges for call_id in each.results]
        async with self.gateway.db.connection() as conn:
            return None if await has_other_results(conn, found.chat_id, sent) else found

    def _in_one_chat(self, known: list[KnownTurn]) -> list[KnownTurn]:
        """Prefers the turns with this request's system messages. Returns none if several chats are left."""
        digest = self.request.protocol.instructions_digest
        alike = [each for each in known if each.instructions_digest == digest] or known
        return alike if len({each.chat_id for each in alike}) == 1 else []

    async def _has_results(self, session_id: UUID, exchange: Exchange) -> bool:
        """Tells whether the tool results in the exchange agree with those stored for this answer."""
        if not (sent := exchange.results):
            return True
        async with self.gateway.db.connection() as conn:
            messages = [each for each, _ in await read_session(conn, session_id)]
        stored = {each.result.call_id: each.result for each in messages if each.result}
        made = {call.id for each in messages for call in each.calls}
        return all(
            call_id in made and (call_id not in stored or self._is_same(stored[call_id], text))
            for call_id, text in sent.items()
        )

    def _is_same(self, stored: ToolResult, sent: str) -> bool:
        texts = sent, cut(sent, self.gateway.settings.max_tool_result_bytes)
        if stored.sent_digest:
            return stored.sent_digest in [sent_digest(self.gateway.digest_key, text) for text in texts]
        return stored.content in texts


def _says_the_same(known: KnownTurn, exchange: Exchange) -> bool:
    if known.answer is None:
        return False
    if known.output is not None:
        with suppress(msgspec.DecodeError, RecursionError):
            return bool(msgspec.json.decode(exchange.said) == known.output)
    return without_spaces(without_reasoning(known.answer)) == without_spaces(exchange.said)
