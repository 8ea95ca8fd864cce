"""Tells a caller who they are."""

from dataclasses import dataclass

from gateway.attachments import routes as attachment_routes
from gateway.chats import feedback
from gateway.routing import CurrentUser, api_router
from gateway.turns import undo

router = api_router("users")
for each in (attachment_routes, feedback, undo):
    router.include_router(each.router)


@dataclass(slots=True)
class Me:
    user_id: str
    admin: bool
    org: str | None
    operator: bool


@router.get("/v1/me")
async def get_me(user: CurrentUser) -> Me:
    return Me(user.name, user.admin, user.org, user.operator)
