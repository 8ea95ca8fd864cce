"""The routes that share a chat, and the one that reads a share."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated
from uuid import UUID

from fastapi import Request, Response
from pydantic import Field

from gateway.bodies import JsonObject
from gateway.chats import shares
from gateway.chats.access import own_chat
from gateway.paging import Cursor, Limit, Page
from gateway.routing import CurrentGateway, CurrentUser, api_router
from gateway.state import Gateway
from gateway.user_lock import user_transaction
from shared.db.rows import Row
from shared.errors import Forbidden, NotFound
from shared.owners import org_of
from shared.service.app import bearer_token

router = api_router("shares")
# Whether its caller must be signed in depends on the share.
reading_router = api_router("shares", authenticated=False)

_TEN_YEARS = 10 * 366 * 24 * 60 * 60


class ShareCreate(JsonObject):
    audience: shares.Audience = "org"
    """Who may read it with the link: those signed in to your organisation, or anyone."""
    expires_in: Annotated[float, Field(ge=1, le=_TEN_YEARS)] | None = None
    """In seconds. Without it the share lasts until it is revoked."""


@dataclass(slots=True)
class Share:
    id: UUID
    token: str
    url: str
    chat_id: UUID
    title: str
    audience: shares.Audience
    created_at: datetime
    expires_at: datetime | None


@router.post("/v1/chats/{chat_id}/shares", status_code=201)
async def create_share(
    request: Request,
    gateway: CurrentGateway,
    user: CurrentUser,
    chat_id: UUID,
    body: ShareCreate | None = None,
) -> Share:
    """Creates a link to a snapshot of the questions and answers on the chat's active branch."""
    body = body or ShareCreate()
    if body.audience == "anyone" and not gateway.settings.shares_for_anyone:
        message = "Here a chat can be shared only with people who are signed in. Choose the audience `org`."
        raise Forbidden("audience_not_allowed", message, setting="ANABRANCH_SHARES_FOR_ANYONE")
    async with user_transaction(gateway.db, user.id) as conn:
        chat = await own_chat(conn, user.id, chat_id, lock=True)
        most = gateway.settings.user_shares
        share = await shares.create_share(conn, user.id, chat, body.audience, body.expires_in, most)
    return _show(request, gateway, share)


@router.get("/v1/shares")
async def list_shares(
    request: Request,
    gateway: CurrentGateway,
    user: CurrentUser,
    chat_id: UUID | None = None,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> Page[Share]:
    """Lists your shares that have not expired, newest first."""
    async with gateway.db.connection() as conn:
        page = await shares.list_shares(conn, user.id, chat_id, limit, cursor)
    return Page([_show(request, gateway, share) for share in page.items], page.next_cursor)


@router.delete("/v1/shares/{share_id}", status_code=204)
async def revoke_share(gateway: CurrentGateway, user: CurrentUser, share_id: UUID) -> None:
    async with gateway.db.transaction() as conn:
        await shares.revoke_share(conn, user.id, share_id)


@reading_router.get("/v1/shared/{token}")
async def read_share(
    request: Request, response: Response, gateway: CurrentGateway, token: str, cursor: Cursor = None
) -> shares.SharedChat:
    """Returns a shared chat, oldest message first. A share for `anyone` needs no `Authorization`."""
    async with gateway.db.connection() as conn:
        share = await shares.find_share(conn, token)
    if share.audience == "org" or not gateway.settings.shares_for_anyone:
        reader = await gateway.authenticator.user_for(bearer_token(request))
        if reader.org != org_of(share.user_id):
            raise NotFound("share")
    # A copy in a cache would outlive the share's revocation.
    response.headers.update({"Cache-Control": "no-store", "X-Robots-Tag": "noindex"})
    # The readers of one user's shares wait for one another, so a link that spreads holds up nobody else.
    async with gateway.fair_share.connection(request, f"shares of {share.user_id}") as conn:
        return await shares.read_share(conn, share, cursor)


def _show(request: Request, gateway: Gateway, share: Row) -> Share:
    base = gateway.settings.public_url or str(request.base_url).rstrip("/")
    return Share(**share._asdict(), url=f"{base}/#/shared/{share.token}")
