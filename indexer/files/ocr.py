"""Reads the text in pictures with RapidOCR, whose models come in its package.

OCR also reads the pages of a PDF that have no usable text, and the pictures of 60,000 pixels or more in a
document. It runs on the CPU, and knows the Latin, Chinese and Japanese scripts. A picture is scaled down to
1,600 pixels, and turned upright if its Latin text runs sideways.

No page is started after three quarters of `ANABRANCH_NOTE_READ_SECONDS`. For long scans, raise that setting
and rebuild the index.
"""

import io
from collections.abc import Iterable
from functools import cache
from typing import Any

from pi_heif import register_heif_opener
from PIL import Image, ImageOps, ImageSequence

from indexer.files.layout import Word, lay_out, write_blocks
from indexer.files.page_order import Page, PageOrder
from indexer.files.reading import ReadContext, numbered

# The longest side that OCR works at. Its memory grows with a picture's area, to about 800 MiB at this one.
LONGEST_SIDE = 1600
_THREADS = 2
_LEAST_SCORE = 0.7
# A script that the model does not know comes out as a few characters in a long box, with a good score.
_LEAST_CHARACTERS_PER_HEIGHT = 0.6
_MOST_ILLEGIBLE_SHARE = 0.15
# A smaller picture in a document is an icon or a logo.
_LEAST_PIXELS = 60_000
_FORMATS = ["PNG", "JPEG", "TIFF", "WEBP", "GIF", "BMP", "HEIF"]

register_heif_opener()


class Scanner:
    """Runs OCR on the pages or pictures of one file, and records those that it could not read fully."""

    def __init__(self, reading: ReadContext, noun: str) -> None:
        self._reading = reading
        self._noun = noun
        self._late: list[int] = []
        self._illegible: list[int] = []
        self._failed: list[int] = []

    def has_time_for(self, number: int) -> bool:
        if not (has_time := self._reading.has_time_for_ocr()):
            self._late.append(number)
        return has_time

    def scan(self, number: int, picture: Image.Image) -> Page:
        """Returns a picture's text lines, top first, with coordinates as fractions of its longest side."""
        picture = _prepared(picture)
        try:
            picture, found = _recognised(picture)
        except Exception:
            # RapidOCR's dependencies each raise their own out-of-memory error. Skip only this picture.
            self._failed.append(number)
            return Page([], (0, 0, 1, 1))
        side = max(picture.size)
        lines: list[list[Word]] = []
        illegible = 0
        for corners, text, score in zip(found.boxes, found.txts, found.scores, strict=True) if found else ():
            (left, top), (right, bottom) = (corners.min(0) / side).tolist(), (corners.max(0) / side).tolist()
            length = (right - left) / (bottom - top)
            if score < _LEAST_SCORE or len(text.replace(" ", "")) + 1 < _LEAST_CHARACTERS_PER_HEIGHT * length:
                illegible += 1
                continue
            word = Word(text, left, top, right, bottom)
            if lines and lines[-1][-1].is_level_with(word) and lines[-1][-1].left < word.left:
                lines[-1].append(word)
            else:
                lines.append([word])
        if illegible > _MOST_ILLEGIBLE_SHARE * len(found):
            self._illegible.append(number)
        return Page(lines, (0, 0, picture.width / side, picture.height / side))

    def report(self) -> None:
        if self._illegible:
            self._reading.unread.append(
                f"OCR could not read all of {numbered(self._noun, self._illegible)}. "
                "It knows the Latin, Chinese and Japanese scripts."
            )
        if self._failed:
            self._reading.unread.append(
                f"OCR failed on {numbered(self._noun, self._failed)}. "
                "It needs up to 900 MiB (ANABRANCH_NOTE_READ_MEMORY_BYTES)."
            )
        if self._late:
            self._reading.unread.append(
                f"There was no time for OCR of {numbered(self._noun, self._late)} "
                "(ANABRANCH_NOTE_READ_SECONDS)."
            )


def read_image(file: bytes, reading: ReadContext) -> str:
    """Reads an image file. A TIFF may have many pages; of an animation, only the first frame is read."""
    image, scanner = Image.open(io.BytesIO(file), formats=_FORMATS), Scanner(reading, "page")
    pages = ImageSequence.Iterator(image) if image.format == "TIFF" else [image]
    texts = [_text(scanner, number, page) for number, page in enumerate(pages, 1)]
    scanner.report()
    return "\n\n".join(filter(None, texts))


def read_pictures(files: Iterable[bytes], reading: ReadContext) -> list[str]:
    """Reads the pictures in a document. One that cannot be opened does not fail the document."""
    scanner, texts, unopened = Scanner(reading, "picture"), [], []
    for number, file in enumerate(files, 1):
        try:
            picture = Image.open(io.BytesIO(file), formats=_FORMATS)
            is_large = picture.width * picture.height >= _LEAST_PIXELS
            texts.append(_text(scanner, number, picture) if is_large else "")
        except (OSError, Image.DecompressionBombError):
            texts.append("")
            unopened.append(number)
    scanner.report()
    if unopened:
        reading.unread.append(f"OCR cannot open {numbered('picture', unopened)}, such as a vector drawing.")
    return texts


def _text(scanner: Scanner, number: int, picture: Image.Image) -> str:
    if not scanner.has_time_for(number):
        return ""
    page = scanner.scan(number, picture)
    PageOrder().arrange([page])
    return write_blocks(lay_out(page.lines))


def _recognised(picture: Image.Image) -> tuple[Image.Image, Any]:
    """Returns the picture and what OCR finds in it, turned upright if its Latin text runs sideways."""
    found = _engine()(picture, use_cls=True)
    sizes = [corners.max(0) - corners.min(0) for corners in found.boxes] if found else []
    sideways = sum(height > 2 * width for width, height in sizes)
    if sideways <= len(sizes) / 2 or sum(map(str.isascii, found.txts)) < len(sizes) / 2:
        return picture, found
    # Without the classifier that turns each line over, only the right way up scores well.
    turned = (picture.rotate(angle, expand=True) for angle in (90, 270))
    tries = [(each, _engine()(each, use_cls=False)) for each in turned]
    return max(tries, key=lambda each: sum(each[1].scores or ()))


def _prepared(picture: Image.Image) -> Image.Image:
    """Turns a picture upright, and puts it on a white page of a size and shape that OCR can take."""
    picture.draft("RGB", (LONGEST_SIDE, LONGEST_SIDE))
    picture = ImageOps.exif_transpose(picture).convert("RGBA")
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    # The detector enlarges a picture until its short side has 736 pixels, however long the other gets.
    shortest = max(picture.size) // 2
    page = Image.new("RGB", (max(picture.width, shortest), max(picture.height, shortest)), "white")
    page.paste(picture, mask=picture)
    return page


@cache
def _engine() -> Any:
    # Imported here, since a document whose pictures are all small needs none of it.
    from rapidocr import RapidOCR

    return RapidOCR(
        params={
            "Global.log_level": "error",
            "Global.text_score": 0.0,
            "EngineConfig.onnxruntime.intra_op_num_threads": _THREADS,
        }
    )
