"""Reads PDF files, using PDFium for text, tablers for ruled tables, LiteParse for columns, and OCR.

- Columns of prose are read one after the other. Other text comes in the order in which it was drawn.
- A running header or footer is kept once, and page numbers are dropped.
- A sentence that runs on to the next page stays on the page where it begins, if its rest has at most 300
  characters.
- A table without rules is recognised from three columns on. A wrapped cell in it becomes a row of its own.
- A hyphen at the end of a line is dropped, except in names such as `OPS-4117` and in words that the document
  spells with one.

A PDF has no headings, and its footnotes stay where they were drawn. Fractions and sums lose their layout.
Arabic and Hebrew are put into the order of reading, but Arabic with vowel marks can come out in pieces.
"""

import re
from collections.abc import Iterator
from itertools import chain, groupby, pairwise
from operator import ne

import pypdfium2
import tablers

from indexer.files.layout import Block, Box, Line, Word, lay_out, outline, write_blocks
from indexer.files.ocr import LONGEST_SIDE, Scanner
from indexer.files.page_order import PAGES_AT_ONCE, Page, PageOrder
from indexer.files.pdf_page import BREAK_HYPHEN, PdfPage
from indexer.files.reading import ReadContext, numbered, paged, unreadable
from indexer.files.ruled_tables import fill_table, with_header_above, without_title

_LOCKED = (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY)
# Characters produced by fonts that have no Unicode mapping.
_GARBLED = re.compile("[\x00\x01\x03-\x08\x0e-\x1f\x80-\x9f\ue000-\uf8ff\ufffd]")
_MOST_GARBLED_SHARE = 0.25
# Pictures are read if they cover this share of a page, unless this many words are written over them.
_LEAST_SCANNED_SHARE, _WORDS_OF_A_TEXT_LAYER = 0.1, 20
_OPEN_SENTENCE = re.compile(rf"(?:\S+ ){{4}}\S*(?:[^\W\d]|[,{BREAK_HYPHEN}-])\Z")
_REST_OF_SENTENCE = re.compile(r"(?!\d+[.)] )\w.{0,300}?[^\W\d][.!?](?!\S)", re.DOTALL)
_STARTS_OF_COMPOUNDS = ("anti", "cross", "non", "self", "well")
_BROKEN_WORD = re.compile(rf"(?<![\w-])([\w-]*+)[{BREAK_HYPHEN}\xad\u2010]\s(\w++)")


def read_pdf(file: bytes, reading: ReadContext) -> str:
    document = _open(file)
    if attached := document.count_attachments():
        reading.unread.append(f"Embedded files were left out ({attached}).")
    if document.get_formtype() == pypdfium2.raw.FORMTYPE_XFA_FULL:
        reading.unread.append("Its XFA form was left out. Print the form to a new PDF.")
    pages: dict[int, list[Block]] = {}
    headers: dict[int, list[str]] = {}
    damaged, scans, order = [], [], PageOrder()
    with document, tablers.Document(bytes=file) as rulings:
        for start in range(0, len(document), PAGES_AT_ONCE):
            batch: dict[int, Page] = {}
            for index in range(start, min(start + PAGES_AT_ONCE, len(document))):
                pages[index] = []
                try:
                    page = document[index]
                except pypdfium2.PdfiumError:
                    damaged.append(index + 1)
                    continue
                content = PdfPage(page)
                lines = _legible_lines(content, reading)
                if _needs_ocr(page, content, lines):
                    scans.append(index)
                content.add_fields(lines)
                tables = _ruled_tables(rulings, index, page, content) if lines else []
                batch[index] = Page(lines, content.place(*page.get_bbox()), tables)
                pages[index] += content.comments()
                page.close()
            order.arrange(list(batch.values()))
            for index, each in batch.items():
                pages[index][:0], headers[index] = _blocks(each), each.headers
        if b"%%EOF" not in file[-2048:] and not all(pages[n] or n in scans for n in pages):
            raise unreadable("The PDF is damaged: its end is missing.")
        # OCR comes last, so that it is what is cut short if time runs out.
        _add_scans(document, scans, pages, headers, reading)
    if damaged:
        reading.unread.append(f"The file is damaged at {numbered('page', damaged)}.")
    for before, after in pairwise(pages.values()):
        _continue_table(before, after)
        _finish_sentence(before, after)
    return _join_broken_words(paged(write_blocks([*headers.get(n, ()), *pages[n]]) for n in pages))


