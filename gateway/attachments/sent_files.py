"""Stores the files that a client sends inline with a message as attachments, before the turn is accepted.

The same user, name and bytes give the same attachment, so a client that sends its whole history each time
stores nothing twice.
"""

import asyncio
import base64
import hashlib
import re
from collections.abc import Sequence
from tempfile import TemporaryFile
from typing import IO, Any
from urllib.parse import unquote_to_bytes
from uuid import UUID

import msgspec
from pydantic import AliasChoices, AliasPath, BaseModel, Field, ValidationError

from gateway.attachments.names import checked_name, name_with_ending
from gateway.attachments.storing import store
from gateway.auth.authenticator import User
from gateway.state import Gateway
from shared.accepting.attachments import check_count
from shared.attachments import own_attachments
from shared.chats import Attachment
from shared.errors import Invalid, NotFound, TooLarge
from shared.sizes import readable_size

_FIELDS = ("experimental_attachments", "attachments")
# Clients pass a request's options on under these names.
_WRAPPERS = ("data", "body", "options")
# The id of an attachment that was uploaded, alone or in its URL.
_UPLOADED = re.compile(
    r"(?:(?:https?://[^?#]{1,2000})?/v1/attachments/)?([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})", re.I
)


class _SentFile(BaseModel):
    url: str = Field(validation_alias=AliasChoices("url", AliasPath("image_url", "url")))
    name: str | None = Field(None, validation_alias=AliasChoices("filename", "name"))
    media_type: str | None = Field(None, validation_alias=AliasChoices("mediaType", "contentType"))


def files_in(fields: dict[str, Any]) -> list[Any]:
    """Returns the unvalidated entries of the attachment fields of a request or a message."""
    places = [place for place in (fields, *map(fields.get, _WRAPPERS)) if isinstance(place, dict)]
    listed = [value for place in places for name in _FIELDS if (value := place.get(name))]
    return [file for value in listed for file in (value if isinstance(value, list) else [value])]


async def attach_all(gateway: Gateway, user: User, files: Sequence[Any]) -> list[Attachment]:
    """Stores the files of one message. One that is listed twice is attached once."""
    check_count(len(files), gateway.settings)
    return list(dict.fromkeys([await _attach(gateway, user, file) for file in files]))


async def _attach(gateway: Gateway, user: User, sent: Any) -> Attachment:
    try:
        file = _SentFile.model_validate({"url": sent} if isinstance(sent, str) else sent)
    except ValidationError:
        message = "A file must have a `url`: a `data:` URL, or that of an attachment which you have uploaded."
        raise Invalid("unsupported_part", message) from None
    if not (uploaded := _UPLOADED.fullmatch(file.url)):
        return await _attach_data_url(gateway, user, file)
    async with gateway.db.connection() as conn:
        for attachment in (await own_attachments(conn, user.id, [UUID(uploaded[1])])).values():
            return attachment
    raise NotFound("attachment")


async def _attach_data_url(gateway: Gateway, user: User, sent: _SentFile) -> Attachment:
    """Stores the file in a `data:` URL. Any other URL is refused, and never fetched."""
    with TemporaryFile() as file:
        # Decoding takes several times the file's size, so few do it at once, and the rest waits on disk.
        async with gateway.transfers.decoding.slot(user.id):
            name, attachment_id = await asyncio.to_thread(_decode_to, file, gateway, user, sent)
        async with gateway.db.connection() as conn:
            if known := await own_attachments(conn, user.id, [attachment_id]):
                return known[attachment_id]
        attachment, _ = await store(gateway, user, attachment_id, name, file)
    return attachment


def _decode_to(file: IO[bytes], gateway: Gateway, user: User, sent: _SentFile) -> tuple[str, UUID]:
    """Writes the bytes of a `data:` URL to the file, and returns the attachment's name and id."""
    limits = gateway.settings
    declared_type, data = _read_data_url(sent.url)
    if len(data) > limits.max_attachment_bytes:
        message = f"An attachment may have at most {readable_size(limits.max_attachment_bytes)}. Send less."
        raise TooLarge("too_large", message, setting="ANABRANCH_MAX_ATTACHMENT_BYTES")
    name = checked_name(name_with_ending(sent.name, sent.media_type or declared_type))
    file.write(data)
    digest = hashlib.sha256(gateway.pepper + msgspec.json.encode([user.id, name]))
    digest.update(data)
    return name, UUID(bytes=digest.digest()[:16], version=5)


def _read_data_url(url: str) -> tuple[str, bytes]:
    if url[:5].lower() != "data:":
        advice = "Send the file itself, as a `data:` URL."
        raise Invalid("unsupported_url", f"An attachment is never fetched from a URL. {advice}")
    header, comma, payload = url[5:].partition(",")
    malformed = Invalid("invalid_data_url", "A `data:` URL has the form data:TYPE;base64,BYTES.")
    if not comma:
        raise malformed
    data = unquote_to_bytes(payload)
    if not header.lower().endswith(";base64"):
        return header, data
    try:
        data = b"".join(data.split())
        return header, base64.b64decode(data + b"=" * (-len(data) % 4), altchars=b"-_", validate=True)
    except ValueError:
        raise malformed from None
