"""The tools that search, list and read notes.

`search_notes` tells the model when its matches are weak.

A page of `read_note` is as large as the model's context window and `ANABRANCH_MAX_TOOL_RESULT_BYTES` allow.
It continues from the last earlier page that the model still has, so a change of model leaves no gap. Its
source has a `span`, the page's start and end in the text's UTF-8 bytes. A worker reads one user's pages one
at a time, at 256 KiB a second, so that they do not crowd out other users' turns.
"""

import asyncio
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import Field
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from agent_worker.tools.tool import SeenResult, ToolContext, ToolResult, Write
from shared.chats import Source
from shared.chats.citations import citation_of
from shared.db.note_tables import notes
from shared.errors import Forbidden, files_busy
from shared.fair_queue import FairQueue
from shared.notes import reading
from shared.notes.access import may_read
from shared.notes.indexer_client import IndexerClient
from shared.notes.paths import NoteLocation, locate_for_read, normal
from shared.notes.pieces import StoredBytes
from shared.notes.search import MAX_QUERY_LENGTH, Hit, Search
from shared.plugins.api import tool
from shared.text import characters_that_begin_in, cut

_PASSAGES = 5
_NOTHING = "No passage in the notes matches."
_WEAK = "These matches are weak: the notes may not cover this. Use a passage only if it answers the question."
_KEYWORDS_ONLY = "Only keywords were matched, so other wording may find more."
_SNIPPET_BYTES = 1200
_NOTES_IN_A_LIST = 50

# No script takes fewer bytes of UTF-8 than this for an estimated token.
_BYTES_PER_TOKEN = 2.9
# This is for a page's first line, less the path, and for a last character that goes beyond its end.
_FRAME_BYTES = 50
_SMALLEST_PAGE_BYTES = 8
# A user's pages come one at a time and at this pace, or their turns could keep a worker busy storing them.
_PAGE_QUEUE = FairQueue(per_user=1, wait_seconds=60, busy=files_busy)
_PAGE_BYTES_PER_SECOND = 256 * 1024
_PAGE_NUMBERS = re.compile(r" page (\d+) of (\d+)$")


@dataclass(frozen=True, slots=True)
class _Page:
    revision: int
    number: int
    is_last: bool
    start: int
    end: int


@tool(read_only=True)
async def search_notes(
    context: ToolContext,
    query: Annotated[str, Field(min_length=1, description="A question, or the words to look for.")],
    tag: Annotated[str | None, Field(description="Search only the notes with this tag.")] = None,
) -> Write:
    """Search the user's notes by meaning and by keywords. Gives the best passages, each with its source."""
    indexer = IndexerClient(context.backends.settings, context.http)
    found = await indexer.search(
        Search(
            context.user_id,
            query[:MAX_QUERY_LENGTH],
            _PASSAGES,
            tag,
            folders=context.folders,
            groups=list(context.groups),
            admin=context.admin,
        )
    )

    async def without_purged_notes(conn: AsyncConnection) -> ToolResult:
        # The locks last until the result is stored, so a purge either comes first or finds the result.
        still_there = select(notes.c.path).where(
            may_read(context.reader),
            notes.c.path.in_([hit.path for hit in found.items]),
            reading.NOT_DELETED,
        )
        paths = set(
            await conn.scalars(still_there.with_for_update(read=True, key_share=True, skip_locked=True))
        )
        hits = [hit for hit in found.items if hit.path in paths]
        remarks = [_NOTHING] if not hits else [_WEAK] if found.weak else []
        if found.mode == "keywords":
            remarks.append(_KEYWORDS_ONLY)
        sources = [_source(hit, hit.text, hit.page) for hit in hits]
        passages = [f"{citation_of(source)}\n{hit.text}" for source, hit in zip(sources, hits, strict=True)]
        return ToolResult("\n\n".join(remarks + passages), sources=sources)

    return Write(without_purged_notes)


@tool(read_only=True)
async def list_notes(
    context: ToolContext,
    tag: Annotated[str | None, Field(description="List only the notes with this tag.")] = None,
    after: Annotated[str | None, Field(description="To go on, the last path of the list before.")] = None,
) -> ToolResult:
    """List the paths and tags of the user's notes, in the order of their paths."""
    async with context.backends.db.connection() as conn:
        found = await reading.list_notes(
            conn,
            context.reader,
            tag=tag,
            folders=context.folders,
            after=normal(after or ""),
            limit=_NOTES_IN_A_LIST + 1,
        )
    listed = found[:_NOTES_IN_A_LIST]
    lines = [f"{note.path} (tags: {', '.join(note.tags)})" if note.tags else note.path for note in listed]
    if len(found) > len(listed):
        lines.append(f'There are more. Call again with after="{listed[-1].path}".')
    return ToolResult("\n".join(lines) or "There are no such notes.")


