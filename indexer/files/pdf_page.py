"""Extracts one PDF page's words, filled form fields, comments and pictures with PDFium."""

import ctypes
import math
import re
import sys
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise, repeat
from typing import Any

import pypdfium2
from pypdfium2 import raw

from indexer.files import markdown
from indexer.files.layout import Box, Line, Word, outline
from indexer.files.right_to_left import RIGHT_TO_LEFT, in_reading_order

# PDFium puts this in place of a hyphen at the end of a line, and drops the line break.
BREAK_HYPHEN = "\x02"

# Text is raised or lowered if it is this much smaller than its neighbour, and shifted by this share of it.
_SMALLER, _SHIFT = 0.9, 0.08
# By what PDFium sees between two runs. A ligature can be much narrower than its place.
_WIDEST_GAP_IN_A_WORD = {"": 0.75, "\n": 0.12, " ": -math.inf}
_TICKED_FIELDS = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
_NO_COMMENTS = (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP, raw.FPDF_ANNOT_WIDGET)


@dataclass(slots=True)
class _Run(Word):
    """Consecutive characters of one word that share a height and vertical position."""

    index: int
    """Index of the run's first character on the page."""
    separator: str
    """The space or line break that PDFium reports before the run, if any."""


class PdfPage:
    """One PDF page. Coordinates start at the top left, with the page rotated so that text runs rightwards."""

    def __init__(self, page: pypdfium2.PdfPage) -> None:
        self._page = page
        self._text = page.get_textpage()
        count = self._text.count_chars()
        codes = map(raw.FPDFText_GetUnicode, repeat(self._text.raw), range(count))
        self._characters = [chr(code) if code <= sys.maxunicode else "\ufffd" for code in codes]
        angles = [raw.FPDFText_GetCharAngle(self._text, index) for index in range(0, count, count // 15 + 1)]
        turns = [round(angle / (math.pi / 2)) % 4 for angle in angles]
        self._quarter_turns = max(turns, key=turns.count, default=0)

    def place(self, left: float, bottom: float, right: float, top: float) -> Box:
        """Converts a box from PDF coordinates to this class's rotated, top-left coordinates."""
        for _ in range(self._quarter_turns):
            left, bottom, right, top = -top, left, -bottom, right
        return left, -top, right, -bottom

    def lines(self) -> list[Line]:
        """Returns the page's lines in drawing order, which is nearly always the reading order."""
        lines: list[list[_Run]] = []
        for run in self._runs():
            if lines and _continues_line(lines[-1][-1], run):
                lines[-1].append(run)
            else:
                lines.append([run])
        bounds = pairwise([*(runs[0].index for runs in lines), self._text.count_chars()])
        return [
            self._as_drawn(range(*indexes))
            if RIGHT_TO_LEFT.search("".join(run.text for run in runs))
            else self._words(runs)
            for runs, indexes in zip(lines, bounds, strict=True)
        ]

    def add_fields(self, lines: list[Line]) -> None:
        """Inserts each filled form field into `lines`: beside its label, or else as a `name: value` line."""
        form, box = self._page.formenv, raw.FS_RECTF()
        for field in self._annotations() if form else ():
            kind = raw.FPDFAnnot_GetFormFieldType(form, field)
            value = _string(raw.FPDFAnnot_GetFormFieldValue, form, field)
            if kind in _TICKED_FIELDS:
                value = markdown.checkbox(bool(raw.FPDFAnnot_IsChecked(form, field)))
            if not value or kind == raw.FPDF_FORMFIELD_PUSHBUTTON:
                continue
            raw.FPDFAnnot_GetRect(field, box)
            # The line will be put into the order of reading, which undoes this.
            word = Word(in_reading_order(value), *self.place(box.left, box.bottom, box.right, box.top))
            labels = [(each, line) for line in lines for each in line if each.is_level_with(word)]
            if labels:
                label, line = min(labels, key=lambda found: _gap(found[0], word))
                word.top, word.bottom = label.top, label.bottom
                line.insert(sum(each.left < word.left for each in line), word)
            else:
                name = _string(raw.FPDFAnnot_GetFormFieldAlternateName, form, field)
                name = name or _string(raw.FPDFAnnot_GetFormFieldName, form, field)
                word.text = in_reading_order(f"{name}: {value}")
                lines.insert(
                    next((n for n, each in enumerate(lines) if each[0].top > word.top), len(lines)), [word]
                )

    def comments(self) -> list[str]:
        return [
            f"[Comment: {text}]"
            for each in self._annotations()
            if raw.FPDFAnnot_GetSubtype(each) not in _NO_COMMENTS
            and (text := _string(raw.FPDFAnnot_GetStringValue, each, b"Contents"))
        ]

    def pictures(self) -> Iterator[tuple[float, float, float, float]]:
        """Returns the boxes of the pictures in the PDF's own coordinates."""
        for picture in self._page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]):
            box, outer = picture.get_bounds(), picture.container
            while outer:
                box, outer = outer.get_matrix().on_rect(*box), outer.container
            yield box

    def _runs(self) -> Iterator[_Run]:
        # This loop runs for each character, and takes most of a PDF's time.
        text, box = self._text.raw, raw.FS_RECTF()
        pointer, edges = ctypes.byref(box), memoryview(box).cast("B").cast("f")
        run, separator, tolerance = None, "", 0.0
        for index, character in enumerate(self._characters):
            if character.isspace():
                separator = "\n" if separator == "\n" or character in "\r\n" else " "
                continue
            raw.FPDFText_GetLooseCharBox(text, index, pointer)
            left, top, right, bottom = edges
            if self._quarter_turns:
                left, top, right, bottom = self.place(left, bottom, right, top)
            else:
                top, bottom = -top, -bottom
            if run and not separator and abs(run.bottom - bottom) + abs(run.top - top) < tolerance:
                run.text += character
                if right > run.right:
                    run.right = right
            else:
                if run:
                    yield run
                run = _Run(character, left, top, right, bottom, index, separator)
                tolerance = 0.05 * (bottom - top)
            separator = "\n" if character == BREAK_HYPHEN else ""
        if run:
            yield run

    def _words(self, runs: list[_Run]) -> Line:
        """Joins the runs that touch into words, and marks those that are raised or lowered."""
        words: list[list[_Run]] = []
        for run in runs:
            before = words[-1][-1] if words else None
            if before and run.left - before.right < _WIDEST_GAP_IN_A_WORD[run.separator] * before.height:
                words[-1].append(run)
            else:
                words.append([run])
        for first, *rest in (word for word in words if len(word) > 1):
            for write, shifted in groupby(rest, partial(self._script_formatter, first)):
                first.text += write("".join(run.text for run in shifted))
            first.right = max(run.right for run in [first, *rest])
        return [word[0] for word in words]

    def _as_drawn(self, indexes: range) -> Line:
        """Orders a line's words and glyphs from left to right. PDFium reverses only some Arabic words."""
        glyphs = (
            Word(self._characters[index], *self.place(*self._text.get_charbox(index, loose=True)))
            for index in indexes
        )
        words = groupby(glyphs, lambda glyph: glyph.text.isspace())
        return sorted(
            (_word_as_drawn(list(word)) for is_gap, word in words if not is_gap), key=lambda w: w.left
        )

    def _script_formatter(self, first: _Run, run: _Run) -> Callable[[str], str]:
        """Returns the formatter for `run` (superscript, subscript or plain), by comparing it with `first`."""
        (size, baseline), (usual_size, usual_baseline) = map(
            self._size_and_baseline, (run.index, first.index)
        )
        if size >= _SMALLER * usual_size or abs(usual_baseline - baseline) < _SHIFT * usual_size:
            return str
        return markdown.raised if baseline < usual_baseline else markdown.lowered

    def _size_and_baseline(self, index: int) -> tuple[float, float]:
        matrix, x, y = raw.FS_MATRIX(), ctypes.c_double(), ctypes.c_double()
        raw.FPDFText_GetMatrix(self._text, index, matrix)
        raw.FPDFText_GetCharOrigin(self._text, index, x, y)
        size = raw.FPDFText_GetFontSize(self._text, index) * math.hypot(matrix.c, matrix.d)
        return size, self.place(x.value, y.value, x.value, y.value)[1]

    def _annotations(self) -> Iterator[Any]:
        for index in range(raw.FPDFPage_GetAnnotCount(self._page)):
            annotation = raw.FPDFPage_GetAnnot(self._page, index)
            if not raw.FPDFAnnot_GetFlags(annotation) & raw.FPDF_ANNOT_FLAG_HIDDEN:
                yield annotation
            raw.FPDFPage_CloseAnnot(annotation)


