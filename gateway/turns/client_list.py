"""Request parsing for the protocols whose clients choose their own chat ids and send a message list."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

from gateway.attachments.sent_files import attach_all, files_in
from gateway.auth.authenticator import User
from gateway.chats.client_ids import STANDING_CHAT, storable_id
from gateway.state import Gateway
from gateway.turn_store import Turn
from gateway.turns.options import Params, ToolDeclaration, TurnOptions
from gateway.turns.resume import end_with_results
from shared.accepting import TurnRequest
from shared.chats import Attachment, Message, Text
from shared.errors import Invalid, NotFound, TooLarge
from shared.turns.calls import Decision

# Some front ends take the time, or a count, for an id.
ClientId = Annotated[str, Field(coerce_numbers_to_str=True)]

T = TypeVar("T")
# Validation runs on the event loop, so it stops at the first bad item and refuses a list beyond all need.
Items = Annotated[list[T], Field(fail_fast=True, max_length=20_000)]

_SHAPES: dict[str, type] = {
    "agent": str,
    "switch_agent": bool,
    "context": str,
    "output_schema": dict,
    "credentials": dict,
}
_ERROR_LINE = re.compile(r"\[Error: .*\]\n?")
_FILE_PARTS = {"file", "image", "image_url", "input_audio", "input_file", "input_image", "document"}
# So many of the files that came before the question are kept, if a chat starts from the client's list.
_EARLIER_FILES = 20


class LenientParams(Params):
    """Unknown fields are ignored."""

    model_config = ConfigDict(extra="ignore")


class LenientOptions(TurnOptions):
    model_config = ConfigDict(extra="ignore")

    params: LenientParams | None = None
    stream: bool = True
    """Has no effect: this route always streams."""
    # These clients stop an answer by disconnecting, and their next message may come before we notice.
    on_disconnect: Literal["continue", "abort"] = "abort"
    if_busy: Literal["reject", "interrupt"] = "interrupt"
    attachments: Any = None
    """A list of ids from `POST /v1/attachments`, or of `{name, url}` with a `data:` URL."""

    @model_validator(mode="before")
    @classmethod
    def _drop_foreign_fields(cls, body: Any) -> Any:
        """Drops a field that has an option's name but another type, since it is the front end's own."""
        if not isinstance(body, dict):
            return body
        tools = body.get("tools")
        are_ours = isinstance(tools, list) and all(
            isinstance(each, dict) and "name" in each and each.keys() <= ToolDeclaration.model_fields.keys()
            for each in tools
        )
        kept = {name: value for name, value in body.items() if isinstance(value, _SHAPES.get(name, object))}
        return kept | {"tools": tools if are_ours else None, "wait": 0}

    @model_validator(mode="before")
    @classmethod
    def _gather_files(cls, body: Any) -> Any:
        return body | {"attachments": files_in(body)} if isinstance(body, dict) else body


class ListOptions(LenientOptions):
    """The options of a client that keeps its own list of messages."""

    whole_list: bool | None = None
    """Whether `messages` is all that the client shows. By default it is told from the chat's last request."""
    can_resume: bool = False
    """Whether the client settles the calls of a turn that waits. If not, none that would wait is run."""

    def turn_request(self, question: "SentMessage | None" = None) -> TurnRequest:
        """Builds the `TurnRequest`. If the body has no `metadata`, the question's own is used."""
        request = super().turn_request()
        # Such a client goes on showing an answer that was stopped, so its user may well say "continue".
        request.keep_stopped = request.append_only = True
        if not self.can_resume:
            request.can_ask, request.tools = False, []
        if request.custom_data is None and question and isinstance(question.metadata, dict):
            request.custom_data = question.metadata
        return request

    async def attach_files(self, gateway: Gateway, user: User, messages: Sequence["SentMessage"]) -> None:
        """Stores the files of the list's user messages. The body's own `attachments` go with the last one."""
        if not (questions := [place for place, each in enumerate(messages) if each.role == "user"]):
            return
        await messages[questions.pop()].attach(gateway, user, self.attachments)
        room = _EARLIER_FILES
        for place in reversed(questions):
            # A question with no answer may have been refused for its file, which would be read each time.
            if messages[place + 1].role == "assistant" and (files := messages[place].files()):
                if (room := room - len(files)) < 0:
                    return
                # A bad file in an earlier message must not make every later request fail.
                with suppress(Invalid, NotFound, TooLarge):
                    await messages[place].attach(gateway, user)


class Part(BaseModel):
    type: str
    text: str | None = None
    # The fields of a file part, in the AI SDK's format and in OpenAI's.
    url: Any = None
    filename: Any = None
    media_type: Any = Field(None, alias="mediaType")
    image_url: Any = None


class SentMessage(BaseModel):
    """A message of the client's own list."""

    id: ClientId | None = None
    role: str
    metadata: Any = None
    experimental_attachments: Any = None
    attachments: Any = None
    _attached: Sequence[Attachment] = ()

    def pieces(self) -> list[Part]:
        raise NotImplementedError

    def files(self) -> list[Any]:
        parts = [part for part in self.pieces() if part.type in _FILE_PARTS]
        return [*(part.model_dump(by_alias=True, exclude_none=True) for part in parts), *files_in(vars(self))]

    async def attach(self, gateway: Gateway, user: User, more: Sequence[Any] = ()) -> None:
        """Stores this message's files as attachments, which `message()` then includes."""
        self._attached = await attach_all(gateway, user, [*self.files(), *more])

    def text(self) -> str:
        return "\n\n".join(part.text for part in self.pieces() if part.type == "text" and part.text)

    def message(self) -> Message:
        role: Literal["user", "assistant"] = "user" if self.role == "user" else "assistant"
        return Message(
            role, [Text(self.text()), *self._attached], client_id=storable_id(self.id) if self.id else None
        )


def split_off_question(messages: Sequence[SentMessage]) -> tuple[Sequence[SentMessage], SentMessage]:
    """Returns the messages before the last user message, and that message. Any after it are ignored."""
    place = next((place for place in reversed(range(len(messages))) if messages[place].role == "user"), None)
    if place is None:
        raise Invalid("no_question", "There is nothing to answer. Send a message whose role is `user`.")
    question = messages[place]
    if not question.text().strip() and not question.message().attachments:
        raise Invalid("no_question", "The last user message has no text. Write something.")
    return messages[:place], question


def conversation(messages: Sequence[SentMessage]) -> list[Message]:
    """Returns the user and assistant messages of a client's list, without the error lines that we sent it."""
    return [
        each.message()
        for each in messages
        if each.role == "user" or (each.role == "assistant" and not _ERROR_LINE.fullmatch(each.text()))
    ]


async def keep_late_results(
    gateway: Gateway, user: User, live: Turn | None, results: dict[str, Decision]
) -> None:
    """Ends the chat's waiting turn with tool results that came in the same request as the next question."""
    # A repeated request has the results of the turn before, and must leave the live one alone.
    if live and any(call.needs == "result" and call.id in results for call in live.calls):
        await end_with_results(gateway, user, live.id, results)


def error_line(message: str) -> str:
    """Formats an error as a line of text, for a client that can show nothing else."""
    return f"[Error: {' '.join(message.split())}]\n"


def chat_key(name: str | None) -> str:
    return STANDING_CHAT if name is None else storable_id(name)
