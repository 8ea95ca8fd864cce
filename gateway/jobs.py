"""The routes that start an export or an import, report any job's progress, and download its file.

A user's jobs run one after another. If a worker dies, another takes the job up: an import from its last
commit, and an export from the start. After five attempts that broke off, the job fails as `job_lost`. Files
are kept in Postgres, so no service needs disk space for them.
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal
from uuid import UUID, uuid4

import msgspec
from fastapi import Request, Response
from sqlalchemy import Select, delete, func, insert, literal, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.auth.authenticator import User
from gateway.bodies import body_chunks
from gateway.paging import Page
from gateway.replay_file import REPLAY_MEDIA_TYPE, replay_file
from gateway.routing import CurrentGateway, CurrentUser, api_router
from gateway.state import Gateway
from shared import audit
from shared.chats import Failure
from shared.db.rows import Row
from shared.db.tables import job_pieces, jobs
from shared.db.user_lock import user_transaction
from shared.errors import Conflict, Invalid, NotFound, OverLimit
from shared.jobs import PIECE_BYTES, Counts, JobKind, Progress, Skipped, announce_job, read_file
from shared.settings import Settings

router = api_router("jobs")

_FILE = {"schema": {"type": "string", "format": "binary"}}
_DELETE_SECONDS = 120
# An upload is removed after this long without new data.
_UPLOAD_SILENCE = timedelta(minutes=5)


@dataclass(slots=True, kw_only=True)
class Job:
    id: UUID
    kind: JobKind
    status: Literal["uploading", "queued", "running", "done", "failed"]
    done: int
    """Progress towards `total`: chats, notes and attachments for an export, bytes for an import, and turns
    for a replay.
    """
    total: int
    counts: Counts
    skipped: list[Skipped]
    skipped_counts: dict[str, int]
    """The number of skipped items by reason, including those beyond the length limit of `skipped`."""
    error: Failure | None
    size: int | None
    """The size of an export's file, in bytes."""
    created_at: datetime
    expires_at: datetime | None


@dataclass(frozen=True, slots=True)
class _ExportedFile:
    job_id: UUID
    length: int

    async def size(self, conn: AsyncConnection) -> int:
        return self.length

    async def read(self, conn: AsyncConnection, start: int, length: int) -> bytes:
        return await read_file(conn, self.job_id, start, length)


@router.post("/v1/exports", status_code=202)
async def start_export(gateway: CurrentGateway, user: CurrentUser) -> Job:
    """Starts exporting all your data as a ZIP. Poll the job, and then download its file.

    Purging a chat or a note deletes the finished exports that may hold a copy of it, and restarts a running
    one. For a shared note, those are the exports of the users in whose chats it was read.
    """
    async with user_transaction(gateway.db, user.id) as conn:
        job = await add_job(conn, user, gateway.settings, kind="export", status="queued")
        await audit.record(conn, user.id, "export.create", job.id)
    await announce_job(gateway.backends.redis.connection_pool)
    return show_job(job)


@router.post(
    "/v1/imports",
    status_code=202,
    openapi_extra={"requestBody": {"required": True, "content": {"application/octet-stream": _FILE}}},
)
async def start_import(request: Request, gateway: CurrentGateway, user: CurrentUser) -> Job:
    """Starts importing the body: an export from here, ChatGPT or Claude, as a ZIP or as its JSON."""
    settings = gateway.settings
    chunks = body_chunks(request, settings.max_import_bytes, "an import", "ANABRANCH_MAX_IMPORT_BYTES")
    if not (start := await anext(chunks, b"")):
        raise Invalid("empty_file", "The body is empty. Send the file itself as the body.")
    async with user_transaction(gateway.db, user.id) as conn:
        expires_at = func.now() + _UPLOAD_SILENCE
        job = await add_job(conn, user, settings, kind="import", status="uploading", expires_at=expires_at)
    this_job = jobs.c.id == job.id
    try:
        size = await _store_file(gateway, job.id, start, chunks)
        async with gateway.db.transaction() as conn:
            queue = update(jobs).where(this_job).values(status="queued", size=size, expires_at=None)
            if (queued := (await conn.execute(queue.returning(jobs))).first()) is None:
                raise NotFound("job")
            await audit.record(conn, user.id, "import.create", job.id)
    except Exception:
        async with gateway.db.connection(seconds=_DELETE_SECONDS) as conn:
            await conn.execute(delete(jobs).where(this_job))
        raise
    await announce_job(gateway.backends.redis.connection_pool)
    return show_job(queued)


@router.get("/v1/jobs")
async def list_jobs(gateway: CurrentGateway, user: CurrentUser) -> Page[Job]:
    """Lists your jobs that have not expired, newest first."""
    async with gateway.db.connection() as conn:
        rows = await conn.execute(_jobs_of(user).order_by(jobs.c.created_at.desc()))
    return Page([show_job(row) for row in rows])


