"""The target of a turn whose answer begins with tool calls that the client has made and run."""

from dataclasses import dataclass, replace

from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.auth.authenticator import User
from gateway.turn_store import Turn
from gateway.turns.targets import Place, Target
from shared.chats import Message
from shared.turns.first_token.accepting import UsualSend


@dataclass(slots=True)
class SendWithCalls(Target):
    """A question whose answer begins with these rounds, if there are any."""

    send: Target
    rounds: list[Message]

    async def locate(self, conn: AsyncConnection, user: User) -> Place | Turn:
        place = await self.send.locate(conn, user)
        return replace(place, begun=self.rounds) if isinstance(place, Place) else place

    def usual_send(self) -> UsualSend | None:
        return None if self.rounds else self.send.usual_send()
