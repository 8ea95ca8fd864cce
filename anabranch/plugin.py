"""All that a plugin imports. docs/plugins.md explains it."""

from shared.chats.messages import Source, ToolResult
from shared.plugins.api import Block, Context, tool

__all__ = ["Block", "Context", "Source", "ToolResult", "tool"]
