"""Writes tables, and raised or lowered text, in the same way for every type of file."""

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
    """Writes an exponent or a footnote's mark as `^6`. Unicode's `⁶` would be a plain 6 to keyword search."""
    mark = text.strip()
    if _RAISED_FOR_LOOKS.fullmatch(mark):
        return text
    return text.replace(
        mark, f"^{mark}" if re.fullmatch(r"[-−+]?[\w.,]+|\[.*]|\(.*\)", mark) else f"^({mark})"
    )


def lowered(text: str) -> str:
    """Writes an index as `₂` or `_max`. A search for H2O then finds H₂O."""
    mark = text.strip()
    if mark.isdigit() or not mark:
        return text.translate(_LOWERED_DIGITS)
    return text.replace(mark, f"_{mark}" if mark.isalnum() else f"_({mark})")


def checkbox(is_ticked: bool) -> str:
    return "[x]" if is_ticked else "[ ]"


def _count_title_rows(rows: list[list[str]]) -> int:
    """A title starts at the left, and either fills at most half of the table's width or spans it."""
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
