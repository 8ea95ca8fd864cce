"""Checks the attachments of a turn that is being accepted."""

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.auth.authenticator import User
from gateway.state import Gateway
from shared.attachments import own_attachments
from shared.chats import Attachment, Message
from shared.chats.columns import attachments_from
from shared.db.tables import chat_messages
from shared.errors import Invalid, NotFound
from shared.settings.limits import Limits


async def check_attachments(
    conn: AsyncConnection,
    gateway: Gateway,
    user: User,
    question: Message | None,
    below: int | None,
    model: str,
) -> None:
    """Describes the question's attachments, and refuses one that is not the user's or not for this model.

    A regeneration has no new question, and `below` is then the id of the stored one.
    """
    has_vision = gateway.models[model].vision
    if question:
        await _describe(conn, user, question, gateway.settings)
        attached = question.attachments
    elif has_vision:
        return
    else:
        stored = select(chat_messages.c.attachments).where(chat_messages.c.id == below)
        attached = attachments_from(await conn.scalar(stored))
    if not has_vision and any(each.is_image for each in attached):
        others = ", ".join(name for name, each in gateway.models.items() if each.vision)
        advice = f"Choose one that does ({others}), or send" if others else "Send"
        message = f"The model {model} takes no images. {advice} the message without them."
        raise Invalid("model_without_vision", message, setting=f"models.{model}.vision")


def check_count(count: int, limits: Limits) -> None:
    if count > limits.max_attachments:
        message = f"A message may have at most {limits.max_attachments} attachments. Send fewer."
        raise Invalid("too_many_attachments", message, setting="ANABRANCH_MAX_ATTACHMENTS")


async def _describe(conn: AsyncConnection, user: User, question: Message, limits: Limits) -> None:
    check_count(len(question.attachments), limits)
    if not (ids := dict.fromkeys(each.id for each in question.attachments)):
        return
    found = await own_attachments(conn, user.id, ids)
    if len(found) < len(ids):
        raise NotFound("attachment")
    others = [part for part in question.parts if not isinstance(part, Attachment)]
    question.parts = [*others, *(found[each] for each in ids)]
