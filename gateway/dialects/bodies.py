"""What the dialects' requests have in common. They were made for other servers, so they are read kindly."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

from gateway.turns.schemas import Params, TurnOptions
from shared.errors import Invalid

# Some front ends take the time, or a count, for an id.
Name = Annotated[str, Field(coerce_numbers_to_str=True)]

T = TypeVar("T")
# Validation runs on the event loop, so it stops at the first bad item and refuses a list beyond all need.
Items = Annotated[list[T], Field(fail_fast=True, max_length=20_000)]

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

    # Such a client goes on showing an answer that was stopped, so its user may well say "continue".
    remembers_stopped_turns: ClassVar[bool] = True

    whole_list: bool | None = None
    """Whether `messages` is all that the client shows. By default it is told from the chat's last request."""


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


def split_off_question(messages: Sequence[SentMessage]) -> tuple[Sequence[SentMessage], SentMessage]:
    """What came before the last user message, and that message. What follows it is a placeholder at most."""
    place = next((place for place in reversed(range(len(messages))) if messages[place].role == "user"), None)
    if place is None:
        raise Invalid("no_question", "There is nothing to answer. Send a message whose role is `user`.")
    question = messages[place]
    if _has_attachments(vars(question)) or any(part.type in _ATTACHMENTS for part in question.pieces()):
        raise _text_only()
    if not question.text().strip():
        raise Invalid("no_question", "The last user message has no text. Write something.")
    return messages[:place], question


def with_metadata_of(question: SentMessage, options: DialectOptions) -> DialectOptions:
    if options.metadata is None and isinstance(question.metadata, dict):
        return options.model_copy(update={"metadata": question.metadata})
    return options


def _has_attachments(fields: Any) -> bool:
    places = [fields, *map(fields.get, _WRAPPERS)] if isinstance(fields, dict) else []
    return any(place.get(name) for place in places if isinstance(place, dict) for name in _ATTACHMENT_FIELDS)


def _text_only() -> Invalid:
    advice = "Send it without the attachment, and upload the file as a note."
    return Invalid("unsupported_part", f"A message can hold text only. {advice}")
