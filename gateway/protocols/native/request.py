"""The bodies that start a turn."""

from typing import Annotated, Self
from uuid import UUID

from pydantic import Field, model_validator

from gateway.turns.options import TurnOptions
from shared.chats import Attachment, Message, Text


class _Question(TurnOptions):
    message: str
    """It may be empty if the request names attachments."""
    attachments: Annotated[list[UUID], Field(fail_fast=True, max_length=1000)] | None = None
    """Ids from `POST /v1/attachments`, at most `ANABRANCH_MAX_ATTACHMENTS`.

    An edit without this field keeps the question's attachments, and one with `[]` drops them.
    """

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not self.message.strip() and not self.attachments:
            raise ValueError("`message` is empty; write something")
        return self

    def question(self) -> Message:
        return Message("user", [Text(self.message), *map(Attachment, self.attachments or ())])


class TurnCreate(_Question):
    chat_id: UUID | None = None
    """Without it, a chat is started."""
    parent_id: UUID | None = None
    """Unless this is the chat's newest message, the request gets 409 `stale_parent`."""


class MessageEdit(_Question):
    pass
