"""Tells whether a pattern in `tools`, `ask_before` or `run_unasked` can match any tool.

A misspelt entry of `ask_before` would skip an approval, so workers check the settings file's patterns as they
start, and gateways check those of an organisation's agent.
"""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from shared.plugins.api import ToolFunction
from shared.plugins.loading import defined_by
from shared.settings import Settings
from shared.settings.named_agents import MEMORY_TOOLS
from shared.turns.delegation import DELEGATE_PREFIX
from shared.turns.handoffs import HANDOFF_PREFIX

PATTERN_KEYS = ("tools", "ask_before", "run_unasked")
# Their code is the worker's, which a gateway cannot import.
BUILT_IN_NAMES = (
    "search_notes",
    "list_notes",
    "read_note",
    "write_note",
    "edit_note",
    "delete_note",
    "web_search",
    "current_time",
    *MEMORY_TOOLS,
)
ATTACHMENT_TOOL = "read_attachment"
SEARCH_TOOL = "search_tools"
_NO_TOOLS = "none"


def is_offered(name: str, patterns: list[str]) -> bool:
    """Tells whether an agent with these `tools` has the tool."""
    return name in patterns if name in MEMORY_TOOLS else any(fnmatchcase(name, each) for each in patterns)


def unmatched(key: str, patterns: Iterable[str], agents: Iterable[str], settings: Settings) -> str | None:
    """Returns a message about the first pattern of this key that can match no tool, or None if all can."""
    functions = _function_names(settings)
    of_agents = [prefix + name for name in agents for prefix in (HANDOFF_PREFIX, DELEGATE_PREFIX)]
    names = [*functions, ATTACHMENT_TOOL, SEARCH_TOOL, *of_agents]
    for pattern in patterns:
        if not _can_match(pattern, key, names, settings):
            return (
                f"{pattern} matches no tool. Built in or from plugins are {', '.join(functions)}. "
                "A server's are named SERVER__TOOL, so a pattern for them is such as `*__*refund*`."
            )
    return None


def tool_choices(patterns: list[str], settings: Settings) -> list[str]:
    """Spells patterns out for a list to pick from: the tools that they match, and `SERVER__*` patterns."""
    known = [*_function_names(settings), *(f"{server}__*" for server in settings.tool_servers())]
    matched = [name for name in known if is_offered(name, patterns)]
    return list(dict.fromkeys([*matched, *(each for each in patterns if each not in ("*", _NO_TOOLS))]))


def _function_names(settings: Settings) -> list[str]:
    return [*BUILT_IN_NAMES, *(each.name for each in defined_by(settings.plugins, ToolFunction))]


def _can_match(pattern: str, key: str, built_in: list[str], settings: Settings) -> bool:
    server, has_server, _ = pattern.partition("__")
    known = settings.tool_servers() if has_server else built_in
    # In `ask_before` a pattern for servers' tools must have `__`, or `*_nots` would pass as one.
    could_be_a_servers = key != "ask_before" and bool(settings.tool_servers()) and "*" in server
    return pattern == _NO_TOOLS or could_be_a_servers or any(fnmatchcase(name, server) for name in known)
