"""Reads EPUB, RTF, OpenDocument and Office files, other than XLSX, with anydoc.

The text has their footnotes, comments, equations and speaker's notes. The older DOC, PPT and RTF give less:
10⁶ reads as `106`, and headers, footers, comments and text boxes can be missing without a word in `unread`. A
PPT has no page numbers, and its tables are read cell by cell. Save such a file in the present format where
that matters.
"""

# This module renders anydoc's document tree as Markdown, since anydoc's writer leaves merged cells blank and
# escapes the punctuation of names such as `max_retry`.

from collections.abc import Iterable

import anydoc

from indexer.files import markdown
from indexer.files.archives import open_archive
from indexer.files.document_markup import NEW_SLIDE, spelled_out, text_beside_the_body
from indexer.files.reading import ReadContext, paged, unreadable

_ROMAN_NUMERALS = [(100, "c"), (90, "xc"), (50, "l"), (40, "xl"), (10, "x"), (9, "ix"), (5, "v"), (4, "iv")]


def read_document(file: bytes, reading: ReadContext) -> str:
    """Reads a file by what it holds, since an RTF or a DOCX is often named `.doc`."""
    archive = open_archive(file, reading) if file.startswith(b"PK") else None
    try:
        document = anydoc.to_document(spelled_out(archive) if archive else file)
    except anydoc.UnsupportedError:
        raise unreadable("The file is damaged, is locked with a password, or is of another type.") from None
    except anydoc.EncryptedError:
        raise unreadable("The file is locked with a password or by DRM. Upload a copy without.") from None
    except anydoc.ResourceLimitError as error:
        raise unreadable(
            f"The file has more markup than its reader takes ({error.limit}). Split it."
        ) from None
    writer = _Writer(document, _read_pictures(document, reading))
    footnotes = [f"[^{writer.footnotes[note.id]}]: {writer.blocks(note.blocks)}" for note in document.notes]
    body, *slides = writer.blocks(document.blocks).split(NEW_SLIDE)
    return _paragraphs(
        [body + paged(slides), *footnotes, *(text_beside_the_body(archive) if archive else ())]
    )


def _read_pictures(document: anydoc.Document, reading: ReadContext) -> dict[int, str]:
    pictures = {each.id: each.data for each in document.assets if each.media_type.startswith("image/")}
    if embedded := len(document.assets) - len(pictures):
        reading.unread.append(f"Embedded files were left out ({embedded}).")
    if not pictures:
        return {}
    from indexer.files.ocr import read_pictures

    return dict(zip(pictures, read_pictures(pictures.values(), reading), strict=True))


class _Writer:
    def __init__(self, document: anydoc.Document, text_of_pictures: dict[int, str]) -> None:
        self.footnotes = {note.id: number for number, note in enumerate(document.notes, 1)}
        self._text_of_pictures = text_of_pictures

    def blocks(self, blocks: list[anydoc.Block] | None) -> str:
        return _paragraphs(map(self._block, blocks or []))

    def _block(self, block: anydoc.Block) -> str:
        if block.list:
            return self._list(block.list)
        if block.table:
            return self._table(block.table)
        match block.kind:
            case "heading":
                title = " ".join(self._inlines(block.content).split())
                return title and f"{'#' * (block.level or 1)} {title}"
            case "block_quote":
                return "\n".join(f"> {line}".rstrip() for line in self.blocks(block.blocks).splitlines())
            case "code_block":
                return f"```{block.lang or ''}\n{block.text}\n```"
            case "math":
                return f"$${block.text}$$"
        # A line that begins with "# " would otherwise be taken for a heading.
        return f"\n{self._inlines(block.content).strip()}".replace("\n# ", "\n\\# ")[1:]

    def _list(self, listing: anydoc.List) -> str:
        lines = []
        for number, item in enumerate(listing.items, listing.start):
            marker = item.marker_label or _marker(listing.marker, number)
            lines.append(f"{marker} {self.blocks(item.blocks)}".replace("\n\n", "\n").replace("\n", "\n   "))
        return "\n".join(lines)

    def _table(self, table: anydoc.Table) -> str:
        grid = table.grid
        cells = [[self.blocks(slot.cell.blocks) if slot.cell else "" for slot in row] for row in grid]
        has_table = any(
            block.table for row in grid for slot in row if slot.cell for block in slot.cell.blocks
        )
        if table.kind == "layout" or has_table:
            return _paragraphs(cell for row in cells for cell in row)
        for row, slots in zip(cells, grid, strict=True):
            for column, slot in enumerate(slots):
                if slot.origin_row is not None and slot.origin_col is not None:
                    row[column] = cells[slot.origin_row][slot.origin_col]
        return markdown.table(cells)

    def _inlines(self, inlines: list[anydoc.Inline] | None) -> str:
        return "".join(map(self._inline, inlines or []))

    def _inline(self, inline: anydoc.Inline) -> str:
        match inline.kind:
            case "text" if inline.style and inline.style.strike:
                return f"~~{inline.text}~~"
            case "link" if inline.target and inline.target.kind == "external":
                return f"[{self._inlines(inline.content)}]({inline.target.value})"
            case "link":
                return self._inlines(inline.content)
            case "image":
                asset = inline.source.asset_id if inline.source else None
                seen = "" if asset is None else self._text_of_pictures.pop(asset, "")
                return "".join(f" {text} " for text in (inline.alt, seen) if text)
            case "note_ref":
                return f"[^{self.footnotes.get(inline.note_id or '', '?')}]"
            case "line_break":
                return "\n"
            case "math":
                return f"${inline.text}$"
            case "checkbox":
                return f"{markdown.checkbox(bool(inline.checked))} "
        return inline.text or ""


def _marker(style: str, number: int) -> str:
    if style == "bullet":
        return "-"
    label = str(number)
    if style.endswith("alpha") and 1 <= number <= 26:
        label = chr(ord("a") + number - 1)
    elif style.endswith("roman") and number > 0:
        label = ""
        for value, numeral in [*_ROMAN_NUMERALS, (1, "i")]:
            times, number = divmod(number, value)
            label += numeral * times
    return f"{label.upper() if style.startswith('upper') else label}."


def _paragraphs(texts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, texts))
