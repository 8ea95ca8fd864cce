"""The routes by which admins make, list and revoke API keys.

A key opens its user's chats and notes, so an admin who makes one can read them. The audit log records who
made each key. A key outlives the admin who made it, so look for `key.create` and `key.create_admin` there
when an admin leaves.
"""

from dataclasses import asdict, dataclass
from typing import Annotated

from fastapi import Query, Response
from pydantic import Field, StrictBool

from gateway.auth import keys
from gateway.bodies import JsonObject
from gateway.paging import Cursor, Limit, Page
from gateway.routing import CurrentGateway, CurrentUser, NamedOrg, api_router, org_in_reach, require_admin
from shared.db.user_lock import user_transaction
from shared.errors import NotFound
from shared.owners import owner_key

router = api_router("keys")


class KeyCreate(JsonObject):
    user: str
    """Whose chats and notes the key opens."""
    admin: StrictBool = False
    """Let it act as an admin of the user's organisation. An admin in none is an operator."""
    name: Annotated[str, Field(max_length=200)] | None = None
    """A label for the list of keys."""
    expires_in: Annotated[float, Field(ge=1, le=keys.LONGEST_SECONDS, strict=True)] | None = None
    """In seconds. Without it the key lasts until it is revoked."""


@dataclass(slots=True)
class NewKey(keys.ApiKey):
    key: str


@router.post("/v1/keys", status_code=201)
async def create_key(
    response: Response, gateway: CurrentGateway, user: CurrentUser, body: KeyCreate, org: NamedOrg = None
) -> NewKey:
    """Makes an API key for a user in the admin's organisation. No later reply shows the key.

    An admin's key is for the same organisation, so only the operator can make another operator. A user who
    already has `ANABRANCH_USER_KEYS` keys gets 409 `too_many_keys`; their expired keys are deleted first to
    make room. A key that has expired or was revoked gets 401 `invalid_key`.
    """
    require_admin(user, "make an API key")
    org = org_in_reach(user, org)
    owner = owner_key(body.user, org)
    async with user_transaction(gateway.db, owner) as conn:
        await keys.make_room_for_key(conn, owner, gateway.settings.user_keys)
        key = await keys.create_key(
            conn, body.user, body.admin, org, actor=user.id, label=body.name, seconds=body.expires_in
        )
        stored = await keys.describe_key(conn, key)
    response.headers["Cache-Control"] = "no-store"
    return NewKey(**asdict(stored), key=key)


@router.get("/v1/keys")
async def list_keys(
    gateway: CurrentGateway,
    user: CurrentUser,
    org: NamedOrg = None,
    user_name: Annotated[str | None, Query(alias="user", description="Only this user's keys.")] = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[keys.ApiKey]:
    """Lists API keys, the oldest first: in an admin's organisation, or for the operator everywhere."""
    require_admin(user, "list API keys")
    async with gateway.db.connection() as conn:
        return await keys.list_keys(conn, org_in_reach(user, org), user_name, limit, cursor)


@router.delete("/v1/keys/{key_id}", status_code=204)
async def revoke_key(gateway: CurrentGateway, user: CurrentUser, key_id: str, org: NamedOrg = None) -> None:
    """Revokes an API key, and closes the streams that it opened.

    That takes up to a second, and includes the streams of the `events_url` links that it obtained. Its turns
    continue. The same happens when a key expires.
    """
    require_admin(user, "revoke an API key")
    async with gateway.db.transaction() as conn:
        if not await keys.revoke_key(conn, key_id, actor=user.id, org=org_in_reach(user, org)):
            raise NotFound("key")
