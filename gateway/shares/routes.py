"""The routes that share a chat, and the one that reads a share."""

from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Annotated
from uuid import UUID

from fastapi import Query, Request, Response
from pydantic import Field
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.bodies import JsonObject
from gateway.chats import shares
from gateway.chats.access import own_chat
from gateway.paging import Cursor, Limit
from gateway.routing import CurrentGateway, CurrentUser, NamedOrg, api_router, org_in_reach, require_admin
from gateway.state import Gateway
from shared.db.rows import Row
from shared.db.user_lock import user_transaction
from shared.errors import Forbidden, NotFound
from shared.outbox import emit
from shared.owners import name_of, org_of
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


@dataclass(slots=True)
class MemberShare:
    """A share as an admin sees it: without the token that opens it, and without any text of the chat."""

    id: UUID
    user: str
    org: str | None
    chat_id: UUID
    audience: shares.Audience
    created_at: datetime
    expires_at: datetime | None


@dataclass(slots=True)
class SharePage:
    items: list[Share | MemberShare]
    next_cursor: str | None


@router.post("/v1/chats/{chat_id}/shares", status_code=201)
async def create_share(
    request: Request,
    gateway: CurrentGateway,
    user: CurrentUser,
    chat_id: UUID,
    body: ShareCreate | None = None,
) -> Share:
    """Creates a link to a snapshot of the questions and answers on the chat's active branch.

    Later messages, edits and switches of branch do not change it. It has no system prompt, reasoning, tool
    calls or results, sources, context, attachments, user's name or unfinished answer. Deleting the chat, or a
    message that the share shows, revokes it for good.

    `url` opens it in the console. Behind a proxy that ends TLS, set `ANABRANCH_PUBLIC_URL`.
    """
    body = body or ShareCreate()
    async with user_transaction(gateway.db, user.id) as conn:
        if body.audience == "anyone" and not await _may_be_public(gateway, conn, user.id):
            message = (
                "Here a chat can be shared only with people who are signed in. Choose the audience `org`."
            )
            setting = "public_shares" if gateway.settings.shares_for_anyone else "ANABRANCH_SHARES_FOR_ANYONE"
            raise Forbidden("audience_not_allowed", message, setting=setting)
        chat = await own_chat(conn, user.id, chat_id, lock=True)
        most = gateway.settings.user_shares
        share = await shares.create_share(conn, user.id, chat, body.audience, body.expires_in, most)
        await emit(conn, "share.changed", user.id)
    return _show(request, gateway, share)


@router.get("/v1/shares")
async def list_shares(
    request: Request,
    gateway: CurrentGateway,
    user: CurrentUser,
    chat_id: UUID | None = None,
    everyones: Annotated[
        bool, Query(alias="all", description="For an admin: the organisation's, without their tokens.")
    ] = False,
    org: NamedOrg = None,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> SharePage:
    """Lists your shares that have not expired, newest first."""
    if everyones := everyones or org is not None:
        require_admin(user, "list other users' shares")
    whose = shares.made_in(org_in_reach(user, org)) if everyones else shares.made_by(user.id)
    async with (
        gateway.fair_share.connection(request, user.id) if everyones else gateway.db.connection() as conn
    ):
        page = await shares.list_shares(conn, whose, chat_id, limit, cursor)
    show = _show_to_admin if everyones else partial(_show, request, gateway)
    return SharePage([show(share) for share in page.items], page.next_cursor)


@router.delete("/v1/shares/{share_id}", status_code=204)
async def revoke_share(
    gateway: CurrentGateway, user: CurrentUser, share_id: UUID, org: NamedOrg = None
) -> None:
    """Revokes one of your shares. An admin may revoke any in their organisation, and the operator any."""
    org = org_in_reach(user, org)
    whose = shares.made_in(org) if user.admin else shares.made_by(user.id)
    async with gateway.db.transaction() as conn:
        await shares.revoke_share(conn, user.id, whose, share_id)


@reading_router.get("/v1/shared/{token}")
async def read_share(
    request: Request, response: Response, gateway: CurrentGateway, token: str, cursor: Cursor = None
) -> shares.SharedChat:
    """Returns a shared chat, oldest message first. A share for `anyone` needs no `Authorization`.

    A share for `org` is for those who are signed in to its maker's organisation or, if its maker is in none,
    for those who are in none. Others get 404, or 401 if they are not signed in.
    """
    async with gateway.db.connection() as conn:
        share = await shares.find_share(conn, token)
        is_public = share.audience == "anyone" and await _may_be_public(gateway, conn, share.user_id)
    if not is_public:
        reader = await gateway.authenticator.user_for(bearer_token(request))
        if reader.org != org_of(share.user_id):
            raise NotFound("share")
    # A copy in a cache would outlive the share's revocation.
    response.headers.update({"Cache-Control": "no-store", "X-Robots-Tag": "noindex"})
    # The readers of one user's shares wait for one another, so a link that spreads holds up nobody else.
    async with gateway.fair_share.connection(request, f"shares of {share.user_id}") as conn:
        return await shares.read_share(conn, share, cursor)


async def _may_be_public(gateway: Gateway, conn: AsyncConnection, user_id: str) -> bool:
    return gateway.settings.shares_for_anyone and await shares.allows_anyone(conn, org_of(user_id))


def _show_to_admin(share: Row) -> MemberShare:
    user, org = name_of(share.user_id), org_of(share.user_id)
    return MemberShare(share.id, user, org, share.chat_id, share.audience, share.created_at, share.expires_at)


def _show(request: Request, gateway: Gateway, share: Row) -> Share:
    base = gateway.settings.public_url or str(request.base_url).rstrip("/")
    shown = {name: value for name, value in share._asdict().items() if name != "user_id"}
    return Share(**shown, url=f"{base}/#/shared/{share.token}")
