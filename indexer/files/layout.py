"""Groups positioned words on a page into paragraphs and tables, for PDF files and OCR.

Coordinates start at the top left. Distances are relative to word height, so the unit does not matter.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from indexer.files import markdown
from indexer.files.right_to_left import in_reading_order

_GAP_BETWEEN_CELLS = 0.75
_GAP_BETWEEN_PARAGRAPHS = 0.6
_GAP_THAT_ENDS_A_TABLE = 2.5
# With two columns no value can land in the wrong one, and lists and prose often look like that.
_LEAST_COLUMNS = 3


@dataclass(slots=True)
class Word:
    text: str
    left: float
    top: float
    right: float
    bottom: float

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def box(self) -> "Box":
        return self.left, self.top, self.right, self.bottom

    def is_level_with(self, other: "Word") -> bool:
        shared = min(self.bottom, other.bottom) - max(self.top, other.top)
        return shared > 0.4 * min(self.height, other.height)

    def is_within(self, box: "Box") -> bool:
        left, top, right, bottom = box
        return left <= (self.left + self.right) / 2 < right and top <= (self.top + self.bottom) / 2 < bottom


Box = tuple[float, float, float, float]
Line = list[Word]
Table = list[list[str]]
Block = str | Table


def lay_out(lines: list[Line]) -> list[Block]:
    """Groups lines, in order, into paragraphs and tables. Lines whose gaps align in columns form a table."""
    rows = [cells_of(line) for line in lines]
    blocks: list[Block] = []
    start, paragraph = 0, list[Line]()
    while start < len(rows):
        end, columns = _extent_of_table(rows, start)
        if end - start > 1 and len(columns) >= _LEAST_COLUMNS:
            blocks += [*_paragraphs(paragraph), _table(rows[start:end], columns)]
            paragraph = []
        else:
            paragraph += rows[start:end]
        start = end
    return [*blocks, *_paragraphs(paragraph)]


def write_blocks(blocks: list[Block]) -> str:
    return "\n\n".join(block if isinstance(block, str) else markdown.table(block) for block in blocks)


def outline(boxes: list[Box]) -> Box:
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def text_of(line: Line) -> str:
    return in_reading_order(" ".join(word.text for word in line))


def cells_of(line: Line) -> Line:
    """Joins the words of a line, except across wide gaps."""
    cells: Line = []
    for word in line:
        if cells and word.left - cells[-1].right < _GAP_BETWEEN_CELLS * word.height:
            cells[-1].text += f" {word.text}"
            cells[-1].right = max(cells[-1].right, word.right)
        else:
            cells.append(Word(word.text, *word.box))
    return cells


def _extent_of_table(rows: list[Line], start: int) -> tuple[int, list[tuple[float, float]]]:
    """Returns the end index (exclusive) and column edges of the table that would begin at row `start`."""
    columns = [(cell.left, cell.right) for cell in rows[start]]
    found = start + 1, columns
    for number in range(start + 1, len(rows) if len(columns) > 1 else 0):
        above, row = rows[number - 1][0], rows[number]
        is_next = above.top < row[0].top < above.bottom + _GAP_THAT_ENDS_A_TABLE * above.height
        if not is_next or (widened := _with_row(columns, row)) is None:
            break
        columns = widened
        # A line of one cell is a row only if the table goes on below it.
        if len(row) > 1:
            found = number + 1, columns
    return found


def _with_row(columns: list[tuple[float, float]], row: Line) -> list[tuple[float, float]] | None:
    """Widens the columns to hold a row, or returns None if one of its cells lies across two of them."""
    columns = list(columns)
    for cell in row:
        touched = [each for each in columns if each[0] < cell.right and cell.left < each[1]]
        if len(touched) > 1:
            return None
        left, right = touched[0] if touched else (cell.left, cell.right)
        columns = [each for each in columns if each not in touched]
        columns.append((min(left, cell.left), max(right, cell.right)))
    return sorted(columns)


def _table(rows: list[Line], columns: list[tuple[float, float]]) -> Table:
    lefts = [left for left, _ in columns]
    table = [[""] * len(columns) for _ in rows]
    for texts, row in zip(table, rows, strict=True):
        for cell in row:
            column = bisect_right(lefts, cell.left) - 1
            texts[column] = f"{texts[column]} {in_reading_order(cell.text)}".strip()
    # Numbers set to the right may not reach under a header that is set to the left.
    header, *body = table
    for left, right in pairwise(range(len(columns))):
        if header[left] and not header[right] and not any(row[left] for row in body):
            header[left], header[right] = "", header[left]
    return table


def _paragraphs(rows: list[Line]) -> Iterator[str]:
    lines: list[str] = []
    for above, row in zip([None, *rows], rows, strict=False):
        if above and row[0].top - above[0].bottom > _GAP_BETWEEN_PARAGRAPHS * above[0].height:
            yield "\n".join(lines)
            lines = []
        lines.append(text_of(row))
    if lines:
        yield "\n".join(lines)
