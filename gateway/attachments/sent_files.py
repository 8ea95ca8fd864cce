"""The files that a dialect's client sends with a message, and the attachments that are made of them."""

import re
from collections.abc import Sequence
from typing import Any
from uuid import UUID

from pydantic import AliasChoices, AliasPath, BaseModel, Field, ValidationError

from gateway.attachments.asking import check_count
from gateway.attachments.inline import attach_data_url
from gateway.auth.authenticator import User
from gateway.state import Gateway
from shared.attachments import own_attachments
from shared.errors import Invalid, NotFound
from shared.messages import Attachment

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
    """Gives the files that a request or a message lists, unchecked."""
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
        return await attach_data_url(gateway, user, file.url, name=file.name, media_type=file.media_type)
    async with gateway.db.connection() as conn:
        for attachment in (await own_attachments(conn, user.id, [UUID(uploaded[1])])).values():
            return attachment
    raise NotFound("attachment")
