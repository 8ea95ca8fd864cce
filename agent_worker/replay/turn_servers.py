"""Offers a replay the tools that the old turn reached as its user, which a replay may not do."""

from typing import Any
from uuid import UUID

import msgspec
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from agent_worker.tools.tool import Effect, Tool, ToolContext, ToolResult
from shared.db.support_tables import request_recipes, request_texts
from shared.model_requests.recipe import Recipe
from shared.settings import Settings


async def never_run(_context: ToolContext, _arguments: dict[str, Any]) -> ToolResult:
    return ToolResult("A replay runs no tool that has an effect.", is_error=True, was_run=False)


async def recorded_offers(
    conn: AsyncConnection, turn_id: UUID, settings: Settings
) -> dict[str, tuple[list[Tool], str]]:
    """Returns such tools by server, for `Toolbox.with_offers`. They give only recorded results."""
    servers = [name for name, server in settings.tool_servers().items() if server.is_per_user]
    if not servers:
        return {}
    recipes = await conn.scalars(select(request_recipes.c.recipe).filter_by(turn_id=turn_id))
    digests = {msgspec.json.decode(each, type=Recipe).tools for each in recipes}
    lists = await conn.scalars(select(request_texts.c.content).where(request_texts.c.digest.in_(digests)))
    tools = {
        definition["name"]: Tool(**definition, effect=Effect.OUTSIDE, run=never_run)
        for each in lists
        for definition in msgspec.json.decode(each)
    }
    return {
        server: ([tool for name, tool in tools.items() if name.startswith(f"{server}__")], "")
        for server in servers
    }