def _legible_lines(content: PdfPage, reading: ReadContext) -> list[Line]:
    lines = content.lines()
    text = "".join(word.text for line in lines for word in line)
    reading.count(len(text))
    return [] if len(_GARBLED.findall(text)) > _MOST_GARBLED_SHARE * len(text) else lines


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
    if not any(page.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_PATH])):
        return []
    _, low, _, high = page.get_bbox()
    height = high - low
    found = tablers.find_tables(rulings.get_page(index), extract_text=False, min_rows=2, min_columns=2)
    boxes = ([cell.bbox for cell in table.cells] for table in found)
    return [
        [content.place(left, height - bottom, right, height - top) for left, top, right, bottom in cells]
        for cells in boxes
    ]


def _blocks(page: Page) -> Iterator[Block]:
    """Yields a page's paragraphs and tables. A ruled table is placed where its first word was drawn."""
    lines = page.lines
    tables = [without_title(cells) for cells in page.tables]
    outlines = [outline(cells) for cells in tables]
    loose = [line for line in lines if not any(map(line[0].is_within, outlines))]
    tables = [with_header_above(cells, loose) for cells in tables]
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
            yield from fill_table(tables[number], [line for each, line in parts if each == number])


def _continue_table(before: list[Block], page: list[Block]) -> None:
    """Copies the header row to a table that continues from the previous page without one."""
    # A footnote, or text that was drawn late, may come after the table.
    last = next((each for each in before[::-1] if not isinstance(each, str)), "")
    first = page[0] if page else ""
    if isinstance(last, str) or isinstance(first, str) or len(last[0]) != len(first[0]):
        return
    # A row of data has numbers in the same columns as the row before it, which a new header seldom has.
    numbers, before_it = ([bool(re.search(r"\d", cell)) for cell in row] for row in (first[0], last[-1]))
    if first[0] != last[0] and any(numbers) and sum(map(ne, numbers, before_it)) <= len(numbers) / 3:
        first.insert(0, last[0])


def _finish_sentence(before: list[Block], page: list[Block]) -> None:
    """Moves the end of a sentence back to the page where it begins, so that one chunk can hold all of it."""
    if not (before and page and isinstance(last := before[-1], str) and isinstance(first := page[0], str)):
        return
    rest = _REST_OF_SENTENCE.match(first)
    if rest and not first[0].isupper() and _OPEN_SENTENCE.search(last[-200:]):
        before[-1] = f"{last} {rest[0]}"
        page[:1] = filter(None, [first[rest.end() :].lstrip()])


def _needs_ocr(page: pypdfium2.PdfPage, content: PdfPage, lines: list[Line]) -> bool:
    if not lines:
        return bool(pypdfium2.raw.FPDFPage_CountObjects(page))
    boxes = [content.place(*picture) for picture in content.pictures()]
    area = sum((right - left) * (bottom - top) for left, top, right, bottom in boxes)
    if area < _LEAST_SCANNED_SHARE * page.get_width() * page.get_height():
        return False
    return sum(any(map(word.is_within, boxes)) for line in lines for word in line) < _WORDS_OF_A_TEXT_LAYER


def _add_scans(
    document: pypdfium2.PdfDocument,
    indexes: list[int],
    pages: dict[int, list[Block]],
    headers: dict[int, list[str]],
    reading: ReadContext,
) -> None:
    scanner, order = Scanner(reading, "page"), PageOrder()
    for start in range(0, len(indexes), PAGES_AT_ONCE):
        batch: dict[int, Page] = {}
        for index in (
            each for each in indexes[start : start + PAGES_AT_ONCE] if scanner.has_time_for(each + 1)
        ):
            page = document[index]
            scan = scanner.scan(index + 1, page.render(scale=LONGEST_SIDE / max(page.get_size())).to_pil())
            page.close()
            # OCR also sees the text that the page has as text.
            known = _letters(write_blocks([*chain(*headers.values()), *pages[index]]))
            scan.lines = [line for line in scan.lines if _letters(*(w.text for w in line)) not in known]
            batch[index] = scan
        order.arrange(list(batch.values()))
        for index, scan in batch.items():
            pages[index] += lay_out(scan.lines)
            headers[index] += scan.headers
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
