"""The text of HTML, PDF and DOCX files."""

import io
import re
import zipfile

import mammoth
import pypdfium2
from bs4 import BeautifulSoup
from markdownify import MarkdownConverter

from shared.errors import Invalid
from shared.notes.content import checked_text, decode, text_too_large
from shared.notes.paths import FileType

_UNSEEN = ["title", "script", "style", "template", "svg"]
_OFFICE_BEFORE_2007 = b"\xd0\xcf\x11\xe0"
# What a DOCX may unpack to, for its text and beside it.
_MARKUP_PER_TEXT_BYTE, _STYLE_BYTES = 8, 4 * 2**20
_PDF_LOCKED = (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY)


def read_file(kind: FileType, file: bytes, max_text_bytes: int) -> str:
    if kind == "pdf":
        text = _read_pdf(file, max_text_bytes)
    else:
        text = _to_markdown(_docx_as_html(file, max_text_bytes) if kind == "docx" else decode(file))
    if not re.search(r"\w", text):
        raise _unreadable("The file has no text. If it is a scan, run OCR on it and upload it again.")
    return checked_text(text, max_text_bytes)


def _read_pdf(file: bytes, max_text_bytes: int) -> str:
    try:
        document = pypdfium2.PdfDocument(file)
    except pypdfium2.PdfiumError as error:
        if error.err_code in _PDF_LOCKED:
            raise _unreadable("The PDF is locked with a password. Upload a copy without it.") from None
        raise _unreadable("The file is not a PDF, or is damaged.") from None
    pages, length = [], 0
    with document:
        for page in document:
            # PDFium marks a hyphen at the end of a line with one of these.
            pages.append(re.sub("[\x02\ufffe]", "", page.get_textpage().get_text_range()))
            page.close()
            length += len(pages[-1])
            if length > max_text_bytes:
                raise text_too_large(max_text_bytes)
    return "\n\n".join(pages).strip()


def _docx_as_html(file: bytes, max_text_bytes: int) -> str:
    if file.startswith(_OFFICE_BEFORE_2007):
        raise _unreadable("The file is locked with a password, or is an old .doc. Save it as a plain .docx.")
    with zipfile.ZipFile(io.BytesIO(file)) as archive:
        markup = sum(part.file_size for part in archive.infolist() if part.filename.endswith(".xml"))
    if markup > _MARKUP_PER_TEXT_BYTE * max_text_bytes + _STYLE_BYTES:
        raise text_too_large(max_text_bytes)
    html: str = mammoth.convert_to_html(
        io.BytesIO(file),
        convert_image=mammoth.images.img_element(lambda _image: {}),
        style_map="p[style-name='Title'] => h1:fresh",
    ).value
    return html


def _to_markdown(html: str) -> str:
    page = BeautifulSoup(html, "lxml")
    title = page.title.get_text(" ", strip=True) if page.title and not page.h1 else ""
    for element in page.find_all(_UNSEEN):
        element.extract()
    for image in page.find_all("img"):
        image.replace_with(str(image.get("alt", "")))
    converter = MarkdownConverter(heading_style="atx", escape_underscores=False, escape_asterisks=False)
    body = converter.convert_soup(page).strip()
    return f"# {title}\n\n{body}" if title and body else body


def _unreadable(cause: str) -> Invalid:
    return Invalid("unreadable", cause)
