"""Types and queries for export, import and replay jobs. A job is a Postgres row; arq only wakes a worker."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal
from uuid import UUID

import msgspec
import structlog
from arq import ArqRedis
from redis.asyncio import ConnectionPool
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    LargeBinary,
    cast,
    delete,
    exists,
    func,
    select,
    true,
    update,
)
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.bus.connections import using_redis
from shared.db.tables import chat_messages, chats, job_pieces, jobs, turns
from shared.errors import NotFound, Unavailable
from shared.settings.base import MIB

log = structlog.get_logger()

JobKind = Literal["export", "import", "replay"]

PIECE_BYTES = MIB
QUEUE = "anabranch:jobs"
# Not pickle, which would let whoever can write to Redis run code.
serialize = partial(msgspec.json.encode, enc_hook=repr)
# Matches the chat of a turn with `store: false`. No export holds one, since it is about to be erased.
IS_EPHEMERAL_CHAT = exists().where(turns.c.chat_id == chats.c.id, turns.c.is_unstored)

_MOST_SKIPPED = 1000
# So that a reason which many share does not crowd out a rare one.
_MOST_SKIPPED_FOR_ONE_REASON = 200


@dataclass(slots=True)
class Skipped:
    name: str
    why: str


@dataclass(slots=True)
class Counts:
    chats: int = 0
    messages: int = 0
    notes: int = 0
    attachments: int = 0


@dataclass(slots=True)
class Cutoff:
    """The highest message and note ids when an export first began. The export includes nothing newer."""

    message_id: int
    note_id: int


@dataclass(slots=True, kw_only=True)
class ReplayOptions:
    # The organisation of the replayed turns.
    org: str | None
    # The owner key as which tools read. It is not the turn's user, whose notes an admin may not see.
    reader: str
    # The fields of each turn's `TurnSpec` that are replaced.
    spec: dict[str, Any]


@dataclass(slots=True)
class Progress:
    done: int = 0
    total: int = 0
    # How many of a file's chats and notes have been dealt with. The next attempt goes on from there.
    position: int = 0
    counts: Counts = field(default_factory=Counts)
    skipped: list[Skipped] = field(default_factory=list)
    # How many items were skipped for each reason, including those that `skipped` has no room for.
    skipped_counts: dict[str, int] = field(default_factory=dict)
    cutoff: Cutoff | None = None

    def skip(self, name: str, why: str) -> None:
        why = why[:300]
        if why not in self.skipped_counts and len(self.skipped_counts) >= _MOST_SKIPPED:
            why = "There are too many reasons to list."
        self.skipped_counts[why] = self.skipped_counts.get(why, 0) + 1
        if self.skipped_counts[why] <= _MOST_SKIPPED_FOR_ONE_REASON and len(self.skipped) < _MOST_SKIPPED:
            self.skipped.append(Skipped(name[:300], why))


def arq_redis(pool: ConnectionPool) -> ArqRedis:
    return ArqRedis(pool, serialize, msgspec.json.decode, QUEUE)


async def announce_job(pool: ConnectionPool) -> None:
    """Wakes a worker to look for a due job. Workers also poll, so a failure here only delays the job."""
    try:
        async with using_redis():
            await arq_redis(pool).enqueue_job("run_job", _expires=60)
    except Unavailable:
        log.warning("job_not_announced")


async def read_file(conn: AsyncConnection, job_id: UUID, start: int, length: int) -> bytes:
    """Reads a byte range of a job's file. The range must lie within one stored piece of `PIECE_BYTES`."""
    position, offset = divmod(start, PIECE_BYTES)
    part = select(func.substr(job_pieces.c.bytes, offset + 1, length, type_=LargeBinary))
    if (found := await conn.scalar(part.filter_by(job_id=job_id, position=position))) is None:
        raise NotFound("file")
    return found


async def discard_exports_of_chats(conn: AsyncConnection, chat_ids: Collection[int]) -> None:
    """Discards the exports that may hold any of these chats. Call it before the chats are erased."""
    oldest = select(chats.c.user_id, func.min(chat_messages.c.id)).join_from(chats, chat_messages)
    oldest = oldest.where(chats.c.id.in_(chat_ids), chat_messages.c.parent_id.is_(None), ~IS_EPHEMERAL_CHAT)
    oldest = oldest.where(exists().where(jobs.c.user_id == chats.c.user_id, jobs.c.kind == "export"))
    for user_id, root_id in await conn.execute(oldest.group_by(chats.c.user_id)):
        await discard_exports_of_message(conn, user_id, root_id)


async def discard_exports_of_message(conn: AsyncConnection, user_id: str, message_id: int) -> None:
    await _discard_exports(conn, user_id, _may_hold("message_id", message_id))


async def discard_exports_of_note(conn: AsyncConnection, user_id: str, note_id: int) -> None:
    await _discard_exports(conn, user_id, _may_hold("note_id", note_id))


async def discard_all_exports(conn: AsyncConnection, user_id: str) -> None:
    await _discard_exports(conn, user_id, true())


def _may_hold(field_of_cutoff: str, row_id: int) -> ColumnElement[bool]:
    # An export without a cutoff is just setting it, or is from a release that had none.
    cutoff = cast(func.jsonb_extract_path_text(jobs.c.progress, "cutoff", field_of_cutoff), BigInteger)
    return func.coalesce(cutoff >= row_id, True)


async def _discard_exports(conn: AsyncConnection, user_id: str, which: ColumnElement[bool]) -> None:
    """Leaves no copy of what a user erases: finished exports are deleted, and a running one starts again."""
    own = (jobs.c.user_id == user_id) & (jobs.c.kind == "export") & which
    await conn.execute(update(jobs).where(own, jobs.c.status == "running").values(status="queued"))
    await conn.execute(delete(jobs).where(own, jobs.c.status == "done"))
    await conn.execute(delete(job_pieces).where(job_pieces.c.job_id.in_(select(jobs.c.id).where(own))))
