"""Scales an image down for a model. A child process runs this module, since an image can swell or crash it.

It reads the image from its input, and writes a line of JSON and then the scaled image.
"""

import io
import resource
import sys

import msgspec
from PIL import Image, ImageOps

from gateway.attachments.images import Outcome, Scaled

_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
# Providers scale a larger image down themselves.
_LONGEST_SIDE = 1568
_PIXELS_PER_TOKEN = 750
_LEAST_TOKENS = 85
_LARGEST_PNG_BYTES = 512 * 1024


def _scale(file: bytes, max_pixels: int) -> tuple[Outcome, bytes]:
    image = Image.open(io.BytesIO(file), formats=_FORMATS)
    # A phone's JPEG may hold a second picture, which makes it an MPO.
    media_type = "image/jpeg" if image.format == "MPO" else f"image/{image.format}".lower()
    # A JPEG can be decoded at a fraction of its size, and only that counts.
    image.draft(None, (_LONGEST_SIDE, _LONGEST_SIDE))
    if image.width * image.height > max_pixels:
        return "too_large", b""
    ImageOps.exif_transpose(image, in_place=True)
    picture = _small_and_opaque(image)
    # PNG keeps the text of a screenshot sharp, but is too large for a photograph.
    scaled_type, scaled = "image/png", b"" if media_type == "image/jpeg" else _saved(picture, "PNG")
    if not scaled or len(scaled) > _LARGEST_PNG_BYTES:
        scaled_type, scaled = "image/jpeg", _saved(picture, "JPEG")
    tokens = max(picture.width * picture.height // _PIXELS_PER_TOKEN, _LEAST_TOKENS)
    return Scaled(media_type, scaled_type, tokens), scaled


def _small_and_opaque(image: Image.Image) -> Image.Image:
    """Draws the image on white. The new image has none of the metadata, such as where a photo was taken."""
    if image.mode == "I;16":
        # A plain conversion would turn all but the darkest of 16-bit greys white.
        image = image.point(lambda value: value / 256)
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE), Image.Resampling.LANCZOS)
    picture = Image.new("RGB", image.size, "white")
    picture.paste(image, mask=image if image.mode == "RGBA" else None)
    return picture


def _saved(picture: Image.Image, format_: str) -> bytes:
    file = io.BytesIO()
    picture.save(file, format_, quality=85)
    return file.getvalue()


def _run_as_child(max_pixels: int, memory_bytes: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    # `_scale` has a limit of its own, which knows of a JPEG's fractions.
    Image.MAX_IMAGE_PIXELS = None
    try:
        outcome, scaled = _scale(sys.stdin.buffer.read(), max_pixels)
    except MemoryError:
        outcome, scaled = "too_large", b""
    except (OSError, ValueError, SyntaxError):
        outcome, scaled = "unreadable", b""
    sys.stdout.buffer.write(msgspec.json.encode(outcome) + b"\n" + scaled)


if __name__ == "__main__":
    _run_as_child(*map(int, sys.argv[1:]))
