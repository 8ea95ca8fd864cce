"""The body that the AI SDK's transport posts to send, edit, regenerate, or settle an answer's calls."""

from typing import Literal

from pydantic import Field

from gateway.auth.authenticator import User
from gateway.chats.client_ids import storable_id
from gateway.protocols.ai_sdk.answers import ShownAnswer, UiPart, last_calls, shown_answer
from gateway.state import Gateway
from gateway.turns.client_list import (
    ClientId,
    Items,
    ListOptions,
    Part,
    SentMessage,
    chat_key,
    conversation,
    split_off_question,
)
from gateway.turns.placement import by_client_ids
from shared.accepting import Placement, Resolver, TurnRequest
from shared.errors import Invalid
from shared.turns.calls import Decision


class UiMessage(SentMessage):
    parts: Items[UiPart]

    def pieces(self) -> list[Part]:
        return [*self.parts]


class AiSdkRequest(ListOptions):
    id: ClientId | None = None
    """Any name for the chat. Without it, the user's standing chat."""
    messages: Items[UiMessage] | None = None
    message: UiMessage | None = None
    """In place of `messages`, for a transport that sends the last one alone."""
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: ClientId | None = Field(None, alias="messageId")
    can_resume: bool = True
    """With false, a call that needs approval is not run, and `tools` is ignored."""

    def answer_to_resume(self) -> ShownAnswer | None:
        last = self.messages[-1] if self.messages else self.message
        if self.trigger == "submit-message" and last and last.role == "assistant":
            return shown_answer(last.parts, last.metadata)
        return None

    def late_results(self) -> dict[str, Decision]:
        """Returns the results of client-run tools in the last step of the list's last answer, by call id."""
        answer = next((each for each in reversed(self.messages or ()) if each.role == "assistant"), None)
        calls = last_calls(answer.parts) if answer else {}
        return {id_: result for id_, part in calls.items() if (result := part.result())}

    async def read(self, gateway: Gateway, user: User) -> tuple[TurnRequest, Placement | Resolver]:
        messages = self.messages or ([self.message] if self.message else [])
        regenerating = self.trigger == "regenerate-message"
        named = storable_id(self.message_id) if self.message_id else None
        if regenerating and not messages:
            return self.turn_request(), await by_client_ids.regenerate(
                gateway, user, chat_key(self.id), named
            )
        if not regenerating and messages and messages[-1].role != "user":
            # The client would append our answer to its last message.
            raise Invalid("no_question", "The last message is not the user's. Send a new one, or regenerate.")
        await self.attach_files(gateway, user, messages)
        earlier, sent = split_off_question(messages)
        question = sent.message()
        send = by_client_ids.ListSend(
            gateway=gateway,
            user=user,
            chat_key=chat_key(self.id),
            question=question,
            earlier=conversation(earlier),
            whole_list=self.whole_list if self.messages else False,
            is_redo=regenerating or named is not None,
            # To regenerate, the client has cut its list after the question, whichever id it was given.
            redone=question.client_id if regenerating else named,
        )
        return self.turn_request(sent), send.resolve
