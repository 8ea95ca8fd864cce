"""Manages editions. An edition is the set of chunks from one indexing of a note.

A new edition is stored beside the old one, and search switches to it once it is in the vector store.
"""

from datetime import timedelta

from sqlalchemy import (
    ARRAY,
    Integer,
    LargeBinary,
    Text,
    and_,
    case,
    exists,
    func,
    insert,
    literal,
    select,
    true,
    update,
)
from sqlalchemy.ext.asyncio import AsyncConnection

from indexer.files.chunking import Chunk
from shared.db.engine import Database
from shared.db.note_tables import note_chunks, note_tasks, notes
from shared.notes.tasks import discard_outdated_chunks, set_tasks

_note, _chunk = notes.c, note_chunks.c

_HAS_TASK = exists().where(note_tasks.c.note_id == _note.id)
_IS_READY = and_(
    _note.served_edition != _note.edition,
    ~_HAS_TASK.where(note_tasks.c.kind == "keywords"),
    (_note.serve_by <= func.now()) | ~_HAS_TASK.where(note_tasks.c.kind == "vector"),
)
_OVERDUE = select(_note.id).where(_note.serve_by <= func.now(), _IS_READY).limit(200)
IN_NEWEST_EDITION = and_(_chunk.note_id == _note.id, _chunk.edition == _note.edition)


async def add_edition(
    conn: AsyncConnection, note_id: int, chunks: list[Chunk], stale_seconds: float, *, is_first: bool
) -> None:
    """Stores `chunks` as the note's newest edition and queues their indexing. Requires the note's lock.

    A chunk whose text is unchanged keeps its vector.
    """
    this_note = _note.id == note_id
    reusable = select(note_chunks).join(notes).where(this_note, ~_note.rebuild, _chunk.vector.is_not(None))
    known = {} if is_first else {row.text: row for row in await conn.execute(reusable.order_by(_chunk.id))}
    served = and_(_chunk.note_id == _note.id, _chunk.edition == _note.served_edition, _chunk.position == 0)
    is_stale = exists().where(served, _chunk.revision < _note.revision)
    deadline = func.coalesce(_note.serve_by, func.now() + timedelta(seconds=stale_seconds))
    # Switch without waiting for vectors: at once if there are no old chunks, or by a deadline if stale.
    serve_by = case((_note.served_chunks == 0, func.now()), (is_stale, deadline), else_=_note.serve_by)
    begin = update(notes).values(edition=_note.edition + 1, rebuild=False, error=None, serve_by=serve_by)
    await conn.execute(begin.where(this_note))

    arrays = func.unnest(
        literal([text for text, _ in chunks], ARRAY(Text)),
        literal([page for _, page in chunks], ARRAY(Integer)),
        literal([known[text].model if text in known else None for text, _ in chunks], ARRAY(Text)),
        literal([known[text].vector if text in known else None for text, _ in chunks], ARRAY(LargeBinary)),
    )
    new = arrays.table_valued("text", "page", "model", "vector", with_ordinality="number").render_derived()
    rows = select(_note.id, _note.edition, _note.revision, new.c.number - 1, *new.c[:4]).join(new, true())
    columns = ["note_id", "edition", "revision", "position", "text", "page", "model", "vector"]
    await conn.execute(insert(note_chunks).from_select(columns, rows.where(this_note)))
    kind = func.unnest(literal(["keywords", "vector"], ARRAY(Text)))
    tasks = select(kind, _chunk.id, _note.id, _note.owner).where(this_note, IN_NEWEST_EDITION)
    await conn.execute(set_tasks(tasks))
    if not is_first:
        await discard_outdated_chunks(conn, [note_id])
    if not chunks:
        await serve_if_ready(conn, [note_id])


async def serve_if_ready(conn: AsyncConnection, note_ids: list[int]) -> None:
    """Switches search to each note's newest edition, if that is ready. Requires the notes' locks."""
    count = select(func.count()).where(IN_NEWEST_EDITION).correlate(notes).scalar_subquery()
    serve = update(notes).values(served_edition=_note.edition, serve_by=None, served_chunks=count)
    served = await conn.execute(serve.where(_note.id.in_(note_ids), _IS_READY).returning(notes))
    if replaced := [note.id for note in served if note.edition > 1]:
        await discard_outdated_chunks(conn, replaced)


async def serve_overdue(db: Database) -> None:
    async with db.connection() as conn:
        if not await conn.scalar(_OVERDUE):
            return
    async with db.transaction(seconds=120) as conn:
        if note_ids := list(await conn.scalars(_OVERDUE.with_for_update(key_share=True, skip_locked=True))):
            await serve_if_ready(conn, note_ids)
