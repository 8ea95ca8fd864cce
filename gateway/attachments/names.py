"""Validates attachments' file names, and derives their media types from the extension."""

import mimetypes
import re
from pathlib import PurePosixPath

from shared.errors import Invalid
from shared.notes.paths import FILE_TYPES, PLAIN_TYPES, normal

_MAX_NAME_BYTES = 255
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_OFFICE = "application/vnd.openxmlformats-officedocument"
_OPEN_DOCUMENT = "application/vnd.oasis.opendocument"
# A new table holds only Python's own types, so that every machine gives the same answer.
_MEDIA_TYPES = mimetypes.MimeTypes().types_map[True] | {
    ".md": "text/markdown",
    ".webp": "image/webp",
    ".ndjson": "application/x-ndjson",
    ".ipynb": "application/x-ipynb+json",
    ".rtf": "application/rtf",
    ".msg": "application/vnd.ms-outlook",
    ".odt": f"{_OPEN_DOCUMENT}.text",
    ".ods": f"{_OPEN_DOCUMENT}.spreadsheet",
    ".odp": f"{_OPEN_DOCUMENT}.presentation",
    ".epub": "application/epub+zip",
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
}
_IMAGE_ENDINGS = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".heic", ".heif")
_ENDINGS = list(dict.fromkeys([*_IMAGE_ENDINGS, *FILE_TYPES]))


def checked_name(name: str) -> str:
    """Returns the file name without any folders. Raises `Invalid` for a bad name or unsupported type."""
    name = re.split(r"[/\\]", normal(name))[-1].strip()
    if len(name.encode()) > _MAX_NAME_BYTES or _CONTROL.search(name):
        message = f"An attachment's name has at most {_MAX_NAME_BYTES} bytes, and no control character."
        raise Invalid("invalid_name", message)
    if ending_of(name) not in _ENDINGS:
        raise Invalid("unsupported_type", f"An attachment's name must end in one of {', '.join(_ENDINGS)}.")
    return name


def name_with_ending(name: str | None, media_type: str | None) -> str:
    """Returns the file name, with an extension for its media type added if it has no supported one."""
    name, media_type = name or "attachment", (media_type or "").partition(";")[0].strip().lower()
    if ending_of(name) in _ENDINGS:
        return name
    known = (ending for ending in (".txt", *_ENDINGS) if _MEDIA_TYPES.get(ending) == media_type)
    # An image's type is detected from its bytes, so any image extension will do.
    return name + next(known, {"text": ".txt", "image": ".png"}.get(media_type.partition("/")[0], ""))


def is_image(name: str) -> bool:
    """Returns whether the file is sent to a model as an image. Others, such as TIFF, are read by OCR."""
    return ending_of(name) in _IMAGE_ENDINGS


def is_plain_text(name: str) -> bool:
    return FILE_TYPES.get(ending_of(name)) in PLAIN_TYPES


def media_type_of(name: str) -> str:
    unknown = "text/plain" if is_plain_text(name) else "application/octet-stream"
    return _MEDIA_TYPES.get(ending_of(name), unknown)


def ending_of(name: str) -> str:
    return PurePosixPath(name).suffix.lower()
