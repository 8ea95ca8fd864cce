"""Lets the model search for tools when there are too many to send them all.

If an agent has more than 128 tools, or those of its plugins and servers would take more than
`ANABRANCH_TOOL_WINDOW_SHARE` of the context window, the model gets `search_tools` in place of the servers'
tools. If that is not enough, it replaces the plugins' tools too.

A search finds `ANABRANCH_TOOL_SEARCH_RESULTS` tools by the words in their names, descriptions and argument
names. It knows no synonyms, and only English word endings. Later requests in the chat hold the
`ANABRANCH_MAX_LOADED_TOOLS` tools that were last found or called, as far as they fit that share.

A search only decides which definitions a request holds. The model then calls a tool by its own name, so
approvals, hooks and events treat that call like any other. A search costs a round, and a change of tools
costs the provider's prompt cache. To avoid both, give the agent a shorter `tools` list.
"""

import asyncio
import re
import sqlite3
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any

from agent_worker.tools.tool import Effect, Tool, ToolContext, ToolResult
from shared.chats import Message
from shared.chats.messages import answered_calls
from shared.settings.limits import Limits
from shared.text import cut
from shared.tool_patterns import BUILT_IN_NAMES, SEARCH_TOOL
from shared.turns.calls import unprefixed_name

# OpenAI refuses a request that has more.
MAX_TOOLS = 128
_MAX_QUERY_WORDS = 32
_MAX_SUMMARY_BYTES = 160
_MAX_SOURCES_BYTES = 1000
_FOUND = re.compile(r"^- ([\w-]+):", re.MULTILINE)
_WORD = re.compile(r"[^\W_]+")
_CAMEL_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
# Terse descriptions seldom have these, so BM25 would take them for rare and telling.
_STOP_WORDS = {"a", "an", "the", "to", "of", "for", "in", "on", "by", "from", "with", "and", "or", "my"}
_PARAMETERS = {
    "type": "object",
    "properties": {"query": {"type": "string", "description": "A few keywords, or a tool's name."}},
    "required": ["query"],
}


class ToolSearch:
    """The search over the `deferred` tools, which a request holds only once the model has found them."""

    def __init__(self, deferred: Iterable[Tool], room: int, max_tokens: int, limits: Limits) -> None:
        self.deferred = {tool.name: tool for tool in deferred}
        self._most_loaded, self._max_tokens = min(room, limits.max_loaded_tools), max_tokens
        self._most_found = limits.tool_search_results
        sources = Counter(f"{name.partition('__')[0]}__*" if "__" in name else name for name in self.deferred)
        listed = ", ".join(name if count == 1 else f"{name} ({count})" for name, count in sources.items())
        self.tool = Tool(
            name=SEARCH_TOOL,
            description=(
                "Find more tools, which you can then call. Search before you say that you cannot do "
                f"something. These can be found: {cut(listed, _MAX_SOURCES_BYTES, mark='…')}"
            ),
            parameters=_PARAMETERS,
            effect=Effect.NONE,
            run=self._search,
        )

    def offered(self, tools: Mapping[str, Tool], history: list[Message]) -> list[Tool]:
        """Returns the tools for a request: those that are not deferred, then the latest found or called.

        They follow from the history alone, so a worker that takes over a turn offers the same ones.
        """
        names: list[str] = []
        for call, result in reversed(answered_calls(history)):
            is_search = unprefixed_name(call.function) == SEARCH_TOOL
            names += _FOUND.findall(result.content) if is_search else [call.function]
        loaded = self._fitting([name for name in dict.fromkeys(names) if name in self.deferred])
        # The order is fixed, since a provider caches a prompt by its bytes.
        return [
            tools[name] for name in [*(each for each in tools if each not in self.deferred), *sorted(loaded)]
        ]

    async def _search(self, _context: ToolContext, arguments: dict[str, Any]) -> ToolResult:
        query = arguments.get("query")
        if not isinstance(query, str) or not _words(query):
            return ToolResult(f"Bad arguments for {SEARCH_TOOL}. query: give a few keywords.", is_error=True)
        ranked = await asyncio.to_thread(_rank, self.deferred.values(), query, self._most_found)
        named = [word for word in re.findall(r"[\w-]+", query) if word in self.deferred]
        if not (found := self._fitting(list(dict.fromkeys([*named, *ranked]))[: self._most_found])):
            return ToolResult("No tool matches. Try other words, in the language of the tools' names.")
        summaries = (" ".join(self.deferred[name].description.split()) for name in found)
        lines = (
            f"- {name}: {cut(text, _MAX_SUMMARY_BYTES, '…')}"
            for name, text in zip(found, summaries, strict=True)
        )
        return ToolResult("\n".join(["You can now call these tools:", *lines]))

    def _fitting(self, names: list[str]) -> list[str]:
        """Returns the first of these tools whatever its size, and as many of the others as fit a request."""
        kept: list[str] = []
        tokens = 0
        for name in names[: self._most_loaded]:
            if not kept or tokens + self.deferred[name].tokens <= self._max_tokens:
                kept.append(name)
                tokens += self.deferred[name].tokens
        return kept


def search_for(tools: Mapping[str, Tool], room: int, window_tokens: int, limits: Limits) -> ToolSearch | None:
    """Returns a search if the tools number more than `room`, or take too much of the context window.

    Servers' tools are deferred first, then plugins'. Built-in ones are deferred only for lack of room.
    """
    max_tokens = int(window_tokens * limits.tool_window_share)
    added = [tool for tool in tools.values() if unprefixed_name(tool.name) not in BUILT_IN_NAMES]
    if len(tools) <= max(room, 0) and sum(tool.tokens for tool in added) <= max_tokens:
        return None
    of_servers = [tool for tool in added if "__" in unprefixed_name(tool.name)]
    of_plugins_tokens = sum(tool.tokens for tool in added) - sum(tool.tokens for tool in of_servers)
    for deferred in [of_servers, added] if of_plugins_tokens <= max_tokens else [added]:
        # The search takes one place itself.
        if (left := room - 1 - (len(tools) - len(deferred))) >= limits.tool_search_results:
            return ToolSearch(deferred, left, max_tokens, limits)
    return ToolSearch(tools.values(), max(room - 1, 0), max_tokens, limits)


def _rank(tools: Iterable[Tool], query: str, limit: int) -> list[str]:
    """Returns the names of the best matches by BM25, in which a word of the name counts four times."""
    rows = [
        (
            tool.name,
            _words(tool.name),
            tool.description,
            _words(" ".join(tool.parameters.get("properties", ()))),
        )
        for tool in tools
    ]
    words = _words(query).split()
    keywords = [word for word in words if word.lower() not in _STOP_WORDS] or words
    any_word = " OR ".join(f'"{word}"' for word in keywords[:_MAX_QUERY_WORDS])
    with closing(sqlite3.connect(":memory:")) as index:
        columns = "id UNINDEXED, name, description, arguments"
        index.execute(f"CREATE VIRTUAL TABLE tools USING fts5({columns}, tokenize=porter)")
        index.executemany("INSERT INTO tools VALUES (?, ?, ?, ?)", rows)
        best = "SELECT id FROM tools WHERE tools MATCH ? ORDER BY bm25(tools, 0, 4, 1, 0.5), id LIMIT ?"
        return [name for (name,) in index.execute(best, (any_word, limit))]


def _words(text: str) -> str:
    """Splits names such as `listTasks` and `list_tasks` into words, and drops punctuation."""
    return " ".join(_WORD.findall(_CAMEL_HUMP.sub(" ", text)))
