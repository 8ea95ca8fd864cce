"""The routes that erase a user or an organisation."""

from gateway.accounts import erase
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


@router.delete("/v1/users/{user_id:path}", status_code=204)
async def erase_user(gateway: CurrentGateway, user: CurrentUser, user_id: str, org: NamedOrg = None) -> None:
    """Erases all that is stored of a user. The ledger keeps their counts without the name. Safe to repeat."""
    require_admin(user, "erase a user")
    org = org_in_reach(user, org)
    if not is_name(user_id):
        raise NotFound("user")
    await erase.erase_user(gateway, user.id, owner_key(user_id, org))


@router.delete("/v1/orgs/{org:path}", status_code=204)
async def erase_org(gateway: CurrentGateway, user: CurrentUser, org: str) -> None:
    """Erases an organisation's users, notes and keys. The ledger keeps nameless counts. Safe to repeat."""
    require_operator(user, "erase an organisation")
    if not is_org(org):
        raise NotFound("organisation")
    await erase.erase_org(gateway, user.id, org)
