"""Reads CSV and TSV files."""

import csv
import io
import re
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from indexer.files import markdown
from indexer.files.reading import unreadable

# Where two fit as well, the earlier wins: a comma is the likeliest to be part of a value.
_SEPARATORS = "\t;|,"
_SAMPLE_ROWS = 200
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[^\w\r\n]*(?:\r\n?|\n)', re.IGNORECASE)

csv.field_size_limit(sys.maxsize)


def read_delimited(text: str) -> str:
    if hint := _EXCEL_HINT.match(text):
        text, separator = text[hint.end() :], hint[1]
    else:
        separator = max(_SEPARATORS, key=lambda each: _rows_that_fit(text, each))
    # The csv module would take the whole rest of the file for the value that such a quote opens.
    rows = list(_rows(f"{text}\n\n", separator))
    if rows[-1]:
        raise unreadable(f"A quotation mark in row {len(rows):,} opens a value, and none closes it.")
    return markdown.table(rows)


def _rows_that_fit(text: str, separator: str) -> float:
    """Scores a separator by how many rows share one column count. `csv.Sniffer` is misled by title rows."""
    widths = [len(row) for row in islice(filter(any, _rows(text, separator)), _SAMPLE_ROWS)]
    usual = max(Counter(width for width in widths if width > 1).values(), default=0)
    # Under a header of one word, such as "price", a comma in "3,50" separates nothing.
    is_one_column = widths[:1] == [1] and separator == "," and _has_only_numbers_below(text)
    return -1 if is_one_column else usual


def _has_only_numbers_below(text: str) -> bool:
    return bool(re.fullmatch(r"\s*+[^\r\n]*+(?:\s++-?[\d.]++(?:,\d++)?)*+\s*", text))


def _rows(text: str, separator: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
