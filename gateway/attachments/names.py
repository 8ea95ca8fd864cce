"""An attachment's name, and what it says about the type of file."""

import mimetypes
import re
from pathlib import PurePosixPath

from shared.errors import Invalid
from shared.notes.paths import FILE_TYPES, PLAIN_TYPES, normal

_MAX_NAME_BYTES = 255
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_OFFICE = "application/vnd.openxmlformats-officedocument"
# A new table holds only Python's own types, so that every machine gives the same answer.
_MEDIA_TYPES = mimetypes.MimeTypes().types_map[True] | {
    ".md": "text/markdown",
    ".webp": "image/webp",
    ".epub": "application/epub+zip",
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
}
_IMAGE_ENDINGS = (".png", ".jpg", ".jpeg", ".webp", ".gif")
_ENDINGS = list(dict.fromkeys([*_IMAGE_ENDINGS, *FILE_TYPES]))


def checked_name(name: str) -> str:
    """Gives the name without the folders that some browsers send, or refuses one that we cannot take."""
    name = re.split(r"[/\\]", normal(name))[-1].strip()
    if len(name.encode()) > _MAX_NAME_BYTES or _CONTROL.search(name):
        message = f"An attachment's name has at most {_MAX_NAME_BYTES} bytes, and no control character."
        raise Invalid("invalid_name", message)
    if ending_of(name) not in _ENDINGS:
        raise Invalid("unsupported_type", f"An attachment's name must end in one of {', '.join(_ENDINGS)}.")
    return name


def name_with_ending(name: str | None, media_type: str | None) -> str:
    """Names a file that came with a media type, and perhaps with no name or one that has no known ending."""
    name, media_type = name or "attachment", (media_type or "").partition(";")[0].strip().lower()
    if ending_of(name) in _ENDINGS:
        return name
    known = (ending for ending in (".txt", *_ENDINGS) if _MEDIA_TYPES.get(ending) == media_type)
    # An image is told by its bytes, so any image's ending will do.
    return name + next(known, {"text": ".txt", "image": ".png"}.get(media_type.partition("/")[0], ""))


def is_image(name: str) -> bool:
    """Tells whether a model is shown the file. Other pictures, such as a TIFF scan, are read by OCR."""
    return ending_of(name) in _IMAGE_ENDINGS


def is_plain_text(name: str) -> bool:
    return FILE_TYPES.get(ending_of(name)) in PLAIN_TYPES


def media_type_of(name: str) -> str:
    unknown = "text/plain" if is_plain_text(name) else "application/octet-stream"
    return _MEDIA_TYPES.get(ending_of(name), unknown)


def ending_of(name: str) -> str:
    return PurePosixPath(name).suffix.lower()
