"""Fills the cells of a PDF's ruled table with the words that lie in them."""

import re
from bisect import bisect
from itertools import groupby, pairwise

from indexer.files.layout import Block, Box, Line, Table, cells_of, lay_out, outline, text_of

_FEW_COLUMNS = 8
_NUMBER = re.compile(r"[^\w\s]*\d[\d.,:/]*[^\w\s]*")


def without_title(cells: list[Box]) -> list[Box]:
    """Leaves out the cells that span a table's top. What they hold is a title, or a header without rules."""
    left, top, right, _ = outline(cells)
    for cell in sorted(cell for cell in cells if (cell[0], cell[2]) == (left, right)):
        top = cell[3] if cell[1] == top else top
    return [cell for cell in cells if cell[1] >= top] or cells


def with_header_above(cells: list[Box], lines: list[Line]) -> list[Box]:
    """Adds a row of cells for the line just above the rules, if it has a heading over each column."""
    _, top, right, _ = outline(cells)
    edges = [*sorted({cell[0] for cell in cells}), right]
    for line in (line for line in lines if 0.5 < (top - line[0].top) / (line[0].height or 1) < 2.2):
        columns = {bisect(edges, (word.left + word.right) / 2) for word in line}
        is_inside = not columns & {0, len(edges)}
        is_cut = any(
            each.left + each.height / 2 < edge < each.right - each.height / 2
            # In a wide table the headings may be no further apart than words.
            for each in (cells_of(line) if len(edges) <= _FEW_COLUMNS else line)
            for edge in edges
        )
        if is_inside and not is_cut and len(columns) >= max(2, len(edges) - 2):
            return [*((start, line[0].top, end, top) for start, end in pairwise(edges)), *cells]
    return cells


def fill_table(cells: list[Box], lines: list[Line]) -> list[Block]:
    lefts, tops = (sorted({cell[side] for cell in cells}) for side in (0, 1))
    # For each band between two rules, and each column, the cell's box and its lines.
    bands: list[list[tuple[Box, list[Line]]]] = [[(cells[0], [])] * len(lefts) for _ in tops]
    words = [(number, word) for number, line in enumerate(lines) for word in line]
    for top, level in groupby(sorted(cells, key=lambda cell: cell[1]), lambda cell: cell[1]):
        row = list(level)
        box = outline(row)
        candidates = [(line, word) for line, word in words if word.is_within(box)]
        for cell in row:
            within = groupby((each for each in candidates if each[1].is_within(cell)), lambda each: each[0])
            content = cell, [[word for _, word in line] for _, line in within]
            columns = [number for number, left in enumerate(lefts) if cell[0] <= left < cell[2]]
            for covered in (band for band, edge in zip(bands, tops, strict=True) if top <= edge < cell[3]):
                for column in columns:
                    covered[column] = content
        placed = {id(word) for _, word in candidates if any(map(word.is_within, row))}
        words = [(line, word) for line, word in words if id(word) not in placed]
    # If some words fall in no cell, the ruled lines are a drawing and not a table.
    if words:
        return lay_out(lines)
    return [[row for number, band in enumerate(bands) for row in _rows(band, is_header=number == 0)]]


def _rows(band: list[tuple[Box, list[Line]]], *, is_header: bool) -> Table:
    """Returns a band as one row if its cells only wrap, and else as a row for each of its lines."""
    tall = [(box, lines) for box, lines in dict(band).items() if len(lines) > 1]
    has_numbers = any(all(_NUMBER.fullmatch(text_of(line)) for line in lines) for _, lines in tall)
    has_lists = not is_header and sum(_is_list(box, lines) for box, lines in tall) > 1
    if len(tall) < 2 or not (has_numbers or has_lists):
        return [[" ".join(map(text_of, lines)) for _, lines in band]]
    levels: Line = []
    for word in sorted((line[0] for _, lines in tall for line in lines), key=lambda word: word.top):
        if not levels or not word.is_level_with(levels[-1]):
            levels.append(word)
    rows = [[""] * len(band) for _ in levels]
    for column, (_, lines) in enumerate(band):
        for line in lines:
            distances = [abs(level.bottom - line[0].bottom) for level in levels]
            # A cell's only line belongs to all rows if it is set between two of them.
            is_shared = len(lines) == 1 and min(distances) > 0.3 * line[0].height
            for row in rows if is_shared else [rows[distances.index(min(distances))]]:
                row[column] = f"{row[column]} {text_of(line)}"
    return rows


def _is_list(cell: Box, lines: list[Line]) -> bool:
    """Returns whether each of a cell's lines ends although the next word would have fitted on it."""
    return all(
        (line[-1].right - line[0].left) + (below[0].right - below[0].left) + 1.5 * line[0].height
        < cell[2] - cell[0]
        for line, below in pairwise(lines)
    )
