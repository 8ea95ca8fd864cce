"""Ends an answer at a turn's stop sequences, which some providers do not take and others ignore."""

from collections.abc import Sequence

from shared.events import AnswerDelta, Delta


class StopSequences:
    """Cuts a streamed answer at its first stop sequence. It holds back text that may be the start of one."""

    def __init__(self, sequences: Sequence[str]) -> None:
        self.found = False
        self._sequences = sequences
        self._starts = {each[:length] for each in sequences for length in range(1, len(each))}
        self._longest_start = max(map(len, self._starts), default=0)
        self._held = ""

    def filter(self, deltas: list[Delta], *, is_last: bool = False) -> list[Delta]:
        """Returns the part of these deltas that is safe to pass on: nothing once a sequence is `found`."""
        if not self._sequences:
            return deltas
        passed: list[Delta] = []
        for delta in deltas:
            if self.found:
                break
            if not isinstance(delta, AnswerDelta):
                passed.append(delta)
            elif text := self._take(delta.text):
                passed.append(AnswerDelta(text))
        if is_last and self._held:
            passed.append(AnswerDelta(self._held))
        return passed

    def _take(self, text: str) -> str:
        text, self._held = self._held + text, ""
        # The sequence that ends first wins, so that it does not matter how the text was split into deltas.
        if spans := [(at + len(each), at) for each in self._sequences if (at := text.find(each)) >= 0]:
            self.found = True
            return text[: min(spans)[1]]
        for start in range(max(len(text) - self._longest_start, 0), len(text)):
            if text[start:] in self._starts:
                text, self._held = text[:start], text[start:]
                break
        return text
