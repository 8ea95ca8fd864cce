"""Reads PDF files, using PDFium for text, tablers for tables with ruled lines, and OCR for scans."""

import re
from collections.abc import Iterator
from itertools import groupby, pairwise

import pypdfium2
import tablers

from indexer.files.layout import Block, Box, Line, Table, Word, lay_out, outline, write_blocks
from indexer.files.ocr import LONGEST_SIDE, Scanner
from indexer.files.pdf_page import BREAK_HYPHEN, PdfPage
from indexer.files.reading import ReadContext, numbered, paged, unreadable
from indexer.files.right_to_left import in_reading_order

_LOCKED = (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY)
# Characters produced by fonts that have no Unicode mapping.
_GARBLED = re.compile("[\x00\x01\x03-\x08\x0e-\x1f\x80-\x9f\ue000-\uf8ff\ufffd]")
_MOST_GARBLED_SHARE = 0.25
# Pictures are read if they cover this share of a page, unless this many words are written over them.
_LEAST_SCANNED_SHARE, _WORDS_OF_A_TEXT_LAYER = 0.1, 20
_STARTS_OF_COMPOUNDS = ("anti", "cross", "non", "self", "well")
_BROKEN_WORD = re.compile(rf"(?<![\w-])([\w-]*+)[{BREAK_HYPHEN}\xad\u2010]\s(\w++)")


def read_pdf(file: bytes, reading: ReadContext) -> str:
    document = _open(file)
    if attached := document.count_attachments():
        reading.unread.append(f"Embedded files were left out ({attached}).")
    if document.get_formtype() == pypdfium2.raw.FORMTYPE_XFA_FULL:
        reading.unread.append("Its XFA form was left out. Print the form to a new PDF.")
    pages: dict[int, list[Block]] = {}
    damaged, scans = [], []
    with document, tablers.Document(bytes=file) as rulings:
        for index in range(len(document)):
            try:
                page = document[index]
            except pypdfium2.PdfiumError:
                damaged.append(index + 1)
                pages[index] = []
                continue
            content = PdfPage(page)
            lines = content.lines()
            text = "".join(word.text for line in lines for word in line)
            reading.count(len(text))
            if len(_GARBLED.findall(text)) > _MOST_GARBLED_SHARE * len(text):
                lines = []
            if _needs_ocr(page, content, lines):
                scans.append(index)
            content.add_fields(lines)
            tables = _ruled_tables(rulings, index, page, content) if lines else []
            pages[index] = [*_blocks(lines, tables), *content.comments()]
            page.close()
        if b"%%EOF" not in file[-2048:] and (damaged or not all(pages[n] or n in scans for n in pages)):
            raise unreadable("The PDF is damaged: its end is missing.")
        # OCR comes last, so that it is what is cut short if time runs out.
        _add_scans(document, scans, pages, reading)
    if damaged:
        reading.unread.append(f"The file is damaged at {numbered('page', damaged)}.")
    _continue_tables(list(pages.values()))
    return _join_broken_words(paged(map(write_blocks, pages.values())))


def _open(file: bytes) -> pypdfium2.PdfDocument:
    try:
        document = pypdfium2.PdfDocument(file)
    except pypdfium2.PdfiumError as error:
        if error.err_code in _LOCKED:
            raise unreadable("The PDF is locked with a password. Upload a copy without it.") from None
        raise unreadable("The file is not a PDF, or is damaged.") from None
    document.init_forms()
    return document


def _ruled_tables(
    rulings: tablers.Document, index: int, page: pypdfium2.PdfPage, content: PdfPage
) -> list[list[Box]]:
    """Returns the boxes of each table's cells."""
    _, low, _, high = page.get_bbox()
    height = high - low
    found = tablers.find_tables(rulings.get_page(index), extract_text=False, min_rows=2, min_columns=2)
    boxes = ([cell.bbox for cell in table.cells] for table in found)
    return [
        [content.place(left, height - bottom, right, height - top) for left, top, right, bottom in cells]
        for cells in boxes
    ]


def _blocks(lines: list[Line], tables: list[list[Box]]) -> Iterator[Block]:
    """Yields a page's paragraphs and tables. A ruled table is placed where its first word was drawn."""
    outlines = [outline(cells) for cells in tables]

    def table_of(word: Word) -> int | None:
        return next((number for number, box in enumerate(outlines) if word.is_within(box)), None)

    parts = [(number, list(words)) for line in lines for number, words in groupby(line, table_of)]
    done = set()
    for number, group in groupby(parts, lambda part: part[0]):
        if number is None:
            yield from lay_out([line for _, line in group])
        elif number not in done:
            done.add(number)
            yield from _fill_table(tables[number], [line for each, line in parts if each == number])


