from functools import partial

from sqlalchemy.ext.asyncio import AsyncConnection

from agent_worker.tools.tool import Effect, ToolContext, ToolResult, Write, tool
from shared.notes import writing
from shared.notes.paths import place_to_write
from shared.notes.tasks import wake_indexer


@tool(Effect.WRITE)
async def delete_note(context: ToolContext, path: str) -> Write:
    """Delete one of the user's notes, when they ask for that. The user can undo this."""
    place = place_to_write(context.user_id, path, admin=False)

    async def apply(conn: AsyncConnection) -> ToolResult:
        await writing.delete_note(conn, place, "agent")
        return ToolResult(f"Deleted {place.path}.")

    return Write(apply, partial(wake_indexer, context.backends))
