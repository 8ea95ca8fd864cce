"""What is common to the protocols whose clients name their chats and keep their own list of messages."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

from gateway.chats.client_ids import STANDING_CHAT, storable_id
from gateway.protocols.options import Params, TurnOptions
from shared.errors import Invalid
from shared.messages import Message, Text
from shared.turns.spec import TurnSpec

# Some front ends take the time, or a count, for an id.
Name = Annotated[str, Field(coerce_numbers_to_str=True)]

T = TypeVar("T")
# Validation runs on the event loop, so it stops at the first bad item and refuses a list beyond all need.
Items = Annotated[list[T], Field(fail_fast=True, max_length=20_000)]

_ERROR_LINE = re.compile(r"\[Error: .*\]\n?")
_ATTACHMENTS = {"file", "image", "image_url", "input_audio", "input_file", "input_image", "document"}
_ATTACHMENT_FIELDS = ("experimental_attachments", "attachments")
# Clients pass a request's options on under these names.
_WRAPPERS = ("data", "body", "options")


class _Params(Params):
    model_config = ConfigDict(extra="ignore")


class DialectOptions(TurnOptions):
    model_config = ConfigDict(extra="ignore")

    params: _Params | None = None
    stream: bool = True
    """Has no effect: a dialect always streams."""
    # Their only Stop is to hang up, and the next message may come before we have noticed.
    on_disconnect: Literal["continue", "abort"] = "abort"
    if_busy: Literal["reject", "interrupt"] = "interrupt"

    @model_validator(mode="before")
    @classmethod
    def _refuse_attachments(cls, body: Any) -> Any:
        if _has_attachments(body):
            raise _text_only()
        return body


class ListOptions(DialectOptions):
    """The options of a client that keeps its own list of messages."""

    whole_list: bool | None = None
    """Whether `messages` is all that the client shows. By default it is told from the chat's last request."""

    def spec(self, question: "SentMessage | None" = None) -> TurnSpec:
        """Without `metadata` of its own the request takes its question's."""
        # Such a client goes on showing an answer that was stopped, so its user may well say "continue".
        spec = replace(super().spec(), keep_stopped=True)
        if spec.custom_data is None and question and isinstance(question.metadata, dict):
            spec.custom_data = question.metadata
        return spec


class Part(BaseModel):
    type: str
    text: str | None = None


class SentMessage(BaseModel):
    """A message of the client's own list."""

    id: Name | None = None
    role: str
    metadata: Any = None
    experimental_attachments: Any = None
    attachments: Any = None

    def pieces(self) -> list[Part]:
        raise NotImplementedError

    def text(self) -> str:
        return "\n\n".join(part.text for part in self.pieces() if part.type == "text" and part.text)

    def message(self) -> Message:
        role: Literal["user", "assistant"] = "user" if self.role == "user" else "assistant"
        return Message(role, [Text(self.text())], client_id=storable_id(self.id) if self.id else None)


def split_off_question(messages: Sequence[SentMessage]) -> tuple[Sequence[SentMessage], SentMessage]:
    """Gives what came before the last user message, and that message. Only a placeholder may follow it."""
    place = next((place for place in reversed(range(len(messages))) if messages[place].role == "user"), None)
    if place is None:
        raise Invalid("no_question", "There is nothing to answer. Send a message whose role is `user`.")
    question = messages[place]
    if _has_attachments(vars(question)) or any(part.type in _ATTACHMENTS for part in question.pieces()):
        raise _text_only()
    if not question.text().strip():
        raise Invalid("no_question", "The last user message has no text. Write something.")
    return messages[:place], question


def conversation(messages: Sequence[SentMessage]) -> list[Message]:
    """Gives the questions and answers of a client's list, without the lines that told of refusals."""
    return [
        each.message()
        for each in messages
        if each.role == "user" or (each.role == "assistant" and not _ERROR_LINE.fullmatch(each.text()))
    ]


def error_line(message: str) -> str:
    """Words an error for a client that shows nothing but text."""
    return f"[Error: {' '.join(message.split())}]\n"


def chat_key(name: str | None) -> str:
    return STANDING_CHAT if name is None else storable_id(name)


def _has_attachments(fields: Any) -> bool:
    places = [fields, *map(fields.get, _WRAPPERS)] if isinstance(fields, dict) else []
    return any(place.get(name) for place in places if isinstance(place, dict) for name in _ATTACHMENT_FIELDS)


def _text_only() -> Invalid:
    advice = "Send it without the attachment, and upload the file as a note."
    return Invalid("unsupported_part", f"A message can hold text only. {advice}")
