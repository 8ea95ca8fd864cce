"""Reads a file of any known type. Call it in a child process, since a file can hang or crash its reader."""

import re
from pathlib import Path

from indexer.files.reading import ReadContext, unreadable
from shared.notes.content import FileText, checked_text
from shared.notes.paths import PLAIN_TYPES, FileType, file_type


def read_file(name: str, file: bytes, max_text_bytes: int, seconds: float) -> FileText:
    """Extracts a file's text, choosing the reader by its extension. Raises `ApiError` if it is unreadable.

    `seconds` is how long the caller will wait. OCR stops in time for that, and leaves the rest unread.
    """
    kind, reading = _real_type(name, file), ReadContext(max_text_bytes, seconds)
    text = checked_text(_read(kind, file, reading), max_text_bytes)
    if kind not in PLAIN_TYPES and not re.search(r"\w", text):
        # A photograph without words is no fault, unlike a document without any.
        if kind != "image":
            raise unreadable(" ".join(["The file has no text.", *reading.unread]))
        reading.unread = reading.unread or ["OCR found no text in the picture."]
    return FileText(text, " ".join(reading.unread) or None, reading.url, reading.title)


def read_file_at(name: str, copy: Path, max_text_bytes: int, seconds: float) -> FileText:
    """Calls `read_file` on the contents of the file at `copy`."""
    return read_file(name, copy.read_bytes(), max_text_bytes, seconds)


def _real_type(name: str, file: bytes) -> FileType:
    """Many programs' "export to Word" or "to Excel" writes a web page or a CSV under that ending."""
    if name.lower().endswith((".doc", ".xls")) and not file.startswith((b"\xd0\xcf", b"PK", b"{\\rtf")):
        if re.search(rb"(?im)^MIME-Version:", file[:1000]):
            return "eml"
        if re.search(rb"(?i)<(html|table)\b", file[:4000]):
            return "html"
        if name.lower().endswith(".xls") and re.match(rb"[^<\n]*[\t,;]", file[:1000]):
            return "csv"
    return file_type(name)


def _read(kind: FileType, file: bytes, reading: ReadContext) -> str:
    # Each import is here so that a process loads only the libraries that its files need.
    match kind:
        case "pdf":
            from indexer.files.pdf import read_pdf

            return read_pdf(file, reading)
        case "docx" | "pptx" | "epub" | "office":
            from indexer.files.documents import read_document

            return read_document(file, reading)
        case "eml" | "msg":
            from indexer.files.mail import read_eml, read_msg

            return (read_eml if kind == "eml" else read_msg)(file, reading)
        case "notebook":
            from indexer.files.notebooks import read_notebook

            return read_notebook(reading.decode(file), reading)
        case "subtitles":
            from indexer.files.subtitles import read_subtitles

            return read_subtitles(reading.decode(file))
        case "xlsx":
            from indexer.files.workbooks import read_workbook

            return read_workbook(file, reading)
        case "csv":
            from indexer.files.delimited import read_delimited

            return read_delimited(reading.decode(file))
        case "html":
            from indexer.files.web_pages import read_web_page

            return read_web_page(file, reading)
        case "image":
            from indexer.files.ocr import read_image

            return read_image(file, reading)
        case _:
            return reading.decode(file)
