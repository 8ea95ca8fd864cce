"""Reasoning that a model writes into its answer, between tags that may arrive in pieces."""

from enum import Enum, auto

from shared.events import AnswerDelta, Delta, ThoughtDelta

_OPENING_TAGS = ("<think>", "<thinking>", "<thought>")
_MAX_HELD = 64


class _Place(Enum):
    START = auto()
    THOUGHT = auto()
    AFTER_THOUGHT = auto()
    ANSWER = auto()


class ThinkTags:
    """Separates an answer from a leading block such as `<think>…</think>`. Further on, tags are text."""

    def __init__(self, starts_in_thought: bool) -> None:
        self._untagged = _Place.THOUGHT if starts_in_thought else _Place.ANSWER
        self._place = _Place.START
        self._closing_tag = "</think>"
        self._held = ""

    def take(self, text: str, deltas: list[Delta]) -> None:
        if self._place is not _Place.ANSWER:
            text = self._before_answer(text, deltas)
        if text:
            deltas.append(AnswerDelta(text))

    def finish(self, deltas: list[Delta]) -> None:
        if self._held:
            thought = _Place.THOUGHT in (self._place, self._untagged)
            deltas.append(ThoughtDelta(self._held) if thought else AnswerDelta(self._held))

    def _before_answer(self, text: str, deltas: list[Delta]) -> str:
        text, self._held = self._held + text, ""
        if self._place is _Place.START:
            head = text.lstrip()
            if opening := next(filter(head.startswith, _OPENING_TAGS), None):
                self._place, text = _Place.THOUGHT, head.removeprefix(opening)
                self._closing_tag = opening.replace("<", "</")
            elif any(tag.startswith(head) for tag in _OPENING_TAGS) and len(text) < _MAX_HELD:
                self._held, text = text, ""
            else:
                self._place = self._untagged
        if self._place is _Place.THOUGHT:
            text = self._in_thought(text, deltas)
        if self._place is _Place.AFTER_THOUGHT and (text := text.lstrip()):
            self._place = _Place.ANSWER
        return text

    def _in_thought(self, text: str, deltas: list[Delta]) -> str:
        thought, closed, rest = text.partition(self._closing_tag)
        if closed:
            self._place = _Place.AFTER_THOUGHT
        elif (tag := thought.rfind("<")) >= 0 and self._closing_tag.startswith(thought[tag:]):
            thought, self._held = thought[:tag], thought[tag:]
        if thought:
            deltas.append(ThoughtDelta(thought))
        return rest