def _fill_table(cells: list[Box], lines: list[Line]) -> list[Block]:
    lefts, tops = (sorted({cell[side] for cell in cells}) for side in (0, 1))
    table: Table = [[""] * len(lefts) for _ in tops]
    words = [(number, word) for number, line in enumerate(lines) for word in line]
    for top, level in groupby(sorted(cells, key=lambda cell: cell[1]), lambda cell: cell[1]):
        row = list(level)
        box = outline(row)
        candidates = [(line, word) for line, word in words if word.is_within(box)]
        for cell in row:
            within = groupby((each for each in candidates if each[1].is_within(cell)), lambda each: each[0])
            text = " ".join(in_reading_order(" ".join(word.text for _, word in line)) for _, line in within)
            columns = [number for number, left in enumerate(lefts) if cell[0] <= left < cell[2]]
            for covered in (texts for texts, edge in zip(table, tops, strict=True) if top <= edge < cell[3]):
                for column in columns:
                    covered[column] = text
        placed = {id(word) for _, word in candidates if any(map(word.is_within, row))}
        words = [(line, word) for line, word in words if id(word) not in placed]
    # If some words fall in no cell, the ruled lines are a drawing and not a table.
    return lay_out(lines) if words else [table]


def _continue_tables(pages: list[list[Block]]) -> None:
    """Copies the header row to each table that continues from the previous page without one."""
    for before, page in pairwise(pages):
        # The page's number may stand below the table.
        last = next((each for each in before[::-1] if not isinstance(each, str) or len(each) > 30), "")
        first = page[0] if page else ""
        if isinstance(last, str) or isinstance(first, str) or len(last[0]) != len(first[0]):
            continue
        if first[0] != last[0] and any(re.search(r"\d", cell) for cell in first[0]):
            first.insert(0, last[0])


def _needs_ocr(page: pypdfium2.PdfPage, content: PdfPage, lines: list[Line]) -> bool:
    if not lines:
        return bool(pypdfium2.raw.FPDFPage_CountObjects(page))
    boxes = [content.place(*picture) for picture in content.pictures()]
    area = sum((right - left) * (bottom - top) for left, top, right, bottom in boxes)
    if area < _LEAST_SCANNED_SHARE * page.get_width() * page.get_height():
        return False
    return sum(any(map(word.is_within, boxes)) for line in lines for word in line) < _WORDS_OF_A_TEXT_LAYER


def _add_scans(
    document: pypdfium2.PdfDocument, indexes: list[int], pages: dict[int, list[Block]], reading: ReadContext
) -> None:
    scanner = Scanner(reading, "page")
    for index in indexes:
        if not scanner.has_time_for(index + 1):
            continue
        page = document[index]
        lines = scanner.scan(index + 1, page.render(scale=LONGEST_SIDE / max(page.get_size())).to_pil())
        page.close()
        # OCR also sees the text that the page has as text.
        known = _letters(write_blocks(pages[index]))
        pages[index] += lay_out([line for line in lines if _letters(*(w.text for w in line)) not in known])
    scanner.report()
    if indexes and not any(pages.values()) and not reading.unread:
        reading.unread.append("OCR found none either.")


def _letters(*texts: str) -> str:
    return re.sub(r"\W", "", "".join(texts)).casefold()


def _join_broken_words(text: str) -> str:
    """Rejoins words hyphenated at line ends, keeping the hyphen in names and known compounds."""
    known = set(re.findall(r"\w+(?:-\w+)*", _BROKEN_WORD.sub(" ", text).casefold()))

    def join(broken: re.Match[str]) -> str:
        start, end = broken[1], broken[2]
        joined, hyphenated = f"{start}{end}", f"{start}-{end}"
        if joined.casefold() in known or "\xad" in broken[0]:
            return joined
        is_one_word = joined.isalpha() and (joined.isupper() or joined[1:].islower())
        is_compound = (
            hyphenated.casefold() in known
            or {start.casefold(), end.casefold()} <= known
            or start.casefold() in _STARTS_OF_COMPOUNDS
        )
        return joined if is_one_word and not is_compound else hyphenated

    text = re.sub(r"(?<=\w)-\n(?=\w)", "-", _BROKEN_WORD.sub(join, text))
    return text.replace(BREAK_HYPHEN, "-")
