"""The routes that tell a caller who they are, and by which admins list, change and erase users."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Query
from pydantic import Field, StrictBool
from sqlalchemy import select

from gateway.accounts import erase, users
from gateway.bodies import JsonObject
from gateway.limits.remaining import LimitsInForce, read_limits_in_force
from gateway.paging import Cursor, Limit, Page
from gateway.routing import (
    CurrentGateway,
    CurrentUser,
    NamedOrg,
    api_router,
    org_in_reach,
    require_admin,
)
from shared.db.owner_tables import orgs
from shared.errors import NotFound
from shared.owners import is_name, owner_key

router = api_router("users")


@dataclass(slots=True)
class Me:
    user_id: str
    admin: bool
    org: str | None
    operator: bool
    limits: LimitsInForce
    groups: list[str]
    support_access: bool
    """Whether the organisation's admins may inspect the caller's turns."""


class UserChange(JsonObject):
    """A field that is null or left out stays as it is."""

    disabled: StrictBool | None = None
    """Refuse the user's keys and JWTs, abort their turns, and close their streams and shared links."""
    groups: Annotated[list[str], Field(max_length=1000)] | None = None
    """Replaces the user's stored groups. They are also in any group that is named in their JWT."""


@router.get("/v1/me")
async def get_me(gateway: CurrentGateway, user: CurrentUser) -> Me:
    """Returns who you are: your id, organisation, role and groups, and what is left of your limits.

    `groups` has both those that an admin has set and those that your JWT names.
    """
    async with gateway.db.connection() as conn:
        limits = await read_limits_in_force(conn, user.id, gateway.settings)
        support_access = bool(await conn.scalar(select(orgs.c.support_access).where(orgs.c.org == user.org)))
    return Me(user.name, user.admin, user.org, user.operator, limits, user.groups, support_access)


@router.get("/v1/users")
async def list_users(
    gateway: CurrentGateway,
    user: CurrentUser,
    org: NamedOrg = None,
    q: Annotated[str | None, Query(description="Only users whose id contains this, in any case.")] = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[users.Member]:
    """Lists users in the order of their ids: in an admin's organisation, or for the operator everywhere.

    A user is listed from their first request, their first key, or an admin's first change to them.
    """
    require_admin(user, "list users")
    async with gateway.db.connection() as conn:
        return await users.list_users(conn, org_in_reach(user, org), q, limit, cursor)


@router.patch("/v1/users/{user_id:path}")
async def change_user(
    gateway: CurrentGateway, user: CurrentUser, user_id: str, body: UserChange, org: NamedOrg = None
) -> users.Member:
    """Disables or enables a user, or sets their groups. It can be done before they are first seen.

    A disabled user's keys and JWTs get 403 `user_disabled` from the next request on, on every gateway. Their
    streams and WebSockets close within a second, their turns are aborted, their schedules are paused, their
    unfinished replays are deleted, and their shared links get 404. Their chats and notes stay. Enabling the
    user brings back the keys and the links. An admin cannot disable themselves (409 `own_account`).

    Groups decide which restricted notes a user may read, and plugins are told them. A change applies from the
    user's next request.
    """
    require_admin(user, "change a user")
    owner = owner_key(user_id, org_in_reach(user, org))
    async with gateway.db.transaction() as conn:
        return await users.change_user(conn, user.id, owner, disabled=body.disabled, groups=body.groups)


@router.delete("/v1/users/{user_id:path}", status_code=204)
async def erase_user(gateway: CurrentGateway, user: CurrentUser, user_id: str, org: NamedOrg = None) -> None:
    """Erases all of a user's data. Their usage stays in the ledger, anonymised. Safe to repeat.

    The audit log keeps the user's name. A write that began before the erasure gets 403 `user_removed`. A user
    who was disabled stays disabled and stays in the list, with nothing but their id. A user who was never
    seen gets 404.
    """
    require_admin(user, "erase a user")
    org = org_in_reach(user, org)
    if not is_name(user_id):
        raise NotFound("user")
    await erase.erase_user(gateway, user.id, owner_key(user_id, org))
