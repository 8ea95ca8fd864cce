"""The routes that list organisations, change their settings, and erase one.

An organisation is one customer of the deployment. It exists as soon as a token or a key names it. Its id is
one line of up to 128 characters, and is compared exactly. The same user id in two organisations is two users.

An admin acts on their own organisation, and gets 403 `operator_only` for any other. The operator, who is an
admin in no organisation, names one with `?org=`. Without it the operator's lists cover everyone, and a user's
id means the user who is in no organisation.

While a worker has room, it starts turns in the order in which they come. Once it is full, each free slot goes
to the organisation that holds the fewest, and a user in no organisation counts as one. A running turn is
never stopped to make room, so set the limit `live_turns` if no customer may fill every slot. Indexers also
serve organisations in rotation, and the users within each.
"""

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
    """Changes the settings that are given. For its admins, and for the operator, who can make it this way.

    A new organisation has `public_shares` on and `support_access` off. While `public_shares` is off, existing
    links for `anyone` open only for the organisation's members. `retention_days` replaces
    `ANABRANCH_RETENTION_DAYS`, and may be longer or shorter.
    """
    org = administered_org(user, org, "change an organisation's settings")
    async with gateway.db.transaction() as conn:
        return await orgs.change_org(conn, user.id, org, body or orgs.OrgChange())


@router.delete("/v1/orgs/{org:path}", status_code=204)
async def erase_org(gateway: CurrentGateway, user: CurrentUser, org: str) -> None:
    """Erases an organisation's users, notes and keys. Its usage stays, anonymised. Safe to repeat.

    Its live turns are aborted, and its data is removed from Postgres, Redis and the vector store. If the
    indexer is down, the vectors, which hold no text, are removed when it is back. The reply comes when all is
    done; if the request breaks off, send it again. During the erasure, and for any request that began before
    it, a write gets 403 `user_removed`.

    The ledger keeps its counts without names, so fetch the last bill first. The audit log keeps its entries,
    which only the operator sees from then on. A member's JWT would create the organisation again, so let
    those tokens expire before you erase it. An organisation that was never seen gets 404.
    """
    require_operator(user, "erase an organisation")
    if not is_org(org):
        raise NotFound("organisation")
    await erase.erase_org(gateway, user.id, org)
