"""The routes that act on one message and its session."""

from uuid import UUID

from gateway.chats import branches, reading
from gateway.chats.access import own_session, require_idle
from gateway.paging import Cursor, Limit, Page
from gateway.routing import CurrentGateway, CurrentUser, api_router
from shared.messages import MessageView

router = api_router("messages")


@router.get("/v1/messages/{message_id}/versions")
async def list_versions(
    gateway: CurrentGateway,
    user: CurrentUser,
    message_id: UUID,
    deleted: bool = False,
    limit: Limit = 1000,
    cursor: Cursor = None,
) -> Page[MessageView]:
    """The first message of each version, oldest first."""
    async with gateway.db.connection() as conn:
        chat, session = await own_session(conn, user.id, message_id, in_bin=deleted)
        return await reading.versions(conn, chat, session, deleted=deleted, limit=limit, cursor=cursor)


@router.post("/v1/messages/{message_id}/activate")
async def activate_message(gateway: CurrentGateway, user: CurrentUser, message_id: UUID) -> reading.PathPage:
    """Make the whole path to this message active, and give the newest page."""
    async with gateway.db.transaction() as conn:
        chat, session = await own_session(conn, user.id, message_id, lock=True)
        await require_idle(conn, chat)
        await branches.activate(conn, chat, session.id)
        return await reading.active_path(conn, chat)


@router.delete("/v1/messages/{message_id}", status_code=204)
async def delete_message(gateway: CurrentGateway, user: CurrentUser, message_id: UUID) -> None:
    """Hide this message's session and all below it."""
    async with gateway.db.transaction() as conn:
        chat, session = await own_session(conn, user.id, message_id, lock=True)
        await require_idle(conn, chat)
        await branches.delete(conn, chat, session)


@router.post("/v1/messages/{message_id}/restore")
async def restore_message(gateway: CurrentGateway, user: CurrentUser, message_id: UUID) -> reading.PathPage:
    """Bring back exactly what the deletion of this message hid, and give the newest page."""
    async with gateway.db.transaction() as conn:
        chat, session = await own_session(conn, user.id, message_id, lock=True, in_bin=True)
        await require_idle(conn, chat)
        await branches.restore(conn, chat, session, gateway.settings.bin_days)
        return await reading.active_path(conn, chat)
