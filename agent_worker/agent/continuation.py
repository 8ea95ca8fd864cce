"""Continues an interrupted model reply, for clients that cannot discard text they have received."""

import re
from dataclasses import dataclass, replace
from typing import Self

from agent_worker.providers.model import Reply

# A repeated ending must have this many characters to be told from chance, or more if a space leads it.
_LEAST_OVERLAP = 3
_LEAST_SPACED_OVERLAP = 16
# A model that repeats this much of the opening has started again, even if it then words things otherwise.
_LEAST_RESTART = 80
# A letter of a script that puts spaces between words: Latin, Greek, Cyrillic, Hebrew, Arabic or Hangul.
_LETTER = r"[A-Za-z\u00c0-\u06ff\uac00-\ud7a3]"
_LACKS_A_SPACE = re.compile(rf"(?:{_LETTER}|[,;!?]){_LETTER}|[.:][A-Z]")


@dataclass(frozen=True, slots=True)
class PartialReply:
    """The start of a model's reply, which clients have received but which is not stored yet."""

    text: str
    reasoning: str = ""
    # The offsets in `text` at which the reply was interrupted.
    breaks: tuple[int, ...] = ()

    @property
    def joined_at(self) -> list[int]:
        """The offsets at which one model call's text ends and the next one's begins."""
        return sorted({offset for offset in self.breaks if offset < len(self.text)})

    def broken_off(self) -> Self:
        return replace(self, breaks=(*self.breaks, len(self.text)))


class RepeatFilter:
    """Removes what a model repeats of the text that it was asked to continue.

    Some models go straight on, some repeat the last words first, and some start again from the beginning.
    The first deltas are held back for as long as they could be such a repeat.
    """

    def __init__(self, earlier: str, reply: Reply) -> None:
        self._reply = reply
        self._earlier = earlier.strip()
        self._trailing_space = earlier[len(earlier.rstrip()) :]
        self._held: str | None = ""

    def feed(self, delta: str) -> str:
        """Returns the text that is now known to be new, which may be none."""
        if self._held is None:
            return delta
        self._held += delta
        return "" if self._held.strip() in self._earlier else self._release(self._held)

    def finish(self) -> str:
        """Returns the new part of what is still held back, once the model has ended."""
        if self._held is None or self._earlier.startswith(self._held.strip()):
            return ""
        return self._release(self._held)

    def _release(self, held: str) -> str:
        self._held, text = None, held.lstrip()
        least = _LEAST_OVERLAP if text == held else _LEAST_SPACED_OVERLAP
        repeated = self._repeated_ending(text, least) or self._repeated_opening(text)
        # A new message never begins with a space, even where its first word needs one.
        is_unspaced = not (repeated or self._reply.is_prefilled or self._trailing_space)
        if is_unspaced and _LACKS_A_SPACE.fullmatch(self._earlier[-1:] + held[0]):
            return " " + held
        return (text[repeated:] if repeated else held).removeprefix(self._trailing_space)

    def _repeated_ending(self, text: str, least: int) -> int:
        """Returns the length of the longest ending of the earlier text with which `text` begins."""
        earlier = self._earlier
        start = earlier.find(text[0], max(0, len(earlier) - len(text)))
        while start == 0 or 0 < start <= len(earlier) - least:
            if text.startswith(earlier[start:]):
                return len(earlier) - start
            start = earlier.find(text[0], start + 1)
        return 0

    def _repeated_opening(self, text: str) -> int:
        """Returns the length of the whole words with which both texts begin, if that shows a new start."""
        pairs = enumerate(zip(text, self._earlier, strict=False))
        same = next((offset for offset, (new, old) in pairs if new != old), len(text))
        if same < _LEAST_RESTART:
            return 0
        last_space = text.rfind(" ", 0, same + 1)
        return last_space if last_space > 0 else same
