"""The page of built-in tools, from the definitions that the model is sent and the modules behind them."""

from agent_worker.tools.read_attachment import reader_of
from agent_worker.tools.search import ToolSearch
from agent_worker.tools.tool import Effect, Tool
from agent_worker.tools.toolbox import BUILT_IN
from docgen.markdown import Blocks, code, heading, section
from docgen.schemas import Schemas
from docgen.source import details, find
from shared.settings.limits import Limits

_EFFECTS = {
    Effect.NONE: "It only reads.",
    Effect.WRITE: "It writes, and an undo of the turn takes that back.",
}
# By heading, the modules within `agent_worker.tools` that define tools.
_DEFINED = {
    "Notes": ["notes", "notes.reading", "notes.writing", "notes.approval"],
    "Memories and past chats": ["memories"],
    "The web": ["web_search"],
    "The time": ["current_time"],
    "Attachments": ["read_attachment"],
    "Finding tools": ["search"],
}


def page() -> Blocks:
    yield from section(1, "Tools", details("agent_worker.tools"))
    limits = Limits()
    tools = [*BUILT_IN, reader_of([], 0, limits.max_tool_result_bytes), ToolSearch([], 0, 0, limits).tool]
    for title, names in _DEFINED.items():
        modules = [f"agent_worker.tools.{name}" for name in names]
        yield from section(2, title, *map(details, modules))
        for tool in tools:
            if any(_defines(module, tool) for module in modules):
                yield from _tool(tool)
    yield from section(2, "Handoffs", details("shared.turns.handoffs"))
    yield from section(2, "Sub-agents", details("agent_worker.turn.sub_agents"))
    yield from section(2, "MCP servers", details("agent_worker.tools.mcp"))
    yield from section(2, "OpenAPI servers", details("agent_worker.tools.openapi"))
    yield from section(2, "Signed credentials", details("agent_worker.tools.signing"))


def _defines(module: str, tool: Tool) -> bool:
    return f"def {tool.name}(" in find(module).source or tool.run.__module__ == module


def _tool(tool: Tool) -> Blocks:
    yield heading(3, code(tool.name))
    yield f"{_EFFECTS[tool.effect]} The model is told:"
    yield f"> {' '.join(tool.description.split())}"
    yield Schemas({}, {}).fields(tool.parameters)
