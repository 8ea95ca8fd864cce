from typing import Annotated

from pydantic import Field

from agent_worker.tools.notes.sources import source_of
from agent_worker.tools.tool import ToolContext, ToolResult, tool
from shared.notes.indexer_client import IndexerClient
from shared.notes.search import MAX_QUERY_LENGTH, Search

_PASSAGES = 5
_NOTHING = "No passage in the notes matches."
_WEAK = "These matches are weak: the notes may not cover this. Use a passage only if it answers the question."
_KEYWORDS_ONLY = "Only keywords were matched, so other wording may find more."


@tool()
async def search_notes(
    context: ToolContext,
    query: Annotated[str, Field(min_length=1, description="A question, or the words to look for.")],
    tag: Annotated[str | None, Field(description="Search only the notes with this tag.")] = None,
) -> ToolResult:
    """Search the user's notes by meaning and by keywords. Gives the best passages, each with its source."""
    indexer = IndexerClient(context.backends.settings, context.http)
    found = await indexer.search(Search(context.user_id, query[:MAX_QUERY_LENGTH], _PASSAGES, tag))
    remarks = [_NOTHING] if not found.items else [_WEAK] if found.weak else []
    if found.mode == "keywords":
        remarks.append(_KEYWORDS_ONLY)
    passages = [f"[source: {hit.path}]\n{hit.text}" for hit in found.items]
    return ToolResult(
        "\n\n".join(remarks + passages),
        sources=[source_of(hit.path, hit.revision, hit.text) for hit in found.items],
    )
