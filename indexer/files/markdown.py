"""Markdown formatting of tables, superscripts and subscripts, shared by all file readers."""

import re
from collections.abc import Iterable, Sequence

_MOST_TITLE_ROWS = 10
_ROWS_THAT_SHOW_THE_WIDTH = 50
_SHORT_CELL = 20
_LOWERED_DIGITS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_RAISED_FOR_LOOKS = re.compile(r"st|nd|rd|th|e|er|re|ème|[®™©°ºª*†‡]+|\W?")


def table(rows: Iterable[Sequence[str]]) -> str:
    """Writes rows as a Markdown table, without empty rows or columns. Rows above the header become lines.

    The caller repeats a merged cell in each place that it covers, so that every row can be read by itself.
    """
    filled = [cells for row in rows if any(cells := [" ".join(cell.split()) for cell in row])]
    title_rows = _count_title_rows(filled)
    titles = [" ".join(dict.fromkeys(filter(None, row))) for row in filled[:title_rows]]
    filled = filled[title_rows:]
    columns = sorted({column for row in filled for column, cell in enumerate(row) if cell})
    lines = [_row([row[column] if column < len(row) else "" for column in columns]) for row in filled]
    if lines:
        lines.insert(1, _row(["---"] * len(columns)))
    return "\n\n".join([*titles, "\n".join(lines)])


def raised(text: str) -> str:
    """Formats a superscript as `^6`. Keyword search would treat Unicode's `⁶` as a plain 6."""
    mark = text.strip()
    if _RAISED_FOR_LOOKS.fullmatch(mark):
        return text
    return text.replace(
        mark, f"^{mark}" if re.fullmatch(r"[-−+]?[\w.,]+|\[.*]|\(.*\)", mark) else f"^({mark})"
    )


def lowered(text: str) -> str:
    """Formats a subscript as `₂` or `_max`, so that a search for H2O finds H₂O."""
    mark = text.strip()
    if mark.isdigit() or not mark:
        return text.translate(_LOWERED_DIGITS)
    return text.replace(mark, f"_{mark}" if mark.isalnum() else f"_({mark})")


def checkbox(is_ticked: bool) -> str:
    return "[x]" if is_ticked else "[ ]"


def _count_title_rows(rows: list[list[str]]) -> int:
    """Counts a table's leading title rows: left-aligned, and either spanning it or filling at most half."""
    sample = rows[:_ROWS_THAT_SHOW_THE_WIDTH]
    width = max((sum(map(bool, row)) for row in sample), default=0)
    starts = [next(column for column, cell in enumerate(row) if cell) for row in sample]
    for number, row in enumerate(sample[:_MOST_TITLE_ROWS]):
        cells = list(filter(None, row))
        is_narrow = len(cells) <= width / 2 or len(set(cells)) == 1
        if (
            width < 2
            or not is_narrow
            or number == len(rows) - 1
            or starts[number] > min(starts[number + 1 :])
        ):
            return number
    return 0


def _row(cells: list[str]) -> str:
    if len(cells[0]) > _SHORT_CELL and len(set(cells)) == 1:
        # A sentence across the whole table belongs to no column.
        cells = [cells[0], *[""] * (len(cells) - 1)]
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
