"""Puts Arabic and Hebrew into the order of reading. A PDF only says where each letter is drawn."""

import re
import unicodedata

_LETTERS = "\u0590-\u065f\u066d-\u06ef\u06fa-\u08ff\ufb1d-\ufdff\ufe70-\ufefc"
RIGHT_TO_LEFT = re.compile(f"[{_LETTERS}]")

_OTHER_LETTER = rf"[^\W\d_{_LETTERS}]"
_OTHER_WORD = rf"[^\W{_LETTERS}]++(?:[-.,:/@'+]++[^\W{_LETTERS}]++)*+"
# Within right-to-left text, numbers and runs of Latin words still read from left to right.
_LEFT_TO_RIGHT_RUN = re.compile(rf"(?={_OTHER_LETTER}){_OTHER_WORD}(?:,? {_OTHER_WORD})*+|{_OTHER_WORD}")
_RIGHT_TO_LEFT_RUN = re.compile(rf"[{_LETTERS}](?:[\W\d]*+[{_LETTERS}]|[{_LETTERS}])*+")
_SHAPED_LETTERS = re.compile("[\ufb1d-\ufdff\ufe70-\ufefc]+")
_MIRRORED = str.maketrans("()[]", ")(][")


def in_reading_order(drawn: str) -> str:
    """Converts a line from visual (left-to-right) order to reading order. Only Arabic and Hebrew change."""
    if not (letters := RIGHT_TO_LEFT.findall(drawn)):
        return drawn
    if 2 * len(letters) >= len(re.findall(_OTHER_LETTER, drawn)):
        text = _reversed(drawn)
    else:
        text = _RIGHT_TO_LEFT_RUN.sub(lambda run: _reversed(run[0]), drawn)
    return _SHAPED_LETTERS.sub(lambda shaped: unicodedata.normalize("NFKC", shaped[0]), text)


def _reversed(drawn: str) -> str:
    text = _LEFT_TO_RIGHT_RUN.sub(lambda run: run[0][::-1], drawn)[::-1]
    # PDFium can put a space on the wrong side of a bracket.
    text = re.sub(r"(?<=\w)([(\[]) ", r" \1", text)
    # Some programs name a bracket by its shape and others by its meaning, so see which comes first.
    first_bracket = re.search(r"[][()]", text)
    return text.translate(_MIRRORED) if first_bracket and first_bracket[0] in ")]" else text