@tool(read_only=True)
async def read_note(
    context: ToolContext,
    path: Annotated[str, Field(description="As `search_notes` or `list_notes` gave it.")],
    page: Annotated[int, Field(ge=1)] = 1,
) -> ToolResult:
    """Read one of the user's notes. A long note comes in pages."""
    async with _PAGE_QUEUE.slot(context.user_id):
        result = await _read_page(context, in_reach(context, locate_for_read(context.user_id, path)), page)
        await asyncio.sleep(len(result.content.encode()) / _PAGE_BYTES_PER_SECOND)
    return result


async def _read_page(context: ToolContext, place: NoteLocation, page: int) -> ToolResult:
    room = min(int(context.result_tokens * _BYTES_PER_TOKEN), context.backends.settings.max_tool_result_bytes)
    async with context.backends.db.connection() as conn:
        note = await reading.get_note(conn, context.reader, place)
        unread = f"\n[The file was only partly read. {note.unread}]" if note.unread else ""
        page_bytes = max(room - _FRAME_BYTES - len(f"{place.path}{unread}".encode()), _SMALLEST_PAGE_BYTES)
        stored = StoredBytes(place, note, "text")
        size = await stored.size(conn)
        if not size and note.size and note.status != "indexed":
            return ToolResult(
                note.error or "The file has not been read yet. Try again shortly.", is_error=True
            )

        # An earlier page may have had another size, so pages are counted on from the last one in view.
        before = _Page(note.revision, number=0, is_last=False, start=0, end=0)
        for seen in _pages_seen(context.seen, note.path):
            if seen.revision == note.revision and seen.number < page:
                before = seen
        pages = max(1, before.number + math.ceil((size - before.end) / page_bytes))
        if page > pages:
            return ToolResult(f"The note ends at page {pages}.", is_error=True)
        start = before.end + (page - before.number - 1) * page_bytes
        end = min(start + page_bytes, size)
        text = characters_that_begin_in(await stored.read(conn, start, end - start + 3), end - start)
        page_of_file = await stored.page_at(conn, start)
    head = f"[source: {note.path}]" + (f" page {page} of {pages}" if pages > 1 else "")
    source = _source(note, text, page_of_file, (start, end))
    return ToolResult(f"{head}\n{text}{unread}", sources=[source])


def in_reach(context: ToolContext, place: NoteLocation) -> NoteLocation:
    """Returns `place`, or raises `Forbidden` if the note is outside the folders that the agent may use."""
    if context.folders is not None and not place.path.startswith(tuple(context.folders)):
        raise Forbidden(
            "forbidden", f"You can reach only the notes in: {', '.join(context.folders) or 'none'}."
        )
    return place


def revisions_read_whole(seen: Sequence[SeenResult], path: str) -> set[int]:
    """Returns the revisions of a note of which the model has seen every page."""
    whole, read_to = set(), defaultdict[int, int](int)
    for page in sorted(_pages_seen(seen, path), key=lambda page: page.start):
        if page.start <= read_to[page.revision]:
            read_to[page.revision] = max(read_to[page.revision], page.end)
            if page.is_last:
                whole.add(page.revision)
    return whole


def _pages_seen(seen: Sequence[SeenResult], path: str) -> Iterator[_Page]:
    for result in seen:
        for source in result.sources:
            if result.tool == read_note.name and source.path == path and source.revision and source.span:
                numbers = _PAGE_NUMBERS.search(result.content.partition("\n")[0])
                number, pages = map(int, numbers.groups()) if numbers else (1, 1)
                yield _Page(source.revision, number, number == pages, *source.span)


def _source(
    note: Hit | reading.NoteSummary, text: str, page: int | None, span: tuple[int, int] | None = None
) -> Source:
    return Source(
        kind="note",
        title=note.title or PurePosixPath(note.path).name,
        snippet=cut(text, _SNIPPET_BYTES, "…"),
        path=note.path,
        revision=note.revision,
        url=note.url,
        page=page,
        span=span,
    )
