"""All that a plugin imports. docs/plugins.md explains it."""

from shared.chats.messages import Source, ToolResult
from shared.plugins.api import Ask, Block, Call, Context, Image, hook, tool

__all__ = ["Ask", "Block", "Call", "Context", "Image", "Source", "ToolResult", "hook", "tool"]