def _continues_line(before: _Run, run: _Run) -> bool:
    """Returns whether `run` continues the line of `before`. PDFium reports false breaks around exponents."""
    is_level, is_further = before.is_level_with(run), run.left > before.right - 0.5 * before.height
    if run.separator != "\n":
        return is_level or run.left > before.left - before.height
    return is_level and (is_further or bool(RIGHT_TO_LEFT.search(before.text + run.text)))


def _word_as_drawn(characters: list[Word]) -> Word:
    glyphs: list[Word] = []
    marks = [each for each in characters[1:] if unicodedata.combining(each.text)]
    for each in (each for each in characters if each is characters[0] or each not in marks):
        if glyphs and (glyphs[-1].left, glyphs[-1].right) == (each.left, each.right):
            glyphs[-1].text += each.text
        else:
            glyphs.append(each)
    for glyph in (glyph for glyph in glyphs if RIGHT_TO_LEFT.match(glyph.text)):
        # A ligature's letters come in the direction of their word, and a lam is read before its alef.
        letters = glyph.text[::-1] if glyphs[0].left > glyphs[-1].left else glyph.text
        glyph.text = re.sub("^(\u0644)([\u0622\u0623\u0625\u0627])$", r"\2\1", letters)
    for mark in marks:
        letter = min(glyphs, key=lambda each: abs(each.left + each.right - mark.left - mark.right))
        letter.text = mark.text + letter.text
    glyphs.sort(key=lambda each: each.left + each.right)
    return Word("".join(each.text for each in glyphs), *outline([each.box for each in glyphs]))


def _gap(one: Word, other: Word) -> float:
    return max(one.left - other.right, other.left - one.right)


def _string(getter: Callable[..., int], *arguments: object) -> str:
    """Reads a string from a PDFium getter, which is called once for the length and once for the text."""
    length = getter(*arguments, None, 0)
    buffer = ctypes.create_string_buffer(length)
    getter(*arguments, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), length)
    return " ".join(buffer.raw.decode("utf-16-le", "replace").rstrip("\0").split())
