from typing import Annotated

from pydantic import Field

from agent_worker.tools.tool import ToolContext, ToolResult, tool
from shared.notes import reading
from shared.notes.paths import normal, owners_seen_by

_PAGE = 50


@tool()
async def list_notes(
    context: ToolContext,
    tag: Annotated[str | None, Field(description="List only the notes with this tag.")] = None,
    after: Annotated[str | None, Field(description="To go on, the last path of the list before.")] = None,
) -> ToolResult:
    """List the paths and tags of the user's notes, in the order of their paths."""
    async with context.backends.db.connection() as conn:
        notes = await reading.list_notes(
            conn,
            owners_seen_by(context.user_id),
            tag=tag,
            deleted=False,
            after=normal(after or ""),
            limit=_PAGE + 1,
        )
    lines = [_line(note) for note in notes[:_PAGE]]
    if len(notes) > _PAGE:
        lines.append(f'There are more. Call again with after="{notes[_PAGE - 1].path}".')
    return ToolResult("\n".join(lines) or "There are no such notes.")


def _line(note: reading.NoteSummary) -> str:
    return f"{note.path} (tags: {', '.join(note.tags)})" if note.tags else note.path
