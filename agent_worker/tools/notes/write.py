import asyncio
from functools import partial
from typing import Annotated

from pydantic import Field
from sqlalchemy.ext.asyncio import AsyncConnection

from agent_worker.tools.tool import Effect, ToolContext, ToolResult, Write, tool
from shared.errors import Invalid
from shared.notes.content import content_of
from shared.notes.paths import place_to_write
from shared.notes.tasks import wake_indexer
from shared.notes.writing import given_tags, put_note
from shared.text import clean


@tool(Effect.WRITE)
async def write_note(
    context: ToolContext,
    path: Annotated[str, Field(description="Ends in .md or .txt, such as `trips/kyoto.md`.")],
    content: Annotated[str, Field(description="The whole text. Front matter may give `tags: [a, b]`.")],
) -> Write:
    """Create a note, or replace all of one. To change a note, read it first. The user can undo this."""
    settings = context.backends.settings
    place = place_to_write(context.user_id, path, admin=False)
    stored = await asyncio.to_thread(
        content_of, place.path, clean(content).encode(), settings.max_note_text_bytes
    )
    if stored.text is None:
        raise Invalid("unsupported_type", "Only a path that ends in .md or .txt can be written.")

    async def apply(conn: AsyncConnection) -> ToolResult:
        # The model cannot see the tags that came with an upload, so it must not lose them.
        tagged = stored.with_given_tags(await given_tags(conn, place))
        await put_note(conn, place, tagged, "agent", settings.user_note_bytes)
        return ToolResult(f"Saved {place.path}.")

    return Write(apply, partial(wake_indexer, context.backends))
