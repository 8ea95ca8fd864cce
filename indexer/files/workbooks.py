"""Reads XLSX files row by row with openpyxl, each sheet as a table under its name.

A second table lower on the same sheet gets the first one's header. Hidden sheets, and formulas with no saved
result, are left out and named in the note's `unread`.
"""

import io
import re
from datetime import datetime, time
from typing import Any
from zipfile import ZipFile

import openpyxl
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.utils import range_boundaries

from indexer.files import markdown
from indexer.files.archives import attribute, open_archive, parse_part, related_links, related_parts, text_of
from indexer.files.reading import ReadContext

# openpyxl gives merged cells and comments only if it loads a whole sheet, at about 50 times its size.
_MERGED_RANGE = re.compile(rb"""mergeCell ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_FORMULA_WITHOUT_VALUE = re.compile(rb'<c (?![^>]*t="str")[^>]*><f[^>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')
_STRICT = b"purl.oclc.org/ooxml"
_LINK = re.compile(rb"<(?:\w+:)?hyperlink [^>]*>")
_CURRENCY = re.compile(r'\[\$([^]-]+)|(?<!\[)([$€£¥₹₩])|"\s*([^"\s-][^"]*)"')
_NOT_DIGITS_OF_A_FORMAT = re.compile(r'"[^"]*"|\[[^]]*]|[\\_*].')


def read_workbook(file: bytes, reading: ReadContext) -> str:
    archive = open_archive(file, reading)
    if _STRICT in archive.read("_rels/.rels"):
        file = _as_transitional(archive)
    parts = _parts_of_sheets(archive)
    workbook = openpyxl.load_workbook(io.BytesIO(file), read_only=True, data_only=True, rich_text=True)
    sections = []
    for sheet in workbook.worksheets:
        if sheet.sheet_state != "visible":
            reading.unread.append(f"The hidden sheet “{sheet.title}” was left out.")
            continue
        rows, markup = _rows(sheet, reading), archive.read(parts[sheet.title])
        _add_links(rows, markup, related_links(archive, parts[sheet.title], "hyperlink"), reading)
        for merged in _MERGED_RANGE.findall(markup):
            _repeat_merged_cell(rows, merged.decode(), reading)
        _add_comments(rows, archive, parts[sheet.title])
        if _FORMULA_WITHOUT_VALUE.search(markup):
            reading.unread.append(
                f"Formulas in “{sheet.title}” have no saved result. Save the file from a spreadsheet program."
            )
        if table := markdown.table(rows):
            sections.append(f"## {sheet.title}\n\n{table}")
    return "\n\n".join(sections)


def _as_transitional(archive: ZipFile) -> bytes:
    """Gives a Strict Open XML workbook the namespaces of the usual kind, which alone openpyxl knows."""
    copy = io.BytesIO()
    with ZipFile(copy, "w") as target:
        for part in dict.fromkeys(archive.namelist()):
            content = re.sub(
                rb"http://purl\.oclc\.org/ooxml/(\w+)/",
                rb"http://schemas.openxmlformats.org/\1/2006/",
                archive.read(part),
            )
            target.writestr(part, content)
    return copy.getvalue()


def _parts_of_sheets(archive: ZipFile) -> dict[str, str]:
    (workbook,) = related_parts(archive, "", "officeDocument").values()
    parts = related_parts(archive, workbook, "worksheet")
    sheets = parse_part(archive, workbook).iter("{*}sheet")
    return {attribute(sheet, "name"): parts.get(attribute(sheet, "id"), "") for sheet in sheets}


def _rows(sheet: Any, reading: ReadContext) -> list[list[str]]:
    # The size that a sheet declares is often wrong, and would cut it short or pad it.
    sheet.reset_dimensions()
    rows = []
    for cells in sheet.iter_rows():
        row = ["" if cell.value is None else _as_shown(cell) for cell in cells]
        while row and not row[-1]:
            row.pop()
        reading.count(sum(map(len, row)) + len(row))
        rows.append(row)
    return rows


def _as_shown(cell: Any) -> str:
    match value := cell.value:
        case bool():
            return str(value).upper()
        case int() | float():
            return _number_as_shown(value, cell.number_format)
        case datetime() if value.time() == time():
            return value.date().isoformat()
        case CellRichText():
            value = "".join(map(_run_as_shown, value))
    # Excel writes a control character, such as a carriage return, as `_x000D_`.
    return re.sub(r"_x00[01][\dA-Fa-f]_", " ", str(value))


def _run_as_shown(run: str | TextBlock) -> str:
    position = run.font.vertAlign if isinstance(run, TextBlock) else None
    if position == "superscript":
        return markdown.raised(str(run))
    return markdown.lowered(str(run)) if position == "subscript" else str(run)


def _number_as_shown(number: float, number_format: str) -> str:
    """Formats a number as its cell shows it, keeping percent signs, units, and leading or trailing zeros."""
    if number_format == "General":
        return f"{number:.15g}"
    positive = number_format.partition(";")[0]
    digits = _NOT_DIGITS_OF_A_FORMAT.sub("", positive)
    shown = f"{100 * number if '%' in digits else number:.15g}"
    if "e" not in shown and "E" not in digits and (places := re.search(r"(0+)(?:\.(0+))?", digits)):
        whole, _, fraction = shown.partition(".")
        fraction = fraction.ljust(len(places[2] or ""), "0")
        shown = whole.zfill(len(places[1])) + (f".{fraction}" if fraction else "")
    if "%" in digits:
        return f"{shown}%"
    if unit := _CURRENCY.search(positive):
        sign = next(filter(None, unit.groups())).strip()
        return f"{shown} {sign}" if re.search("[#0]", positive[: unit.start()]) else f"{sign}{shown}"
    return shown


def _repeat_merged_cell(rows: list[list[str]], merged: str, reading: ReadContext) -> None:
    left, top, right, bottom = (bound or 1 for bound in range_boundaries(merged))
    if top > len(rows) or left > len(rows[top - 1]):
        return
    value = rows[top - 1][left - 1]
    for row in rows[top - 1 : bottom]:
        reading.count((len(value) + 1) * (right - left + (row is not rows[top - 1])))
        row.extend([""] * (right - len(row)))
        row[left - 1 : right] = [value] * (right - left + 1)


def _add_links(rows: list[list[str]], markup: bytes, addresses: dict[str, str], reading: ReadContext) -> None:
    for link in _LINK.findall(markup) if addresses else ():
        given = dict(re.findall(r"""(\w+)=["']([^"']*)""", link.decode()))
        column, row = (bound or 1 for bound in range_boundaries(given["ref"])[:2])
        address = addresses.get(given.get("id", ""))
        if address and row <= len(rows) and column <= len(rows[row - 1]):
            reading.count(len(address))
            if (shown := rows[row - 1][column - 1]) != address.removeprefix("mailto:"):
                rows[row - 1][column - 1] = f"[{shown}]({address})"


def _add_comments(rows: list[list[str]], archive: ZipFile, sheet_part: str) -> None:
    for part in related_parts(archive, sheet_part, "comments").values():
        for comment in parse_part(archive, part).iter("{*}comment"):
            column, row = (bound or 1 for bound in range_boundaries(attribute(comment, "ref"))[:2])
            rows.extend([] for _ in range(row - len(rows)))
            rows[row - 1].extend([""] * (column - len(rows[row - 1])))
            rows[row - 1][column - 1] += f" [Comment: {text_of(comment)}]"
