"""API keys. Only a hash is stored; a key is random enough that a fast hash will do."""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import ARRAY, Text, any_, bindparam, delete, func, insert, literal, null, select, tuple_
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.paging import Page, decode_cursor, page_of
from shared import audit
from shared.db.columns import Json
from shared.db.owner_check import admit_owner
from shared.db.owner_columns import name_in
from shared.db.rows import Row, from_row
from shared.db.tables import api_keys
from shared.errors import Conflict
from shared.owners import name_of, owner_key
from shared.text import clean

KEY_PREFIX = "ana_"
LONGEST_SECONDS = 10 * 366 * 24 * 60 * 60
_ID_LENGTH = len(KEY_PREFIX) + 10

_key = api_keys.c
_KEYS = select(
    _key.id, name_in(_key.user_id).label("user"), *_key["org", "admin", "name", "created_at", "expires_at"]
)
_IS_LIVE = func.coalesce(_key.expires_at > func.now(), True)
_BY_HASH = select(
    *_key["id", "user_id", "admin"], func.see_user_v1(_key.user_id, null(), type_=Json).label("seen")
).where(_key.hash == bindparam("hash"), _IS_LIVE)


@dataclass(slots=True)
class ApiKey:
    id: str
    user: str
    org: str | None
    admin: bool
    name: str | None
    created_at: datetime
    expires_at: datetime | None


async def create_key(
    conn: AsyncConnection,
    name: str,
    admin: bool = False,
    org: str | None = None,
    *,
    actor: str | None = None,
    label: str | None = None,
    seconds: float | None = None,
) -> str:
    """Makes a key for the user with this name, and returns it. It expires after `seconds`, if given."""
    user_id, key = owner_key(name, org), KEY_PREFIX + secrets.token_hex(24)
    await admit_owner(conn, user_id)
    await conn.execute(
        insert(api_keys).values(
            id=key[:_ID_LENGTH],
            hash=_hash(key),
            user_id=user_id,
            admin=admin,
            name=label and clean(label),
            expires_at=func.now() + timedelta(seconds=seconds) if seconds else None,
        )
    )
    await audit.record(
        conn, actor, "key.create_admin" if admin else "key.create", f"{key[:_ID_LENGTH]} for {name}", org=org
    )
    return key


async def make_room_for_key(conn: AsyncConnection, user_id: str, most: int) -> None:
    """Deletes the expired keys of a user who has `most` keys, and raises `Conflict` if that frees no place.

    The caller holds the user's lock.
    """
    count = select(func.count()).where(_key.user_id == user_id)
    if (held := (await conn.execute(count)).scalar_one()) >= most:
        held -= (await conn.execute(delete(api_keys).where(_key.user_id == user_id, ~_IS_LIVE))).rowcount
    if held >= most:
        message = f"A user may have {most:,} keys. Revoke one first."
        raise Conflict("too_many_keys", message, setting="ANABRANCH_USER_KEYS")


async def find_key(conn: AsyncConnection, key: str) -> Row | None:
    """Returns a live key's `id`, `user_id` and `admin`, and as `seen` the result of `see_user_v1`."""
    return (await conn.execute(_BY_HASH, {"hash": _hash(key)})).first()


async def describe_key(conn: AsyncConnection, key: str) -> ApiKey:
    return from_row((await conn.execute(_KEYS.where(_key.hash == _hash(key)))).one(), ApiKey)


async def list_keys(
    conn: AsyncConnection, org: str | None, user_name: str | None, limit: int, cursor: str | None
) -> Page[ApiKey]:
    """Lists an organisation's keys, or all if `org` is None, the oldest first. Expired ones are included."""
    query = _KEYS.order_by(_key.created_at, _key.id).limit(limit + 1)
    if org:
        query = query.where(_key.org == org)
    if user_name:
        query = query.where(name_in(_key.user_id) == clean(user_name))
    if cursor:
        query = query.where(tuple_(_key.created_at, _key.id) > decode_cursor(cursor, tuple[datetime, str]))
    found = [from_row(row, ApiKey) for row in await conn.execute(query)]
    return page_of(found, limit, lambda key: (key.created_at, key.id))


async def revoked_among(conn: AsyncConnection, key_ids: set[str]) -> set[str]:
    """Returns those of the keys that were revoked or have expired."""
    live = select(_key.id).where(_key.id == any_(literal(list(key_ids), ARRAY(Text))), _IS_LIVE)
    return key_ids.difference(await conn.scalars(live))


async def revoke_key(
    conn: AsyncConnection, id_or_key: str, *, actor: str | None = None, org: str | None = None
) -> bool:
    """Revokes a key, and tells whether there was one. With `org`, it must be that organisation's."""
    named = (_key.id == clean(id_or_key)) | (_key.hash == _hash(id_or_key))
    if org:
        named &= _key.org == org
    key = (await conn.execute(delete(api_keys).where(named).returning(api_keys))).first()
    if key:
        await audit.record(conn, actor, "key.revoke", f"{key.id} for {name_of(key.user_id)}", org=key.org)
    return key is not None


def _hash(key: str) -> bytes:
    return hashlib.sha256(clean(key).encode()).digest()
