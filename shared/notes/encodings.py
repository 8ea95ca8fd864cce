"""Turns a text file's bytes into text, and says when its encoding had to be guessed.

Unicode is recognised, and a web page or an email that declares its charset is read in it. For other text the
encoding is guessed, and the note's `unread` names the guess. Text that is ASCII but for signs such as `£` and
`€` is taken for Windows-1252. The rest goes to chardet, which can misjudge a file of only a word or two.
Baltic Windows-1257 is read as ISO 8859-13, which has its letters but not its dashes and quotation marks.
"""

import re

import chardet

from shared.errors import Invalid

# Given rarer code pages too, the detector takes short Western text for them. One such is Baltic Windows-1257,
# so ISO 8859-13, which has the same letters, stands in for it.
_ENCODINGS = [
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("gb18030", "big5", "cp932", "euc-jp", "iso2022-jp", "cp949", "cp874"),
    *(f"cp{number}" for number in (1250, 1251, 1252, 1253, 1254, 1255, 1256, 1258)),
    *("iso8859-2", "iso8859-13", "koi8-r", "koi8-u", "cp866"),
]
# ASCII with signs such as £, € and ° that stand apart from words. The detector judges by words, so it has
# nothing to go by there.
_WESTERN_SIGNS = re.compile(
    rb"(?:[\x01-\x7f]++|(?<![A-Za-z\x80-\xff])[\x80\x96\x97\xa2-\xa5\xa7\xa9\xae\xb0\xb1\xbc-\xbe\xd7]"
    rb"(?![A-Za-z\x80-\xff]))++"
)


def decode(file: bytes) -> tuple[str, str | None]:
    """Returns a file's text and, unless it is Unicode, a sentence for the user that names the guess."""
    if not file.isascii() and _WESTERN_SIGNS.fullmatch(file):
        encoding = "cp1252"
    else:
        found = chardet.detect(
            file, max_bytes=len(file) + 1, include_encodings=_ENCODINGS, compat_names=False
        )
        # It names no encoding for a file with control characters, which may still be UTF-8.
        encoding = found["encoding"] or "utf-8"
    try:
        text = file.decode(encoding)
    except UnicodeDecodeError:
        raise Invalid("unreadable", "The file is damaged, or is not text.") from None
    if encoding.lower().startswith("utf") or text.isascii():
        return text.removeprefix("\ufeff"), None
    name = re.sub("^cp(?=125)", "Windows-", encoding)
    return text, f"The encoding was guessed to be {name}. If characters are wrong, save the file as UTF-8."
