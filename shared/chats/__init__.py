"""Messages: their typed parts, their columns in Postgres, and the JSON that clients see."""

from shared.chats.messages import (
    Attachment,
    Context,
    Message,
    Part,
    Reasoning,
    ResultsShown,
    Role,
    Source,
    Text,
    ToolCall,
    ToolResult,
)
from shared.chats.views import Failure, MemoryUse, MessageView, Outcome, TurnResult, Usage, Version

__all__ = [
    "Attachment",
    "Context",
    "Failure",
    "MemoryUse",
    "Message",
    "MessageView",
    "Outcome",
    "Part",
    "Reasoning",
    "ResultsShown",
    "Role",
    "Source",
    "Text",
    "ToolCall",
    "ToolResult",
    "TurnResult",
    "Usage",
    "Version",
]
