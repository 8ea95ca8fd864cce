"""Decides which turns an admin may inspect and replay."""

from sqlalchemy import ColumnElement, exists, or_, true

from shared.db.owner_tables import orgs
from shared.db.tables import chat_messages, chats, feedback, turns


def is_open_to(admin_id: str, org: str | None) -> ColumnElement[bool]:
    """Matches the turns of `org` that are the admin's own, were shared, or fall under `support_access`.

    Without `org`, which only the operator can leave out, it matches such turns anywhere.
    """
    message = chat_messages.c
    in_the_answer = message.session_id == turns.c.session_id
    is_shared = exists().where(in_the_answer, feedback.c.message_id == message.id, feedback.c.share)
    has_access = exists().where(orgs.c.org == turns.c.org, orgs.c.support_access)
    in_the_bin = or_(
        exists().where(chats.c.id == turns.c.chat_id, chats.c.deleted_at.is_not(None)),
        exists().where(in_the_answer | (message.id == turns.c.question_id), message.deleted_at.is_not(None)),
    )
    in_reach = turns.c.org == org if org else true()
    return (
        in_reach
        & ~turns.c.is_unstored
        & ~in_the_bin
        & or_(turns.c.user_id == admin_id, is_shared, has_access)
    )
