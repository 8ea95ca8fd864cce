"""What the agent loop yields. It waits at each milestone until its caller has stored it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from agent_worker.model.protocol import ModelError
from agent_worker.tools.tool import ToolResult, Write
from shared.events import Delta, MemoryCompacted
from shared.messages import ToolCall

if TYPE_CHECKING:
    from agent_worker.agent.model_call import ModelCall


@dataclass(slots=True)
class CallStarting:
    call: "ModelCall"


@dataclass(slots=True)
class CallEnded:
    call: "ModelCall"
    error: ModelError | None


@dataclass(slots=True)
class Retrying:
    """The last call's deltas are void."""


@dataclass(slots=True)
class ToolsRequested:
    """The caller adds the stored message to the history."""

    call: "ModelCall"


@dataclass(slots=True)
class ToolFinished:
    """The caller applies a `Write`, and adds the stored result to the history."""

    call: ToolCall
    outcome: ToolResult | Write
    duration_ms: int


@dataclass(slots=True)
class Summarised:
    summary: str
    up_to_message: int
    # The model whose provider refused a request that was within the budget, or else empty.
    forced_by: str


Milestone = CallStarting | CallEnded | Retrying | ToolsRequested | ToolFinished | Summarised
Step = Delta | MemoryCompacted | Milestone
