"""The two bodies of `POST /api/chat`: a list of `messages`, or one `message`."""

from typing import Annotated, Any

from pydantic import Discriminator, Field, Tag, model_validator

from gateway.attachments.sent_files import attach_all
from gateway.auth.authenticator import User
from gateway.state import Gateway
from gateway.turns.client_list import (
    ClientId,
    Items,
    LenientOptions,
    ListOptions,
    Part,
    SentMessage,
    chat_key,
    conversation,
    split_off_question,
)
from gateway.turns.options import MessageText
from gateway.turns.placement.by_client_ids import ListSend
from shared.accepting import Placement, Resolver, TurnRequest
from shared.chats import Message, Text


class HookMessage(SentMessage):
    content: str | Items[Part] | None = None

    def pieces(self) -> list[Part]:
        return self.content if isinstance(self.content, list) else []

    def text(self) -> str:
        return self.content if isinstance(self.content, str) else super().text()


class HookRequest(ListOptions):
    messages: Items[HookMessage]
    """The last message, or the whole list."""
    session_id: ClientId | None = Field(None, alias="sessionId")
    """Any name for the chat. Without it, the user's standing chat."""

    @model_validator(mode="before")
    @classmethod
    def _not_the_ai_sdk(cls, body: dict[str, Any]) -> dict[str, Any]:
        # This is where the AI SDK posts unless it is told otherwise.
        if body.get("trigger") in ("submit-message", "regenerate-message"):
            raise ValueError("this request is the AI SDK's; set its transport's `api` to /api/ai-sdk")
        return body

    async def read(self, gateway: Gateway, user: User) -> tuple[TurnRequest, Resolver]:
        await self.attach_files(gateway, user, self.messages)
        earlier, question = split_off_question(self.messages)
        send = ListSend(
            gateway=gateway,
            user=user,
            chat_key=chat_key(self.session_id),
            question=question.message(),
            earlier=conversation(earlier),
            whole_list=self.whole_list,
        )
        return self.turn_request(question), send.resolve

    def shows_an_answer(self) -> bool:
        """Tells whether the client's list already has assistant text after its last question."""
        earlier, _ = split_off_question(self.messages)
        return any(each.role == "assistant" and each.text() for each in self.messages[len(earlier) :])


class OneMessageRequest(LenientOptions):
    message: MessageText
    session_id: ClientId | None = Field(None, alias="sessionId")
    """Any name for the chat. Without it, the user's standing chat."""

    async def read(self, gateway: Gateway, user: User) -> tuple[TurnRequest, Placement]:
        question = Message("user", [Text(self.message), *await attach_all(gateway, user, self.attachments)])
        return self.turn_request(), Placement(chat_key=chat_key(self.session_id), question=question)


def _kind_of(body: Any) -> str:
    lists_messages = isinstance(body, dict) and "messages" in body and body.get("message") is None
    return "hook" if lists_messages else "one_message"


ChatRequest = Annotated[
    Annotated[OneMessageRequest, Tag("one_message")] | Annotated[HookRequest, Tag("hook")],
    Discriminator(_kind_of),
]
