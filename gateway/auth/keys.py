"""API keys. Only a hash is stored; a key is random enough that a fast hash will do."""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ARRAY, Text, any_, bindparam, delete, func, insert, literal, null, select
from sqlalchemy.ext.asyncio import AsyncConnection

from shared import audit
from shared.db.columns import Json
from shared.db.owner_check import admit_owner
from shared.db.rows import Row, from_row
from shared.db.tables import api_keys
from shared.owners import name_of, owner_key
from shared.text import clean

KEY_PREFIX = "ana_"
_ID_LENGTH = len(KEY_PREFIX) + 10

_ALL = select(api_keys.c.id, api_keys.c.user_id, api_keys.c.admin, api_keys.c.created_at)
_IS_LIVE = func.coalesce(api_keys.c.expires_at > func.now(), True)
_BY_HASH = select(
    *api_keys.c["id", "user_id", "admin"],
    func.see_user_v1(api_keys.c.user_id, null(), type_=Json).label("seen"),
).where(api_keys.c.hash == bindparam("hash"), _IS_LIVE)


@dataclass(slots=True)
class ApiKey:
    id: str
    user_id: str
    admin: bool
    created_at: datetime


async def create_key(conn: AsyncConnection, name: str, admin: bool = False, org: str | None = None) -> str:
    user_id, key = owner_key(name, org), KEY_PREFIX + secrets.token_hex(24)
    await admit_owner(conn, user_id)
    await conn.execute(
        insert(api_keys).values(id=key[:_ID_LENGTH], hash=_hash(key), user_id=user_id, admin=admin)
    )
    await audit.record(
        conn, None, "key.create_admin" if admin else "key.create", f"{key[:_ID_LENGTH]} for {name}", org=org
    )
    return key


async def find_key(conn: AsyncConnection, key: str) -> Row | None:
    """Returns a live key's `id`, `user_id` and `admin`, and as `seen` the result of `see_user_v1`."""
    return (await conn.execute(_BY_HASH, {"hash": _hash(key)})).first()


async def list_keys(conn: AsyncConnection) -> list[ApiKey]:
    return [from_row(row, ApiKey) for row in (await conn.execute(_ALL.order_by(api_keys.c.created_at))).all()]


async def revoked_among(conn: AsyncConnection, key_ids: set[str]) -> set[str]:
    stored = select(api_keys.c.id).where(api_keys.c.id == any_(literal(list(key_ids), ARRAY(Text))), _IS_LIVE)
    return key_ids.difference(await conn.scalars(stored))


async def revoke_key(conn: AsyncConnection, id_or_key: str) -> bool:
    named = (api_keys.c.id == clean(id_or_key)) | (api_keys.c.hash == _hash(id_or_key))
    key = (await conn.execute(delete(api_keys).where(named).returning(api_keys))).first()
    if key:
        await audit.record(conn, None, "key.revoke", f"{key.id} for {name_of(key.user_id)}", org=key.org)
    return key is not None


def _hash(key: str) -> bytes:
    return hashlib.sha256(clean(key).encode()).digest()
