"""Tells a caller who they are, and what they may still use."""

from dataclasses import dataclass

from gateway.limits.remaining import LimitsInForce, limits_in_force, read_whole_accounts
from gateway.routing import CurrentGateway, CurrentUser, api_router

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
        accounts = await read_whole_accounts(conn, user.id)
    return Me(user.name, user.admin, user.org, user.operator, limits_in_force(accounts, gateway.settings))
