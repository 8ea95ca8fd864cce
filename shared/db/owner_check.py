"""Keeps a request from storing anything for a user or an organisation that was erased or moved meanwhile.

Every table with an owner has the trigger `check_owner`, which passes the owner of each new row to the SQL
function `admit_owner` (both are in migration 0004). That function:

- takes a shared lock on the user and on their organisation until the commit, so that an erasure or a move
  waits for the writes under way, and then sees them;
- refuses the row if either is being erased, or was removed after the request began;
- adds the rows of `users` and `orgs` that are missing.

The trigger also refuses a caller who was removed or disabled, even if they write for their organisation.
Any other row belongs to such a row through a foreign key, and is erased or moved with it. So no route has a
check of its own: each transaction only tells Postgres about the current request, in the setting `SETTING`.
"""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

from sqlalchemy import ColumnElement, delete, exists, func, null, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.owner_tables import orgs, removals, users
from shared.errors import ApiError, Forbidden, Unavailable
from shared.owners import name_of, org_of
from shared.text import to_json

SETTING = "anabranch.request"

# The SQL states that the trigger raises.
_REMOVED, _LOCKED, _DISABLED = "AN001", "AN002", "AN003"
# Far longer than a request can take to send its body.
_REMOVALS_KEPT = timedelta(days=1)


class AccountLocked(Unavailable):
    trouble = "is being moved or erased"


class UserDisabled(Forbidden):
    def __init__(self) -> None:
        super().__init__("user_disabled", "Your account is disabled. Ask an admin to enable it.")


@dataclass(frozen=True, slots=True)
class _Request:
    began_at: float
    user_id: str
    key_id: str | None


_current: ContextVar[_Request | Literal["unchecked"] | None] = ContextVar("request", default=None)


def set_current_request(began_at: float, user_id: str, key_id: str | None) -> None:
    """Records the current task's caller, and when its request began by `time.monotonic`, for the check."""
    _current.set(_Request(began_at, user_id, key_id))


@contextmanager
def unchecked() -> Iterator[None]:
    """Turns off the check for removed owners, so that an erasure can write rows for the owner it erases."""
    token = _current.set("unchecked")
    try:
        yield
    finally:
        _current.reset(token)


def setting_value() -> str:
    """Returns the current request as JSON for the `check_owner` trigger, or "" outside a request."""
    request = _current.get()
    if not isinstance(request, _Request):
        return request or ""
    # An age and not a time, since this machine's clock may differ from the database's.
    age = round(time.monotonic() - request.began_at, 6)
    return to_json({"age": age, "key_id": request.key_id, "user_id": request.user_id})


def api_error_for(sql_state: str) -> ApiError | None:
    """Returns the API error for an SQLSTATE that the trigger raises, or None for any other."""
    if sql_state == _REMOVED:
        message = (
            "Nothing was stored: the account is being erased, or it was erased or moved or lost its key "
            "after this request began."
        )
        return Forbidden("user_removed", message)
    if sql_state == _DISABLED:
        return UserDisabled()
    return AccountLocked("The account") if sql_state == _LOCKED else None


async def admit_owner(conn: AsyncConnection, owner: str) -> None:
    """Checks and registers an owner for a CLI command, which may recreate a user who was just removed."""
    await conn.execute(select(func.admit_owner(owner, func.now(), True)))


async def lock_out_writers(conn: AsyncConnection, owner: str) -> None:
    """Waits for the transactions that add rows for this owner, and lets no other add any until the commit."""
    await conn.execute(select(func.pg_advisory_xact_lock(func.owner_lock(owner))))


async def begin_removal(conn: AsyncConnection, owner: str) -> None:
    """Marks the owner as being erased, so that Postgres rejects its new rows until `end_removal`."""
    await lock_out_writers(conn, owner)
    await _set_removed_at(conn, owner, null())


async def end_removal(conn: AsyncConnection, owner: str) -> None:
    """Marks the owner as removed now. Requests that began earlier cannot add rows for it; later ones can."""
    await _set_removed_at(conn, owner, func.clock_timestamp())


async def is_known(conn: AsyncConnection, owner: str) -> bool:
    """Tells whether the user or organisation with this owner key was seen or made, and not erased since."""
    has_row = users.c.user_id == owner if name_of(owner) else orgs.c.org == org_of(owner)
    return bool(await conn.scalar(select(exists().where(has_row))))


async def was_removed(conn: AsyncConnection, owner: str) -> bool:
    """Tells whether the owner is being erased, or was erased or moved away in the last day."""
    return bool(await conn.scalar(select(exists().where(removals.c.owner_hash == _hash_of(owner)))))


async def forget_old_removals(conn: AsyncConnection) -> None:
    await conn.execute(delete(removals).where(removals.c.removed_at < func.now() - _REMOVALS_KEPT))


async def _set_removed_at(conn: AsyncConnection, owner: str, when: ColumnElement[Any]) -> None:
    row = insert(removals).values(owner_hash=_hash_of(owner), removed_at=when)
    await conn.execute(row.on_conflict_do_update(index_elements=["owner_hash"], set_={"removed_at": when}))


def _hash_of(owner: str) -> bytes:
    return hashlib.sha256(owner.encode()).digest()
