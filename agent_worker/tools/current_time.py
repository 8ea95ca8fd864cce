"""The `current_time` tool. The system prompt has only the date, so that providers can cache it."""

from datetime import UTC, datetime
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import Field

from agent_worker.tools.tool import ToolContext, ToolResult
from shared.plugins.api import tool


@tool(read_only=True)
async def current_time(
    context: ToolContext,
    timezone: Annotated[
        str, Field(description="An IANA name, such as Asia/Shanghai. By default the user's.", max_length=64)
    ] = "",
) -> ToolResult:
    """The date, the time and the day of the week, now."""
    timezone = timezone or context.timezone
    try:
        zone = UTC if timezone.upper() == "UTC" else ZoneInfo(timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return ToolResult(
            f"{timezone!r} is no time zone. Use an IANA name, such as Europe/Paris.", is_error=True
        )
    now = datetime.now(zone)
    return ToolResult(f"{now.isoformat(timespec='seconds')} ({now:%A}, {zone})")
