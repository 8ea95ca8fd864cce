"""The tools that change notes. None of them lets the model lose text that it has not seen.

`write_note` replaces a note only if the model's request held all of its current revision: either every page
of it, or the call in which the model wrote it and its edits since. A read no longer counts once it has been
truncated or summarised, if it is on another branch, or if the note has changed. The refusal points the model
to `edit_note`.

`edit_note` needs no earlier read, and changes notes of up to `ANABRANCH_MAX_EDITED_NOTE_BYTES`. It puts a
line break before what it appends, unless there is white space between the two already.

Both tools keep the tags that came with an upload, and both refuse to write a truncation mark such as `[cut]`
into a note.
"""

import asyncio
import re
from collections.abc import Sequence
from functools import partial
from typing import Annotated

from pydantic import Field
from sqlalchemy.ext.asyncio import AsyncConnection

from agent_worker.tools.notes.approval import check_overwrite
from agent_worker.tools.notes.reading import in_reach, revisions_read_whole
from agent_worker.tools.tool import SeenResult, ToolContext, ToolResult, Write
from shared.errors import Conflict, Invalid, TooLarge
from shared.notes import writing
from shared.notes.changes import record_change
from shared.notes.content import content_of
from shared.notes.paths import PLAIN_TYPES, NoteLocation, file_type, locate_for_write
from shared.notes.pieces import StoredBytes
from shared.notes.reading import get_note
from shared.notes.tasks import wake_indexer
from shared.plugins.api import tool
from shared.sizes import readable_size
from shared.text import clean

# The markers that are appended to a text that was truncated for the model.
_TRIM_MARK = re.compile(r"\[cut\]|\[cut: the rest is left out\]")
_SAVED = re.compile(r"Saved (?P<path>.+) as revision (?P<revision>\d+)\.")


@tool()
async def write_note(
    context: ToolContext,
    path: Annotated[str, Field(description="Ends in .md or .txt, such as `trips/kyoto.md`.")],
    content: Annotated[str, Field(description="The whole text. Front matter may give `tags: [a, b]`.")],
) -> Write:
    """Create a note, or replace all of one that you have just read in full. The user can undo this."""
    place = _text_note_at(context, path)

    async def apply(conn: AsyncConnection) -> ToolResult:
        note, present = await writing.lock_note(conn, place), ""
        if note.revision:
            _check_known(context.seen, place.path, note.revision)
            await check_overwrite(conn, context, place)
            stored = StoredBytes(place, await get_note(conn, context.reader, place), "text")
            present = (await stored.read(conn, 0, await stored.size(conn))).decode()
        return await _save(conn, context, note, present, content)

    return Write(apply, partial(wake_indexer, context.backends))


@tool()
async def edit_note(
    context: ToolContext,
    path: str,
    old: Annotated[str, Field(description="The exact text to replace, which occurs once. Empty to append.")],
    new: str,
) -> Write:
    """Change a part of a note, or add to its end. The rest stays as it is. The user can undo this."""
    place, most = _text_note_at(context, path), context.backends.settings.max_edited_note_bytes

    async def apply(conn: AsyncConnection) -> ToolResult:
        note = await writing.lock_note(conn, place)
        stored = StoredBytes(place, await get_note(conn, context.reader, place), "text")
        if await stored.size(conn) > most:
            message = f"The note is too long to edit: the limit is {readable_size(most)}. Write another."
            raise TooLarge("too_large", message, setting="ANABRANCH_MAX_EDITED_NOTE_BYTES")
        present = (await stored.read(conn, 0, most)).decode()
        edited = _edited(present, _as_stored(old), _as_stored(new))
        if old:
            await check_overwrite(conn, context, place)
        return await _save(conn, context, note, present, edited)

    return Write(apply, partial(wake_indexer, context.backends))


@tool()
async def delete_note(context: ToolContext, path: str) -> Write:
    """Delete one of the user's notes, when they ask for that. The user can undo this."""
    place = in_reach(context, locate_for_write(context.user_id, path, admin=False))

    async def apply(conn: AsyncConnection) -> ToolResult:
        note = await writing.lock_note(conn, place)
        if note.revision:
            await check_overwrite(conn, context, place)
        await writing.delete_note(conn, note, "agent")
        await record_change(conn, context.turn_id, place)
        return ToolResult(f"Deleted {place.path}.")

    return Write(apply, partial(wake_indexer, context.backends))


def _text_note_at(context: ToolContext, path: str) -> NoteLocation:
    place = in_reach(context, locate_for_write(context.user_id, path, admin=False))
    if file_type(place.path) not in PLAIN_TYPES:
        raise Invalid("unsupported_type", "Only a text note can be written, such as one in .md or .txt.")
    return place


def _check_known(seen: Sequence[SeenResult], path: str, revision: int) -> None:
    """Raises `Conflict` unless the model has seen the whole text of this revision of the note."""
    known = revisions_read_whole(seen, path)
    for result in seen:
        is_change = result.tool in (write_note.name, edit_note.name)
        if is_change and (saved := _SAVED.fullmatch(result.content)) and saved["path"] == path:
            # An edit shows nothing of the rest, so the model knows its outcome only if it knew the note.
            number = int(saved["revision"])
            if result.tool == write_note.name or number - 1 in known:
                known.add(number)
    if revision not in known:
        cause = "has changed since you saw it" if known else "exists, and you do not have all of it in view"
        raise Conflict(
            "note_not_read",
            f"Nothing was written: the note {cause}. Use edit_note to change a part. "
            "To replace it all, first read every page with read_note.",
        )


def _edited(text: str, old: str, new: str) -> str:
    if old == new:
        raise Invalid("no_change", "Nothing was changed: `old` and `new` are the same.")
    if not old:
        is_joined = not text or text[-1].isspace() or new[0].isspace()
        return text + new if is_joined else f"{text}\n{new}"
    start = text.find(old)
    if start < 0:
        raise Invalid("text_not_found", "The note does not hold `old`. Read the note, and copy it exactly.")
    if text.find(old, start + 1) >= 0:
        raise Invalid(
            "text_not_unique", "The note holds `old` more than once. Give more of the text around it."
        )
    return text.replace(old, new)


def _as_stored(text: str) -> str:
    return clean(text).replace("\r\n", "\n").replace("\r", "\n")


async def _save(
    conn: AsyncConnection, context: ToolContext, note: writing.LockedNote, present: str, text: str
) -> ToolResult:
    if len(marks := _TRIM_MARK.findall(text)) > len(_TRIM_MARK.findall(present)):
        raise Invalid(
            "trim_mark",
            f"Nothing was written. `{marks[-1]}` marks where a text was shortened for you, so the rest is "
            "missing. Read that text again, or leave the mark out.",
        )
    settings, path = context.backends.settings, note.place.path
    content = await asyncio.to_thread(content_of, path, clean(text).encode(), settings.max_note_text_bytes)
    revision = await writing.put_note(conn, note, content, "agent", settings.user_note_bytes)
    if revision != note.revision:
        await record_change(conn, context.turn_id, note.place)
    return ToolResult(f"Saved {path} as revision {revision}.")
