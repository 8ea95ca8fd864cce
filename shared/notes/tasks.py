"""Leaves work for the indexer, in the transaction that makes it necessary."""

from typing import Literal

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.backends import Backends

TaskKind = Literal["read", "chunk", "keywords", "vector", "drop"]

# Taking the claim away makes whoever is at the task do it again.
AGAIN_IF_THERE = "ON CONFLICT (kind, subject_id) DO UPDATE SET claim = NULL, due_at = now()"

_REINDEX = text(f"""
    WITH fresh AS (
        UPDATE notes SET error = NULL, rebuild = rebuild OR :rebuild WHERE id = ANY(:ids)
        RETURNING id, owner, revision
    )
    INSERT INTO note_tasks (kind, subject_id, note_id, owner)
    SELECT CASE WHEN r.file IS NULL THEN 'chunk' ELSE 'read' END, fresh.id, fresh.id, fresh.owner
    FROM fresh JOIN note_revisions r ON (r.note_id, r.revision) = (fresh.id, fresh.revision)
    {AGAIN_IF_THERE}
""")
_UNINDEX = text("""
    WITH cancelled AS (DELETE FROM note_tasks WHERE note_id = ANY(:ids))
    UPDATE notes SET served_edition = edition, served_chunks = 0, serve_by = NULL, error = :error
    WHERE id = ANY(:ids)
""")
_DISCARD = """
    WITH gone AS (
        DELETE FROM note_chunks c USING notes n WHERE n.id = ANY(:ids) AND c.note_id = n.id AND {which}
        RETURNING c.id
    ), cancelled AS (
        DELETE FROM note_tasks WHERE kind IN ('keywords', 'vector') AND subject_id IN (SELECT id FROM gone)
    )
    INSERT INTO note_tasks (kind, subject_id, owner) SELECT 'drop', id, '' FROM gone {again}
"""
_DISCARD_ALL = text(_DISCARD.format(which="true", again=AGAIN_IF_THERE))
_DISCARD_OUTDATED = text(
    _DISCARD.format(which="c.edition NOT IN (n.edition, n.served_edition)", again=AGAIN_IF_THERE)
)


async def reindex(conn: AsyncConnection, note_ids: list[int], *, rebuild: bool = False) -> None:
    """The caller holds the notes' locks, here and below."""
    await conn.execute(_REINDEX, {"ids": note_ids, "rebuild": rebuild})


async def unindex(conn: AsyncConnection, note_ids: list[int], error: str | None = None) -> None:
    """Search stops finding these notes at the commit. Their points go once an indexer gets to them."""
    await conn.execute(_UNINDEX, {"ids": note_ids, "error": error})
    await conn.execute(_DISCARD_ALL, {"ids": note_ids})


async def discard_outdated_chunks(conn: AsyncConnection, note_ids: list[int]) -> None:
    await conn.execute(_DISCARD_OUTDATED, {"ids": note_ids})


async def wake_indexer(backends: Backends) -> None:
    """Call after the commit. The job names no row, since the indexer takes its tasks in a fair order."""
    await backends.jobs.enqueue("notes", "")
