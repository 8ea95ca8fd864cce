"""The routes that tell a caller who they are and what they may still use, and that erase an account."""

from dataclasses import dataclass

from gateway.accounts import erase
from gateway.limits.remaining import LimitsInForce, read_limits_in_force
from gateway.routing import (
    CurrentGateway,
    CurrentUser,
    NamedOrg,
    api_router,
    org_in_reach,
    require_admin,
    require_operator,
)
from shared.errors import NotFound
from shared.owners import is_name, is_org, owner_key

router = api_router("users")


@dataclass(slots=True)
class Me:
    user_id: str
    admin: bool
    org: str | None
    operator: bool
    limits: LimitsInForce


@router.get("/v1/me")
async def get_me(gateway: CurrentGateway, user: CurrentUser) -> Me:
    async with gateway.db.connection() as conn:
        limits = await read_limits_in_force(conn, user.id, gateway.settings)
    return Me(user.name, user.admin, user.org, user.operator, limits)


@router.delete("/v1/users/{user_id:path}", status_code=204)
async def erase_user(gateway: CurrentGateway, user: CurrentUser, user_id: str, org: NamedOrg = None) -> None:
    """Erases all of a user's data. Their usage stays in the ledger, anonymised. Safe to repeat."""
    require_admin(user, "erase a user")
    org = org_in_reach(user, org)
    if not is_name(user_id):
        raise NotFound("user")
    await erase.erase_user(gateway, user.id, owner_key(user_id, org))


@router.delete("/v1/orgs/{org:path}", status_code=204)
async def erase_org(gateway: CurrentGateway, user: CurrentUser, org: str) -> None:
    """Erases an organisation's users, notes and keys. Its usage stays, anonymised. Safe to repeat."""
    require_operator(user, "erase an organisation")
    if not is_org(org):
        raise NotFound("organisation")
    await erase.erase_org(gateway, user.id, org)
