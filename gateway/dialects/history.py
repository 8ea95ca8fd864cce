"""The start of a new chat or branch, from the list that its client has."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile, groupby
from operator import attrgetter

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.chats.access import ChatRow
from gateway.chats.keys import stored_key
from gateway.dialects.bodies import SentMessage
from shared.errors import TooLarge
from shared.settings.limits import Limits

_ERROR_LINE = re.compile(r"\[Error: .*\]\n?")
_INSERT = text("""
    WITH numbered AS MATERIALIZED (
        SELECT nextval('chat_messages_id_seq') AS id, *
        FROM unnest(CAST(:roles AS text[]), CAST(:contents AS text[]), CAST(:client_ids AS text[]))
            AS sent (role, content, client_id)
    ), added AS (
        INSERT INTO chat_messages (id, chat_id, parent_id, uid, session_id, role, content, client_id)
        SELECT id, :chat_id, coalesce(lag(id) OVER (ORDER BY id), :root_id), gen_random_uuid(),
            gen_random_uuid(), role, content, client_id
        FROM numbered
        RETURNING id
    )
    UPDATE chats SET leaf_id = (SELECT max(id) FROM added) WHERE id = :chat_id RETURNING leaf_id
""")


@dataclass(slots=True)
class Said:
    role: str
    content: str
    client_id: str | None


def error_line(message: str) -> str:
    """For a client that shows nothing but text."""
    return f"[Error: {' '.join(message.split())}]\n"


def storable(messages: Sequence[SentMessage], limits: Limits) -> list[Said]:
    """User and assistant text only, and as the tree has it: one answer at most, and only below a question."""
    if len(messages) > (limit := limits.max_imported_messages):
        text = f"A chat may start from at most {limit:,} messages. Send only the newest."
        raise TooLarge("too_large", text, setting="ANABRANCH_MAX_IMPORTED_MESSAGES")
    spoken = (
        Said(message.role, content, stored_key(message.id) if message.id else None)
        for message in messages
        if message.role in ("user", "assistant") and (content := message.text()).strip()
        if not _left_by_a_refusal(message.role, content, limits)
    )
    history: list[Said] = []
    for role, group in groupby(dropwhile(lambda said: said.role != "user", spoken), attrgetter("role")):
        run = list(group)
        if role == "assistant":
            run = [Said(role, "\n\n".join(said.content for said in run), run[0].client_id)]
        history += run
    return history


def _left_by_a_refusal(role: str, content: str, limits: Limits) -> bool:
    """A client's list still holds a question that was too long, and the line that said so."""
    if role == "user":
        return len(content.encode()) > limits.max_message_bytes
    return bool(_ERROR_LINE.fullmatch(content))


async def import_history(conn: AsyncConnection, chat: ChatRow, history: list[Said]) -> None:
    """Adds the messages below the chat's leaf, in one statement."""
    values = {
        "chat_id": chat.id,
        "root_id": chat.leaf_id,
        "roles": [said.role for said in history],
        "contents": [said.content for said in history],
        "client_ids": [said.client_id for said in history],
    }
    chat.leaf_id = await conn.scalar(_INSERT, values)
