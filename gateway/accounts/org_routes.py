"""The routes that list organisations, change their settings, and erase one."""

from gateway.accounts import erase, orgs
from gateway.paging import Cursor, Limit, Page
from gateway.routing import CurrentGateway, CurrentUser, administered_org, api_router, require_operator
from shared.errors import NotFound
from shared.owners import is_org

router = api_router("orgs")


@router.get("/v1/orgs")
async def list_orgs(
    gateway: CurrentGateway, user: CurrentUser, limit: Limit = 100, cursor: Cursor = None
) -> Page[orgs.Org]:
    """Lists every organisation that was seen or made, in the order of their ids. For the operator."""
    require_operator(user, "list organisations")
    async with gateway.db.connection() as conn:
        return await orgs.list_orgs(conn, limit, cursor)


@router.get("/v1/orgs/{org:path}")
async def get_org(gateway: CurrentGateway, user: CurrentUser, org: str) -> orgs.Org:
    """Returns an organisation's settings. For its admins and the operator."""
    org = administered_org(user, org, "read an organisation's settings")
    async with gateway.db.connection() as conn:
        return await orgs.read_org(conn, org)


@router.put("/v1/orgs/{org:path}")
async def change_org(
    gateway: CurrentGateway, user: CurrentUser, org: str, body: orgs.OrgChange | None = None
) -> orgs.Org:
    """Changes the settings that are given. For its admins, and for the operator, who can make it this way."""
    org = administered_org(user, org, "change an organisation's settings")
    async with gateway.db.transaction() as conn:
        return await orgs.change_org(conn, user.id, org, body or orgs.OrgChange())


@router.delete("/v1/orgs/{org:path}", status_code=204)
async def erase_org(gateway: CurrentGateway, user: CurrentUser, org: str) -> None:
    """Erases an organisation's users, notes and keys. Its usage stays, anonymised. Safe to repeat."""
    require_operator(user, "erase an organisation")
    if not is_org(org):
        raise NotFound("organisation")
    await erase.erase_org(gateway, user.id, org)
