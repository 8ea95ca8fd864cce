"""The routes that list, activate, delete, restore and rate a message."""

from dataclasses import asdict
from typing import Annotated
from uuid import UUID

from prometheus_client import Counter
from pydantic import Field
from sqlalchemy import delete, func, literal, select
from sqlalchemy.dialects.postgresql import insert

from gateway.bodies import JsonObject
from gateway.chats import branches, reading
from gateway.chats.access import own_session, require_idle
from gateway.paging import Cursor, Limit, Page
from gateway.routing import CurrentGateway, CurrentUser, api_router
from shared.chat_search import queue_chats
from shared.chats import MessageView
from shared.chats.views import Feedback, Rating
from shared.db.tables import chat_messages, feedback
from shared.errors import Invalid
from shared.outbox import emit, emit_chat_changed

router = api_router("messages")

_FEEDBACK_EXAMPLE = {"application/json": {"example": {"rating": "down", "comment": "Too long."}}}
_RATINGS_GIVEN = Counter("anabranch_feedback", "Ratings that users gave to answers.", ["rating"])


@router.get("/v1/messages/{message_id}/versions")
async def list_versions(
    gateway: CurrentGateway,
    user: CurrentUser,
    message_id: UUID,
    deleted: bool = False,
    limit: Limit = 1000,
    cursor: Cursor = None,
) -> Page[MessageView]:
    """Lists the versions of this question or answer, oldest first, each by its first message.

    Versions are the questions and answers directly below one message. So a question that was asked in place
    of a deleted answer is a version of that answer. With `deleted=true`, deleted versions are included.
    """
    async with gateway.db.connection() as conn:
        chat, session = await own_session(conn, user.id, message_id, in_bin=deleted)
        return await reading.versions(conn, chat, session, deleted=deleted, limit=limit, cursor=cursor)


@router.post("/v1/messages/{message_id}/activate")
async def activate_message(gateway: CurrentGateway, user: CurrentUser, message_id: UUID) -> reading.PathPage:
    """Makes the path to this message the chat's active path, and returns its newest page.

    Below the message, the path follows the branch that was last active there. While the chat has a live turn,
    the response is 409.
    """
    async with gateway.db.transaction() as conn:
        chat, session = await own_session(conn, user.id, message_id, lock=True)
        await require_idle(conn, chat)
        await branches.activate(conn, chat, session.id)
        return await reading.active_path(conn, chat)


@router.delete("/v1/messages/{message_id}", status_code=204)
async def delete_message(gateway: CurrentGateway, user: CurrentUser, message_id: UUID) -> None:
    """Hides this question or answer, and everything below it.

    The newest version that is left becomes active. While the chat has a live turn, the response is 409.
    """
    async with gateway.db.transaction() as conn:
        chat, session = await own_session(conn, user.id, message_id, lock=True)
        await require_idle(conn, chat)
        await branches.delete(conn, chat, session)


@router.post("/v1/messages/{message_id}/restore")
async def restore_message(gateway: CurrentGateway, user: CurrentUser, message_id: UUID) -> reading.PathPage:
    """Brings back exactly what the deletion of this message hid, and returns the newest page.

    The message becomes active only if no other version is. While the chat has a live turn, the response is
    409.
    """
    async with gateway.db.transaction() as conn:
        chat, session = await own_session(conn, user.id, message_id, lock=True, in_bin=True)
        await require_idle(conn, chat)
        await branches.restore(conn, chat, session, gateway.settings.bin_days)
        await queue_chats(conn, user.id, [chat.id])
        return await reading.active_path(conn, chat)


class FeedbackPut(JsonObject):
    rating: Rating
    comment: Annotated[str, Field(max_length=4000)] | None = None
    """An admin can read it."""
    share: bool = False
    """Lets admins inspect and replay this answer's turn, with the conversation that led to it."""


@router.put(
    "/v1/messages/{message_id}/feedback", openapi_extra={"requestBody": {"content": _FEEDBACK_EXAMPLE}}
)
async def put_feedback(
    gateway: CurrentGateway, user: CurrentUser, message_id: UUID, body: FeedbackPut
) -> Feedback:
    """Rates one of the model's messages, replacing any earlier rating, comment and `share`.

    The rating appears as the message's `feedback`, and is erased with the message.
    """
    given = Feedback(body.rating, body.comment or None, body.share)
    columns = asdict(given)
    rated = select(
        chat_messages.c.id, *(literal(value, feedback.c[name].type) for name, value in columns.items())
    )
    rated = rated.where(chat_messages.c.uid == message_id, chat_messages.c.role == "assistant")
    put = insert(feedback).from_select(["message_id", *columns], rated)
    put = put.on_conflict_do_update(
        index_elements=["message_id"],
        set_=columns | {"rated_at": func.now()},
    )
    async with gateway.db.transaction() as conn:
        chat, _ = await own_session(conn, user.id, message_id, lock=True)
        if not await conn.scalar(put.returning(feedback.c.message_id)):
            raise Invalid("not_an_answer", "Only a message whose role is `assistant` can be rated.")
        turn_id = await conn.scalar(select(chat_messages.c.turn_id).where(chat_messages.c.uid == message_id))
        ids = {"chat_id": chat.uid, "turn_id": turn_id, "message_id": message_id}
        await emit(conn, "feedback.created", user.id, **ids, rating=given.rating)
        await emit_chat_changed(conn, chat.id)
    _RATINGS_GIVEN.labels(given.rating).inc()
    return given


@router.delete("/v1/messages/{message_id}/feedback", status_code=204)
async def delete_feedback(gateway: CurrentGateway, user: CurrentUser, message_id: UUID) -> None:
    """Takes back a message's rating and comment. Harmless to repeat."""
    row_id = select(chat_messages.c.id).where(chat_messages.c.uid == message_id).scalar_subquery()
    async with gateway.db.transaction() as conn:
        chat, _ = await own_session(conn, user.id, message_id)
        await conn.execute(delete(feedback).where(feedback.c.message_id == row_id))
        await emit_chat_changed(conn, chat.id)
