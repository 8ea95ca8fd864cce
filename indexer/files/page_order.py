"""Finds the columns and the running headers of pages with LiteParse, for PDF files and OCR.

LiteParse takes only PDFs, and its own text loses superscripts, checkboxes and some hyphens. So it is given a
PDF made of the lines that we have read, and only the places and the order of its blocks are used.
"""

import ctypes
import io
import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from statistics import median

import pypdfium2
from liteparse import LiteParse
from pypdfium2 import raw

from indexer.files.layout import Box, Line, Word, cells_of, outline, text_of

# Running headers are recognised among this many pages at a time, which bounds the words in memory.
PAGES_AT_ONCE = 32

_LONGEST_SIDE_POINTS = 842
_MARGIN_SHARE = 0.15
# A line of prose is this many times as wide as high.
_LEAST_PROSE_WIDTH = 10
# Lines run across columns if they go back to the next line of a block on their left this often.
_LEAST_STEPS_BACK = 2
_OF_ALL = r"\d+(\s*(/|of|von|de|sur)\s*\d+)?"
_PAGE_NUMBER = re.compile(
    rf"^\W*{_OF_ALL}\W*$|(\b(page|p\.|seite|p[aá]gina)|第)\s*{_OF_ALL}|[|·•–—-] \d+$|^\d+ [|·•–—-]",
    re.IGNORECASE,
)


@dataclass(slots=True)
class Page:
    lines: list[Line]
    box: Box
    tables: list[list[Box]] = field(default_factory=list)
    """The boxes of the cells of each ruled table."""
    headers: list[str] = field(default_factory=list)
    """The running headers and footers that no earlier page had."""


class PageOrder:
    """Puts the lines of one file's pages into reading order, and takes out their running headers."""

    def __init__(self) -> None:
        self._parser = LiteParse(ocr_enabled=False, quiet=True, output_format="markdown", extract_blocks=True)
        self._headers_seen: set[str] = set()

    def arrange(self, pages: list[Page]) -> None:
        """Changes the pages in place. Call it with consecutive pages, up to `PAGES_AT_ONCE` at a time."""
        if not (pages := [page for page in pages if page.lines]):
            return
        blocks = self._blocks(pages)
        margins = [_margin_lines(page) for page in pages]
        left_out = Counter(
            text
            for lines, boxes in zip(margins, blocks, strict=True)
            for text in {_unnumbered(line) for line in lines if _block_of(line[0], boxes) is None}
        )
        running = self._headers_seen | {text for text, count in left_out.items() if count > 1}
        for page, lines, boxes in zip(pages, margins, blocks, strict=True):
            headers = [line for line in lines if _unnumbered(line) in running]
            for line in headers if len(headers) < len(page.lines) else ():
                page.lines.remove(line)
                if (text := _unnumbered(line)) and text not in self._headers_seen:
                    page.headers.append(text_of(line))
                self._headers_seen.add(text)
            page.lines = _by_column(page, boxes)

    def _blocks(self, pages: list[Page]) -> list[list[tuple[Box, str]]]:
        """Returns the box and kind of each page's blocks, in reading order. Running headers are in none."""
        file = io.BytesIO()
        with pypdfium2.PdfDocument.new() as document:
            for page in pages:
                _draw(document, page)
            document.save(file)
        found: list[list[tuple[Box, str]]] = []
        for page, parsed in zip(pages, self._parser.parse(file.getvalue()).pages, strict=True):
            (left, top, _, _), scale = page.box, _scale(page)
            placed = [(each.bbox, each.kind) for each in parsed.blocks or () if each.bbox]
            found.append([])
            for box, kind in placed:
                x, y = left + box.x / scale, top + box.y / scale
                found[-1].append(((x, y, x + box.width / scale, y + box.height / scale), kind))
        return found


def _scale(page: Page) -> float:
    left, top, right, bottom = page.box
    return _LONGEST_SIDE_POINTS / max(right - left, bottom - top)


