"""The bodies that start a turn."""

from uuid import UUID

from gateway.protocols.options import MessageText, TurnOptions
from gateway.turns.targets import Edit, Send
from shared.messages import Message


class TurnCreate(TurnOptions):
    message: MessageText
    chat_id: UUID | None = None
    """Without it, a chat is started."""
    parent_id: UUID | None = None
    """The request is refused unless this is the chat's newest message."""

    def target(self) -> Send:
        return Send(Message.of("user", self.message), self.chat_id, self.parent_id)


class MessageEdit(TurnOptions):
    message: MessageText

    def target(self, message_id: UUID) -> Edit:
        return Edit(message_id, Message.of("user", self.message))
