"""Tells a caller who they are."""

from dataclasses import dataclass

from gateway.routing import CurrentUser, api_router

router = api_router("users")


@dataclass(slots=True)
class Me:
    user_id: str
    admin: bool
    org: str | None
    operator: bool


@router.get("/v1/me")
async def get_me(user: CurrentUser) -> Me:
    return Me(user.name, user.admin, user.org, user.operator)
