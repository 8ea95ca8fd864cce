"""Where a dialect's request goes in the tree. Its client knows chats and messages by its own names."""

from collections.abc import Sequence
from dataclasses import dataclass
from uuid import UUID

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.chats.access import ChatRow, chat_by_key, leaf_uid
from gateway.chats.keys import STANDING_CHAT, stored_key
from gateway.chats.store import create_chat, title_from
from gateway.dialects.bodies import SentMessage
from gateway.dialects.history import import_history, storable
from gateway.turns.limits import check_size, check_user
from gateway.turns.spots import Spot, for_edit, for_regenerate
from gateway.turns.store import Turn, own_turn
from shared.db.rows import Row
from shared.errors import NotFound
from shared.settings.limits import Limits
from shared.tree import NewMessage
from shared.turns.lock import IS_LIVE

# The versions of a question share a client id, so the one on the active path comes first. The walk ends
# at it, and does not begin for a name that is new.
_NAMED = text(f"""
    WITH RECURSIVE named (id) AS (
        SELECT id FROM chat_messages
        WHERE id = ANY (ARRAY(
            SELECT id FROM chat_messages WHERE client_id = :client_id AND chat_id = :chat_id
            UNION ALL SELECT id FROM chat_messages WHERE uid = :uid
            UNION ALL SELECT id FROM chat_messages WHERE session_id = :uid
            UNION ALL SELECT question_id FROM turns
                WHERE chat_id = :chat_id AND {IS_LIVE} AND session_id = :uid
        )) AND chat_id = :chat_id AND deleted_at IS NULL AND role = ANY (:roles)
    ), path (id) AS (
        SELECT CAST(:leaf_id AS bigint)
        UNION ALL
        SELECT (SELECT parent_id FROM chat_messages WHERE id = path.id) FROM path
        WHERE id > (SELECT min(id) FROM named) AND id NOT IN (SELECT id FROM named)
    ), best AS (
        SELECT id, id IN (SELECT id FROM path) AS on_path FROM named ORDER BY 2 DESC, 1 DESC LIMIT 1
    )
    SELECT m.id, m.uid, m.content, best.on_path
    FROM best, LATERAL (SELECT * FROM chat_messages WHERE id = best.id LIMIT 1) m
""")
_NEWEST_TURN = text("""
    SELECT id FROM turns t
    WHERE question_id = :id AND (SELECT deleted_at FROM chat_messages WHERE id = t.answer_id) IS NULL
    ORDER BY created_at DESC LIMIT 1
""")


@dataclass(slots=True)
class Asking:
    """A question to a named chat. Its methods are ways to find the spot."""

    user_id: str
    limits: Limits
    # None for the user's standing chat.
    chat_name: str | None
    text: str
    name: str | None = None
    # Read only if the chat is new.
    earlier: Sequence[SentMessage] = ()

    async def send(self, conn: AsyncConnection) -> Spot | Turn:
        """A name that the active path has already is a repeat if the text is the same, and else an edit."""
        if not (chat := await self._chat(conn)):
            return await self._in_new_chat(conn)
        known = await _named(conn, chat, self.name, ["user"])
        # A client that counts its ids uses those of a branch that it has left once more.
        if not known or not known.on_path:
            return Spot(chat, self._question())
        if known.content == self.text and (turn_id := await conn.scalar(_NEWEST_TURN, {"id": known.id})):
            return await own_turn(conn, self.user_id, turn_id)
        return await self._anew(conn, known)

    async def redo(self, conn: AsyncConnection, target: str | None) -> Spot:
        """Edit or regenerate the question of this name, on any branch. One that was refused is sent now."""
        if not (chat := await self._chat(conn)):
            return await self._in_new_chat(conn)
        if known := await _named(conn, chat, target, ["user"]):
            return await self._anew(conn, known)
        return Spot(chat, self._question())

    async def _chat(self, conn: AsyncConnection) -> ChatRow | None:
        return await chat_by_key(conn, self.user_id, chat_key(self.chat_name), lock=True)

    async def _anew(self, conn: AsyncConnection, known: Row) -> Spot:
        if known.content == self.text:
            return await for_regenerate(conn, self.user_id, known.uid)
        return await for_edit(conn, self.user_id, known.uid, self._question())

    async def _in_new_chat(self, conn: AsyncConnection) -> Spot:
        history = storable(self.earlier, self.limits)
        title = title_from(history[0].content if history else self.text)
        chat = await create_chat(conn, self.user_id, title=title, key=chat_key(self.chat_name))
        if history:
            # Now, so that a refusal does not wait for a long import.
            await check_user(conn, self.user_id, self.limits, replaced=None)
            for content in (self.text, *(said.content for said in history)):
                check_size("A message", content, self.limits)
            await import_history(conn, chat, history)
        return Spot(chat, self._question(), in_new_chat=True)

    def _question(self) -> NewMessage:
        return NewMessage(
            role="user", content=self.text, client_id=stored_key(self.name) if self.name else None
        )


async def for_regenerate_by_name(
    conn: AsyncConnection, user_id: str, chat_name: str | None, name: str | None
) -> Spot:
    """For a client that sends no messages. The name is a question's or an answer's; without one, the last."""
    if not (chat := await chat_by_key(conn, user_id, chat_key(chat_name), lock=True)):
        raise NotFound("chat")
    if not name:
        return await for_regenerate(conn, user_id, await leaf_uid(conn, chat))
    if known := await _named(conn, chat, name, ["user", "assistant"]):
        return await for_regenerate(conn, user_id, known.uid)
    raise NotFound("message")


def chat_key(name: str | None) -> str:
    return STANDING_CHAT if name is None else stored_key(name)


async def _named(conn: AsyncConnection, chat: ChatRow, name: str | None, roles: list[str]) -> Row | None:
    """By the id that its client gave it, or by our id of the message or of its session."""
    if not name:
        return None
    try:
        uid = UUID(name)
    except ValueError:
        uid = None
    values = {"chat_id": chat.id, "leaf_id": chat.leaf_id, "client_id": stored_key(name), "uid": uid}
    return (await conn.execute(_NAMED, values | {"roles": roles})).first()
