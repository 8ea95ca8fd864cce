"""Makes PDF, Office and EPUB files with the libraries that other programs make them with,
and reads them.
"""

import io
import zipfile
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import SimpleDocTemplate

from indexer.files.readers import read_file

SAMPLES = Path(__file__).with_name("samples")


def read(name, file, seconds=600):
    return read_file(name, file.encode() if isinstance(file, str) else file, 10**6, seconds)


def text(name, file):
    """The text of a file that must be read whole, without the mark that ends its last page."""
    found = read(name, file)
    assert found.unread is None
    return found.text.removesuffix("\n\f\n")


def saved(document, *arguments):
    file = io.BytesIO()
    document.save(file, *arguments)
    return file.getvalue()


def drawn_pdf(*pages):
    """Each page is a function that draws on it."""
    canvas = Canvas(io.BytesIO())
    for draw in pages:
        draw(canvas)
        canvas.showPage()
    return canvas.getpdfdata()


def flowed_pdf(*flowables):
    file = io.BytesIO()
    SimpleDocTemplate(file).build(list(flowables))
    return file.getvalue()


def typed(*lines):
    def draw(canvas):
        for number, line in enumerate(lines):
            canvas.drawString(72, 780 - 14 * number, line)

    return draw


def scanned(line):
    return lambda canvas: canvas.drawImage(ImageReader(picture(line)), 40, 400, 500, 250)


def picture(line, mode="RGB", background="white"):
    image = Image.new(mode, (600, 300), background)
    ImageDraw.Draw(image).text((20, 40), line, "black", ImageFont.load_default(32))
    return image


def epub(*chapters):
    """The chapters are stored in the reverse of their order."""
    numbers = range(len(chapters))
    items = "".join(f'<item id="c{n}" href="{n}.xhtml" media-type="application/xhtml+xml"/>' for n in numbers)
    spine = "".join(f'<itemref idref="c{n}"/>' for n in numbers)
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as book:
        book.writestr("mimetype", "application/epub+zip")
        book.writestr(
            "META-INF/container.xml",
            '<container xmlns="urn:oasis:names:tc:opendocument:xmlns:container">'
            '<rootfiles><rootfile full-path="book.opf"/></rootfiles></container>',
        )
        book.writestr(
            "book.opf",
            '<package xmlns="http://www.idpf.org/2007/opf">'
            f"<manifest>{items}</manifest><spine>{spine}</spine></package>",
        )
        for n in reversed(numbers):
            page = f'<html xmlns="http://www.w3.org/1999/xhtml"><body>{chapters[n]}</body></html>'
            book.writestr(f"{n}.xhtml", page)
    return file.getvalue()
