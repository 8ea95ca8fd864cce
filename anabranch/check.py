"""Sets up models, plugins and tool servers as a worker does, and prints what it finds."""

import asyncio
import time
from contextlib import aclosing
from dataclasses import replace
from fnmatch import fnmatchcase

import structlog

from agent_worker.agent.tool_round import needs_approval
from agent_worker.providers.catalogue import open_models
from agent_worker.providers.model import Model, ModelError, Reply
from agent_worker.tools.search import MAX_TOOLS, search_for
from agent_worker.tools.tool import Effect, Tool
from agent_worker.tools.toolbox import Toolbox, open_toolbox
from agent_worker.tools.turn_servers import TurnServers
from agent_worker.tools.turn_tools import delegate_tool, handoff_tool
from anabranch import terminal
from shared.chats import Message
from shared.model_requests.request import Request
from shared.plugins.api import Hook, ToolFunction
from shared.plugins.loading import defined_by
from shared.plugins.running import context_for
from shared.settings import Settings
from shared.settings.agent import NO_MODEL, OFFLINE
from shared.settings.named_agents import AgentProfile
from shared.turns.vault import Vault

_QUESTION = [Message.of("system", "This is a test of the connection."), Message.of("user", "Say OK.")]
_NO_MODEL = f"{NO_MODEL} Only `anabranch dev` starts without one."


class Check:
    def __init__(self, settings: Settings) -> None:
        # A deployment needs a model, but someone who runs `dev` without one can still check their tools.
        self._has_model = bool(settings.model or settings.models)
        self._settings = settings if self._has_model else settings.model_copy(update={"model": OFFLINE})
        self._problems = 0

    async def run(self, user: str) -> int:
        """Returns the number of problems. Raises `StartupError` for one that would stop a worker's start."""
        settings = self._settings
        # The report says what the log would.
        structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
        Vault(settings)
        agents = settings.agent_catalogue()
        async with open_models(settings) as models, open_toolbox(settings) as shared:
            self._show_plugins()
            terminal.show("Models")
            for name, (is_fine, text) in zip(
                models, await asyncio.gather(*map(_ask, models.values())), strict=True
            ):
                if self._has_model:
                    self._row(name, text, is_problem=not is_fine)
                else:
                    self._row(name, _NO_MODEL, is_problem=True)
            async with aclosing(TurnServers(settings, shared)) as own:
                await own.connect({}, context_for(user), ["*"])
                # An OpenAPI document lists its tools without a user's token.
                offers = {name: (each.tools, "") for name, each in shared.openapi_servers.items()}
                toolbox = own.toolbox().with_offers(offers)
                failures = {each.name: each.failure for each in shared.mcp_servers}
                failures |= {name: each.failure for name, each in shared.openapi_servers.items()}
                self._show_servers(toolbox, shared, failures | own.failures())
                for agent in agents.values():
                    to_agents = [handoff_tool(agents[name]) for name in agent.handoffs]
                    to_agents += (delegate_tool(agents[name]) for name in agent.delegates)
                    self._show_agent(agent, to_agents, toolbox, models[agent.model])
        return self._problems

    def _show_plugins(self) -> None:
        if self._settings.plugins:
            terminal.show("Plugins")
        for plugin in self._settings.plugins:
            tools, hooks = defined_by([plugin], ToolFunction), defined_by([plugin], Hook)
            self._row(
                plugin, f"{terminal.counted(len(tools), 'tool')}, {terminal.counted(len(hooks), 'hook')}"
            )

    def _show_servers(self, toolbox: Toolbox, shared: Toolbox, failures: dict[str, str | None]) -> None:
        if servers := self._settings.tool_servers():
            terminal.show("Tool servers")
        for name, server in servers.items():
            if failure := failures.get(name):
                self._row(name, failure, is_problem=True)
            elif name in self._settings.mcp_servers and server.credentials == "turn":
                self._row(name, "not asked, since it needs a user's token; its tools are not listed below")
            else:
                count = terminal.counted(len(toolbox.tools([f"{name}__*"])), "tool")
                self._row(name, f"{count}, {server.credentials} credentials")
            if api := shared.openapi_servers.get(name):
                for operation, cause in api.left_out.items():
                    # It is a mistake only where the settings name it. A large API has a few such operations.
                    is_named = operation in (self._settings.openapi[name].operations or ())
                    self._row(name, f"{operation} is left out: {cause}", is_problem=is_named)

    def _show_agent(self, agent: AgentProfile, to_agents: list[Tool], toolbox: Toolbox, model: Model) -> None:
        terminal.show(f"Agent {agent.name}, on {agent.model}")
        tools, room = toolbox.tools(agent.tools), MAX_TOOLS - len(to_agents)
        search = search_for(tools, room, model.settings.context_window, self._settings)
        rules = replace(agent, ask_before=toolbox.ask_before(agent.ask_before))
        for tool in [*tools.values(), *to_agents, *([search.tool] if search else [])]:
            found = ", found by search" if search and tool.name in search.deferred else ""
            self._row(tool.name, _treatment(tool, rules) + found)
        for pattern in agent.ask_before:
            if toolbox.ask_before([pattern]) != [pattern]:
                self._row(pattern, "in `ask_before`, it matches no tool of its server", is_problem=True)
        for pattern in agent.tools:
            is_listed = "__" in pattern and toolbox.tools([pattern.partition("__")[0] + "__*"])
            if is_listed and not any(fnmatchcase(name, pattern) for name in tools):
                self._row(pattern, "in `tools`, it matches no tool of its server", is_problem=True)
        for hook in defined_by(self._settings.plugins, Hook):
            if hook.agents is None or agent.name in hook.agents:
                self._row(hook.name, f"{hook.kind} hook")

    def _row(self, name: str, text: str, *, is_problem: bool = False) -> None:
        self._problems += is_problem
        terminal.show(f"  {name:<28}  {'PROBLEM: ' if is_problem else ''}{terminal.one_line(text, 400)}")


async def _ask(model: Model) -> tuple[bool, str]:
    """Returns whether the model begins to answer a short question, and a line about it."""
    began = time.monotonic()
    try:
        async with aclosing(model.stream(Request(_QUESTION), Reply())) as deltas:
            await anext(deltas, None)
    except ModelError as error:
        return False, error.message
    return True, f"answers in {time.monotonic() - began:.1f} s"


def _treatment(tool: Tool, agent: AgentProfile) -> str:
    if needs_approval(tool, agent):
        return "needs approval"
    if tool.effect is Effect.DELEGATE:
        return "starts a sub-agent"
    if tool.effect is Effect.NONE:
        return "only reads"
    return "writes, and can be undone" if tool.effect is Effect.WRITE else "has effects, and runs unasked"
