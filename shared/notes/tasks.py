"""Queues tasks for the indexer, in the same transaction as the change to the notes.

Callers must hold the locks of the notes that they pass.
"""

from typing import Literal

from sqlalchemy import ColumnElement, SelectBase, case, delete, func, literal, null, select, true, update
from sqlalchemy.dialects.postgresql import Insert, insert
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.backends import Backends
from shared.bus.wake import wake_one
from shared.db.note_tables import note_chunks, note_revisions, note_tasks, notes
from shared.notes.reading import WAITS_FOR_BUDGET, WITH_CURRENT_REVISION
from shared.owners import tenant_of

TaskKind = Literal["read", "chunk", "chat", "keywords", "vector", "drop"]


def set_tasks(rows: SelectBase) -> Insert:
    """Builds the statement that queues a task for each row of (kind, subject id, note id, owner)."""
    tasks = insert(note_tasks).from_select(["kind", "subject_id", "note_id", "owner"], rows)
    # Clearing the claim makes a task that is in progress run again.
    return tasks.on_conflict_do_update(
        constraint=note_tasks.primary_key, set_={"claim": None, "due_at": func.now()}
    )


async def reindex(conn: AsyncConnection, note_ids: list[int], *, rebuild: bool = False) -> None:
    """Queues the notes for text extraction and chunking. With `rebuild`, existing vectors are not reused."""
    chosen = notes.c.id.in_(note_ids)
    await conn.execute(update(notes).where(chosen).values(error=None, rebuild=notes.c.rebuild | rebuild))
    kind = case((note_revisions.c.file.is_(None), "chunk"), else_="read")
    tasks = select(kind, notes.c.id, note_revisions.c.note_id, notes.c.owner)
    await conn.execute(set_tasks(tasks.select_from(WITH_CURRENT_REVISION).where(chosen)))


async def index_for_new_readers(conn: AsyncConnection, note_id: int) -> None:
    """Queues a new edition of the note, since its points name its readers and are never changed.

    The file is not read or embedded again, and search does not wait for vectors that the note lacks.
    """
    this_note = notes.c.id == note_id
    await conn.execute(update(notes).where(this_note).values(serve_by=func.now()))
    task = select(literal("chunk"), literal(note_id), notes.c.id, notes.c.owner)
    await conn.execute(set_tasks(task.where(this_note)))


async def unindex(conn: AsyncConnection, note_ids: list[int]) -> None:
    """Removes the notes from search on commit, and queues the deletion of their vector store points."""
    await conn.execute(delete(note_tasks).where(note_tasks.c.note_id.in_(note_ids)))
    await conn.execute(
        update(notes)
        .where(notes.c.id.in_(note_ids))
        .values(served_edition=notes.c.edition, served_chunks=0, serve_by=None, error=None)
    )
    await _discard_chunks(conn, note_ids, true())


async def discard_outdated_chunks(conn: AsyncConnection, note_ids: list[int]) -> None:
    """Discards the chunks that are neither the newest nor the ones that search serves."""
    outdated = note_chunks.c.edition.not_in([notes.c.edition, notes.c.served_edition])
    await _discard_chunks(conn, note_ids, outdated)


async def end_wait_for_budget(conn: AsyncConnection, owner: str) -> None:
    """Resumes the embedding tasks postponed for lack of budget, for the owner's whole organisation."""
    task = note_tasks.c
    theirs = task.kind == "vector", task.tenant == tenant_of(owner)
    waiting = select(task.subject_id).where(*theirs, WAITS_FOR_BUDGET).with_for_update(skip_locked=True)
    due = update(note_tasks).where(*theirs, task.subject_id.in_(waiting.correlate(None)))
    await conn.execute(due.values(due_at=func.now()))


async def wake_indexer(backends: Backends) -> None:
    """Notifies an indexer that tasks were queued. Call it after the transaction commits."""
    await wake_one(backends.redis, "notes")


async def _discard_chunks(conn: AsyncConnection, note_ids: list[int], which: ColumnElement[bool]) -> None:
    gone = (
        delete(note_chunks)
        .where(notes.c.id.in_(note_ids), note_chunks.c.note_id == notes.c.id, which)
        .returning(note_chunks.c.id)
        .cte("gone")
    )
    cancelled = delete(note_tasks).where(
        note_tasks.c.kind.in_(["keywords", "vector"]), note_tasks.c.subject_id.in_(select(gone.c.id))
    )
    drops = set_tasks(select(literal("drop"), gone.c.id, null(), literal("")))
    await conn.execute(drops.add_cte(cancelled.cte("cancelled")))
