"""The tools that belong to one turn: its agent's handoffs and delegates, and those that its client runs."""

from typing import Any

from agent_worker.tools.tool import Effect, Tool, ToolContext, ToolResult
from shared.settings.named_agents import AgentProfile
from shared.turns.delegation import DELEGATE_PREFIX
from shared.turns.handoffs import HANDOFF_PREFIX
from shared.turns.spec import ClientTool

_NO_PARAMETERS: dict[str, Any] = {"type": "object", "properties": {}}
_TASK = {
    "type": "string",
    "description": "What to do, with all that it needs to know. It cannot see this chat.",
}


def handoff_tool(target: AgentProfile) -> Tool:
    """Builds the tool that hands the turn to `target`. Its stored result is the record of the handoff."""

    async def hand_over(_context: ToolContext, _arguments: dict[str, Any]) -> ToolResult:
        return ToolResult(f"The conversation is now with the agent {target.name}, which is you. Go on.")

    return Tool(
        name=HANDOFF_PREFIX + target.name,
        description=f"Hand the conversation over to the agent {target.name}. {target.description}".strip(),
        parameters=_NO_PARAMETERS,
        effect=Effect.NONE,
        run=hand_over,
    )


def delegate_tool(target: AgentProfile) -> Tool:
    """Builds the tool that gives a task to `target`. `SubAgents` runs its calls."""

    async def refuse(_context: ToolContext, _arguments: dict[str, Any]) -> ToolResult:
        return ToolResult("This agent was not on offer when you called it.", is_error=True, was_run=False)

    about = (
        f"Give a task to the agent {target.name}, and get its answer. Calls in one reply run side by side."
    )
    return Tool(
        name=DELEGATE_PREFIX + target.name,
        description=f"{about} {target.description}".strip(),
        parameters={"type": "object", "properties": {"task": _TASK}, "required": ["task"]},
        effect=Effect.DELEGATE,
        run=refuse,
    )


def client_tool(declared: ClientTool) -> Tool:
    async def refuse(_context: ToolContext, _arguments: dict[str, Any]) -> ToolResult:
        return ToolResult("Only the client can run this tool.", is_error=True, was_run=False)

    return Tool(
        name=declared.name,
        description=declared.description,
        parameters=_NO_PARAMETERS | declared.parameters,
        effect=Effect.CLIENT,
        run=refuse,
    )
