"""Tools that a test can watch and hold up."""

import asyncio

from agent_worker.tools.tool import Effect, Tool, ToolResult


class Probe:
    """A tool that counts its calls, and ends them once `release` is set."""

    def __init__(self, name, effect=Effect.NONE, *, held=False, outcome=None):
        self.calls = self.cancelled = 0
        self.release = asyncio.Event()
        if not held:
            self.release.set()
        self._outcome = outcome or ToolResult(f"{name} is done")
        self.tool = Tool(
            name=name, description=name, parameters={"type": "object"}, effect=effect, run=self._run
        )

    async def _run(self, context, arguments):
        self.calls += 1
        try:
            await self.release.wait()
        except asyncio.CancelledError:
            self.cancelled += 1
            raise
        return self._outcome
