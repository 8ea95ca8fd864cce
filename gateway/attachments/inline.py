"""Makes attachments of the files that a protocol's request carries. Add the result to a question's parts.

The same user, name and bytes give the same attachment, so a client that sends its whole history each time
stores nothing twice. Call these before `accept`.
"""

import asyncio
import base64
import hashlib
from tempfile import TemporaryFile
from urllib.parse import unquote_to_bytes
from uuid import UUID

import msgspec

from gateway.attachments.names import checked_name, name_with_ending
from gateway.attachments.storing import store
from gateway.auth.authenticator import User
from gateway.state import Gateway
from shared.attachments import own_attachments
from shared.errors import Invalid, TooLarge
from shared.messages import Attachment


async def attach_data_url(
    gateway: Gateway, user: User, url: str, *, name: str | None = None, media_type: str | None = None
) -> Attachment:
    """Stores the file in a `data:` URL. Any other URL is refused, and never fetched."""
    declared_type, data = await asyncio.to_thread(_read_data_url, url)
    return await attach_bytes(gateway, user, data, name=name, media_type=media_type or declared_type)


async def attach_bytes(
    gateway: Gateway, user: User, data: bytes, *, name: str | None = None, media_type: str | None = None
) -> Attachment:
    """Stores a file. Its type is told from its name's ending, or else from the media type."""
    if len(data) > (most := gateway.settings.max_attachment_bytes):
        message = f"An attachment may have at most {most:,} bytes. Send less."
        raise TooLarge("too_large", message, setting="ANABRANCH_MAX_ATTACHMENT_BYTES")
    name = checked_name(name_with_ending(name, media_type))
    attachment_id = await asyncio.to_thread(_id_for, user, name, data)
    async with gateway.db.connection() as conn:
        if known := await own_attachments(conn, user.id, [attachment_id]):
            return known[attachment_id]
    with TemporaryFile() as file:
        await asyncio.to_thread(file.write, data)
        attachment, _ = await store(gateway, user.id, attachment_id, name, file)
    return attachment


def _id_for(user: User, name: str, data: bytes) -> UUID:
    digest = hashlib.sha256(msgspec.json.encode([user.id, name]))
    digest.update(data)
    return UUID(bytes=digest.digest()[:16], version=5)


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
