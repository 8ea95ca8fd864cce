"""Counts the words of a query, in any script."""

import re

# Some scripts put no spaces between words. A Chinese or Japanese character counts as one word, and so do four
# Thai or Lao letters.
_WORD = re.compile(r"[\u3040-\u9fff]|[\u0e00-\u0eff]{1,4}|\w[^\s\u3040-\u9fff]*")


def count_words(query: str) -> int:
    """Returns the number of words, which is at least 1 so that it can be divided by."""
    return max(1, len(_WORD.findall(query)))
