from typing import Annotated

from pydantic import Field

from agent_worker.tools.notes.sources import source_of
from agent_worker.tools.tool import ToolContext, ToolResult, tool
from shared.notes.paths import place_to_read
from shared.notes.reading import get_note

_PAGE_CHARACTERS = 8000
_FRAME_BYTES = 100


@tool()
async def read_note(
    context: ToolContext,
    path: Annotated[str, Field(description="As `search_notes` or `list_notes` gave it.")],
    page: Annotated[int, Field(ge=1)] = 1,
) -> ToolResult:
    """Read one of the user's notes. A long note comes in pages."""
    async with context.backends.db.connection() as conn:
        note = await get_note(conn, place_to_read(context.user_id, path))
    if not note.text and note.size and note.status != "indexed":
        return ToolResult(note.error or "The file has not been read yet. Try again shortly.", is_error=True)
    # A page must reach the model uncut, even at four bytes a character.
    room = context.backends.settings.max_tool_result_bytes - _FRAME_BYTES - len(note.path.encode())
    size = max(1, min(_PAGE_CHARACTERS, room // 4))
    pages = max(1, -(-len(note.text) // size))
    if page > pages:
        return ToolResult(f"The note ends at page {pages}.", is_error=True)
    text = note.text[(page - 1) * size : page * size]
    head = f"[source: {note.path}]" + (f" page {page} of {pages}" if pages > 1 else "")
    return ToolResult(f"{head}\n{text}", sources=[source_of(note.path, note.revision, text)])