def _draw(document: pypdfium2.PdfDocument, page: Page) -> None:
    """Adds a page with the same lines in Helvetica. A Latin letter stands in for each one that it lacks."""
    (left, top, right, bottom), scale = page.box, _scale(page)
    drawn = document.new_page((right - left) * scale, (bottom - top) * scale)
    usual = median(line[0].height for line in page.lines)
    edges = [ctypes.c_float() for _ in range(4)]
    for cell in (cell for line in page.lines for cell in cells_of(line)):
        text = re.sub(r"[^ -~]", lambda letter: chr(ord("a") + ord(letter[0]) % 26), cell.text)
        # OCR's boxes vary in height, and LiteParse ends a paragraph where the size changes.
        size = 0.85 * scale * (usual if abs(cell.height - usual) < usual / 4 else cell.height)
        item = raw.FPDFPageObj_NewTextObj(document, b"Helvetica", size)
        encoded = ctypes.create_string_buffer(f"{text}\0".encode("utf-16-le"))
        raw.FPDFText_SetText(item, ctypes.cast(encoded, raw.FPDF_WIDESTRING))
        raw.FPDFPageObj_GetBounds(item, *edges)
        stretch = (cell.right - cell.left) * scale / (edges[2].value or 1)
        x, y = (cell.left - left) * scale, (bottom - cell.bottom) * scale + 0.25 * size
        raw.FPDFPageObj_Transform(item, stretch, 0, 0, 1, x, y)
        raw.FPDFPage_InsertObject(drawn, item)
    drawn.gen_content()
    drawn.close()


def _margin_lines(page: Page) -> list[Line]:
    """Returns the lines at a page's top and bottom that stand apart from its body, as a table's do not."""
    _, top, _, bottom = page.box
    margin = _MARGIN_SHARE * (bottom - top)
    lines = sorted(page.lines, key=lambda line: line[0].top)
    found: list[Line] = []
    for inwards in (lines, lines[::-1]):
        apart = 0
        for number, line in enumerate(inwards):
            word, following = line[0], inwards[number + 1 : number + 2]
            is_ruled = any(word.is_within(cell) for cells in page.tables for cell in cells)
            if is_ruled or top + margin < word.top < bottom - margin:
                break
            if not following or abs(following[0][0].top - word.top) > 2 * word.height:
                apart = number + 1
        found += [line for line in inwards[:apart] if line not in found]
    return found


def _unnumbered(line: Line) -> str:
    return " ".join(_PAGE_NUMBER.sub("", cell.text) for cell in cells_of(line)).strip()


def _block_of(word: Word, blocks: list[tuple[Box, str]]) -> int | None:
    return next((number for number, (box, _) in enumerate(blocks) if word.is_within(box)), None)


def _by_column(page: Page, blocks: list[tuple[Box, str]]) -> list[Line]:
    """Sorts lines by their blocks if they run across columns of prose.

    Otherwise they stay in the order in which they were drawn: LiteParse also takes some tables for columns.
    """
    ruled = [outline(cells) for cells in page.tables]
    placed = [[(_block_of(cell, blocks), cell) for cell in cells_of(line)] for line in page.lines]
    visits = [
        (number, cell)
        for line in placed
        for number, cell in line
        if number is not None
        and blocks[number][1] != "table"
        and cell.right - cell.left >= _LEAST_PROSE_WIDTH * cell.height
        and not any(map(cell.is_within, ruled))
    ]
    steps_back = sum(
        block < block_before and cell.right < before.left and abs(cell.top - before.top) < 3 * cell.height
        for (block_before, before), (block, cell) in pairwise(visits)
    )
    if steps_back < _LEAST_STEPS_BACK:
        return page.lines
    prose, parts, place = {number for number, _ in visits}, [], 0
    for line, cells in zip(page.lines, placed, strict=True):
        split = [(cells[0][0], line)]
        if any(number in prose for number, _ in cells):
            split = [(n, [cell for _, cell in part]) for n, part in groupby(cells, lambda each: each[0])]
        for number, part in split:
            place = place if number is None else number
            parts.append((place, part))
    return [line for _, line in sorted(parts, key=lambda part: part[0])]
