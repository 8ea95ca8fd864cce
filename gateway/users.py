"""The caller's own name, and erasing a user."""

from dataclasses import dataclass

from sqlalchemy import delete, select, update

from gateway.chats.erase import erase_chat
from gateway.routing import CurrentGateway, CurrentUser, NamedOrg, api_router, org_in_reach, require_admin
from shared.db.tables import api_keys, chats, ledger, turns
from shared.notes.erase import erase_notes
from shared.owners import owner_key
from shared.turns.abort import abort_turn
from shared.turns.first_token import user_transaction

router = api_router("users")

_CHATS_AT_ONCE = 100
_LEDGER_SECONDS = 120


@dataclass(slots=True)
class Me:
    user_id: str
    admin: bool
    org: str | None
    operator: bool


@router.get("/v1/me")
async def get_me(user: CurrentUser) -> Me:
    return Me(user.name, user.admin, user.org, user.operator)


@router.delete("/v1/users/{user_id:path}", status_code=204)
async def erase_user(gateway: CurrentGateway, user: CurrentUser, user_id: str, org: NamedOrg = None) -> None:
    """Erase all that is stored of a user. The ledger keeps their counts, without the name. Safe to repeat."""
    require_admin(user, "erase a user")
    user_id = owner_key(user_id, org_in_reach(user, org))
    async with gateway.db.connection() as conn:
        live = await conn.scalars(
            select(turns.c.id).where(turns.c.user_id == user_id, turns.c.ended_at.is_(None))
        )
    # Before the keys go, so that their streams end with `aborted` instead of breaking.
    for turn_id in live.all():
        await abort_turn(gateway.backends, turn_id)
    async with gateway.db.connection() as conn:
        await conn.execute(delete(api_keys).where(api_keys.c.user_id == user_id))
    while True:
        # The lock waits for a turn that is being accepted, so that its chat is seen.
        async with user_transaction(gateway.db, user_id) as conn:
            owned = list(
                await conn.scalars(select(chats.c.id).where(chats.c.user_id == user_id).limit(_CHATS_AT_ONCE))
            )
        if not owned:
            break
        for chat_id in owned:
            await erase_chat(gateway.backends, chat_id)
    await erase_notes(gateway.backends, gateway.http, user_id)
    async with gateway.db.connection(seconds=_LEDGER_SECONDS) as conn:
        await conn.execute(update(ledger).where(ledger.c.user_id == user_id).values(user_id=None))