@router.get("/v1/jobs/{job_id}")
async def get_job(gateway: CurrentGateway, user: CurrentUser, job_id: UUID) -> Job:
    """Returns a job's status and progress.

    `skipped` lists up to 1,000 items, and up to 200 for one reason. `skipped_counts` counts them all.
    """
    return show_job(await _own_job(gateway, user, job_id))


@router.delete("/v1/jobs/{job_id}", status_code=204)
async def delete_job(gateway: CurrentGateway, user: CurrentUser, job_id: UUID) -> None:
    """Stops a job, and removes it with its file. What an import has stored so far stays."""
    async with gateway.db.connection(seconds=_DELETE_SECONDS) as conn:
        if not (await conn.execute(delete(jobs).filter_by(id=job_id, user_id=user.id))).rowcount:
            raise NotFound("job")


@router.get(
    "/v1/jobs/{job_id}/file",
    response_class=Response,
    responses={200: {"content": {"application/zip": _FILE, REPLAY_MEDIA_TYPE: _FILE}}},
)
async def get_job_file(gateway: CurrentGateway, user: CurrentUser, job_id: UUID) -> Response:
    """Returns the file of a job that is done: an export's ZIP, or a replay's JSON Lines."""
    job = await _own_job(gateway, user, job_id)
    if job.kind == "import":
        raise NotFound("file")
    if job.status != "done":
        raise Conflict("job_not_done", f"The {job.kind} has no file, since its status is `{job.status}`.")
    if job.kind == "replay":
        return await replay_file(gateway.db, user, job.id, job.options["org"])
    name = f"anabranch-{job.created_at:%Y-%m-%d}.zip"
    return await gateway.transfers.file(user.id, _ExportedFile(job.id, job.size), name, "application/zip")


async def add_job(conn: AsyncConnection, user: User, settings: Settings, **columns: object) -> Row:
    """Inserts a job, or raises `OverLimit` if the user has too many. The caller holds the user's lock."""
    statuses = list(await conn.scalars(_jobs_of(user).with_only_columns(jobs.c.status)))
    if sum(status not in ("done", "failed") for status in statuses) >= settings.user_live_jobs:
        message = "You have too many jobs under way. Try again when one of them has ended."
        raise OverLimit("job_limit", message, retry_after=10, setting="ANABRANCH_USER_LIVE_JOBS")
    if len(statuses) >= settings.user_jobs:
        message = f"You have {len(statuses)} jobs. Delete one, or wait until it expires."
        raise OverLimit("job_limit", message, setting="ANABRANCH_USER_JOBS")
    new = insert(jobs).values(id=uuid4(), user_id=user.id, admin=user.admin, **columns)
    return (await conn.execute(new.returning(jobs))).one()


async def _store_file(gateway: Gateway, job_id: UUID, start: bytes, chunks: AsyncIterator[bytes]) -> int:
    """Sends the body on to Postgres as it arrives, and returns its size."""
    waiting, size = bytearray(start), 0

    async def store_piece() -> int:
        piece = bytes(waiting[:PIECE_BYTES])
        del waiting[:PIECE_BYTES]
        renewed = update(jobs).filter_by(id=job_id).values(expires_at=func.now() + _UPLOAD_SILENCE)
        row = select(renewed.returning(jobs.c.id).cte().c.id, literal(size // PIECE_BYTES), literal(piece))
        add = insert(job_pieces).from_select(["job_id", "position", "bytes"], row)
        async with gateway.db.connection() as conn:
            if await conn.scalar(add.returning(job_pieces.c.job_id)) is None:
                raise NotFound("job")
        return len(piece)

    async for chunk in chunks:
        waiting += chunk
        while len(waiting) >= PIECE_BYTES:
            size += await store_piece()
    while waiting:
        size += await store_piece()
    return size


async def _own_job(gateway: Gateway, user: User, job_id: UUID) -> Row:
    async with gateway.db.connection() as conn:
        if job := (await conn.execute(_jobs_of(user).where(jobs.c.id == job_id))).first():
            return job
    raise NotFound("job")


def _jobs_of(user: User) -> Select[*tuple[Any, ...]]:
    return select(jobs).where(jobs.c.user_id == user.id, func.coalesce(jobs.c.expires_at > func.now(), True))


def show_job(job: Row) -> Job:
    progress = msgspec.convert(job.progress, Progress)
    return Job(
        id=job.id,
        kind=job.kind,
        status=job.status,
        done=progress.done,
        total=progress.total,
        counts=progress.counts,
        skipped=progress.skipped,
        skipped_counts=progress.skipped_counts,
        error=msgspec.convert(job.error, Failure) if job.error else None,
        size=job.size,
        created_at=job.created_at,
        expires_at=job.expires_at,
    )
