"""Scales an image down for a model. It runs in a child process, since decoding can crash or exhaust memory.

libvips scales most images as it decodes them, and so never holds all their pixels.
"""

import os
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import pyvips

_STDIN = 0
_LOADERS = ("Png", "Jpeg", "Webp", "Nsgif")
# Providers scale a larger image down themselves.
_LONGEST_SIDE = 1568
_PIXELS_PER_TOKEN = 750
_LEAST_TOKENS = 85
_LARGEST_PNG_BYTES = 512 * 1024
_OUT_OF_MEMORY = re.compile("out of memory|insufficient memory|memory allocation", re.IGNORECASE)


@dataclass(slots=True)
class Scaled:
    # The type that the file's bytes have, whatever its name says.
    media_type: str
    data: bytes
    data_type: str
    tokens: int


Outcome = Scaled | Literal["too_many_pixels", "out_of_memory", "unreadable"]


def scale_stdin(max_pixels: int) -> Outcome:
    """Scales the image in the file that is the process's standard input."""
    # The gateway imports this module too, and has no use for the library.
    import pyvips

    pyvips.cache_set_max(0)
    if os.pread(_STDIN, 4, 4) == b"ftyp":
        return _scale_heic(max_pixels)
    pyvips.operation_block_set("VipsForeignLoad", True)
    for loader in _LOADERS:
        pyvips.operation_block_set(f"VipsForeignLoad{loader}", False)

    def source() -> pyvips.Source:
        os.lseek(_STDIN, 0, os.SEEK_SET)
        return pyvips.Source.new_from_descriptor(_STDIN)

    try:
        media_type, pixels = _type_and_pixels(pyvips.Image.new_from_source(source(), "", access="sequential"))
        if pixels > max_pixels:
            return "too_many_pixels"
        # This also turns the image upright.
        small = pyvips.Image.thumbnail_source(
            source(), _LONGEST_SIDE, size="down", option_string="fail_on=truncated"
        )
        return _encode(small.copy_memory(), media_type)
    except pyvips.Error as error:
        return "out_of_memory" if _OUT_OF_MEMORY.search(str(error)) else "unreadable"


def _scale_heic(max_pixels: int) -> Outcome:
    """Scales a photograph in the format of iPhones, for which libvips's wheel has no decoder."""
    import pi_heif
    import pyvips

    os.lseek(_STDIN, 0, os.SEEK_SET)
    # Each thread's stack would count against the cap on memory.
    pi_heif.options.DECODE_THREADS = 1
    try:
        with os.fdopen(_STDIN, "rb", closefd=False) as file:
            photo = pi_heif.open_heif(file)
        width, height = photo.size
        if width * height > max_pixels:
            return "too_many_pixels"
        pixels, bands = photo.data, len(photo.mode.partition(";")[0])
        image = pyvips.Image.new_from_memory(pixels, *photo.size, bands, "uchar")
        image = image.copy(interpretation="srgb" if bands > 2 else "b-w")
        return _encode(image.thumbnail_image(_LONGEST_SIDE, size="down").copy_memory(), "image/heic")
    except MemoryError:
        return "out_of_memory"
    except (ValueError, EOFError, SyntaxError, RuntimeError, pyvips.Error) as error:
        return "out_of_memory" if _OUT_OF_MEMORY.search(str(error)) else "unreadable"


def _type_and_pixels(image: "pyvips.Image") -> tuple[str, int]:
    """Returns the media type, and how many pixels will be decoded, from the image's header alone."""
    kind, shrink = image.get("vips-loader").removesuffix("load_source"), 1
    if kind == "jpeg":
        # A JPEG can be decoded at a fraction of its size, and only that counts.
        shrink = next((n for n in (8, 4, 2) if min(image.width, image.height) >= n * _LONGEST_SIDE), 1)
    return f"image/{kind}", image.width * image.height // shrink**2


def _encode(image: "pyvips.Image", media_type: str) -> Scaled:
    """Encodes the image as PNG or JPEG on a white background, without metadata such as its location."""
    image = image.colourspace("srgb")
    if image.hasalpha():
        image = image.flatten(background=255)
    tokens = max(image.width * image.height // _PIXELS_PER_TOKEN, _LEAST_TOKENS)
    # PNG keeps the text of a screenshot sharp, but is too large for a photograph.
    if media_type != "image/jpeg" and len(png := image.pngsave_buffer(keep="none")) <= _LARGEST_PNG_BYTES:
        return Scaled(media_type, png, "image/png", tokens)
    return Scaled(media_type, image.jpegsave_buffer(Q=85, keep="none"), "image/jpeg", tokens)
