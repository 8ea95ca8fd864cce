"""Searches the web through Tavily.

`web_search` is offered only when `TAVILY_API_KEY` is set. It returns five pages, and may take 15 seconds. It
has been tested against a local server that follows Tavily's documented replies and errors, not against Tavily
itself.
"""

import json
from typing import Annotated

import httpx
import msgspec
from pydantic import Field

from agent_worker.tools.tool import ToolContext, ToolResult
from shared.chats import Source
from shared.plugins.api import tool
from shared.settings.credentials import without_keys
from shared.text import clean, cut

_MAX_QUERY = 400  # Tavily's limit.
_RESULTS = 5
_MAX_PAGE_BYTES = 4000
_MAX_SNIPPET = 300
_MAX_REPLY_BYTES = 2 * 1024 * 1024
_CAUSE_BY_STATUS = {
    400: "Tavily refused the query",
    401: "Tavily refused the operator's key (TAVILY_API_KEY)",
    403: "Tavily does not allow the operator's key this search",
    429: "Tavily is limiting requests",
    432: "the operator's Tavily plan is used up",
    433: "the operator's Tavily spending limit is reached",
}


class _Page(msgspec.Struct):
    url: str | None = None
    title: str | None = None
    content: str | None = None


class _SearchReply(msgspec.Struct):
    results: list[_Page]


@tool(read_only=True)
async def web_search(
    context: ToolContext, query: Annotated[str, Field(description="What to look for.", min_length=1)]
) -> ToolResult:
    """Search the web. Use it for recent events, and where the user's notes fall short."""
    settings = context.backends.settings
    key = settings.tavily_api_key.get_secret_value().strip() if settings.tavily_api_key else ""
    try:
        status, body = await _post_search(context, key, query)
        if status != httpx.codes.OK:
            cause = _CAUSE_BY_STATUS.get(status, f"Tavily answered HTTP {status}")
            said = without_keys(body.decode(errors="replace"), [key])[:300] if status == 400 else ""
            return _failed(f"{cause} {said}".strip())
        # `json` parses it, since msgspec refuses a page's text that was cut inside a surrogate pair.
        found = msgspec.convert(json.loads(body), _SearchReply)
    except httpx.HTTPError:
        return _failed("Tavily cannot be reached")
    except ValueError:
        return _failed("Tavily's reply cannot be read")
    # Front ends make links of these, so no other scheme gets through.
    pages = [page for page in found.results if page.url and page.url.startswith(("http://", "https://"))]
    return _as_result(pages[:_RESULTS]) if pages else ToolResult("The web search found nothing.")


async def _post_search(context: ToolContext, key: str, query: str) -> tuple[int, bytes]:
    async with context.http.stream(
        "POST",
        f"{context.backends.settings.tavily_url}/search",
        headers={"Authorization": f"Bearer {key}"},
        json={"query": query[:_MAX_QUERY], "max_results": _RESULTS, "search_depth": "basic"},
        timeout=None,  # The call as a whole has a deadline.
    ) as response:
        body = bytearray()
        async for data in response.aiter_bytes():
            body += data
            if len(body) > _MAX_REPLY_BYTES:
                raise ValueError("too long")
        return response.status_code, bytes(body)


def _as_result(pages: list[_Page]) -> ToolResult:
    passages, sources = [], []
    for page in pages:
        title, text = page.title or page.url or "", clean(page.content or "")
        passages.append(f"[source: {page.url}] {title}\n{cut(text, _MAX_PAGE_BYTES, '…')}")
        sources.append(Source(kind="web", title=title, snippet=text[:_MAX_SNIPPET], url=page.url))
    return ToolResult("\n\n".join(passages), sources=sources)


def _failed(cause: str) -> ToolResult:
    return ToolResult(f"The web search failed: {cause}.", is_error=True)
