"""The `tools` of a request. The model knows only functions, so each of the client's tools becomes one."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from gateway.protocols.openai.common import Function
from gateway.turns.client_list import Items

# The label of the built-in tools in an approval request.
OWN_LABEL = "anabranch"
# The one argument of the function that stands for a custom tool.
CUSTOM_INPUT = "input"

_LONGEST_NAME = 64


class FunctionTool(BaseModel):
    type: Literal["function"]
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = False


class CustomFormat(BaseModel):
    type: Literal["text", "grammar"]
    syntax: str | None = None
    definition: str | None = None


class CustomTool(BaseModel):
    """A tool of the client's that takes free text, and not JSON."""

    type: Literal["custom"]
    name: str
    description: str | None = None
    format: CustomFormat | None = None

    @property
    def parameters(self) -> dict[str, Any]:
        about = "The tool's whole input, as plain text."
        if self.format and self.format.definition:
            about += f" It must fit this {self.format.syntax} grammar:\n{self.format.definition}"
        text = {"type": "string", "description": about}
        return {"type": "object", "properties": {CUSTOM_INPUT: text}, "required": [CUSTOM_INPUT]}


class Namespace(BaseModel):
    type: Literal["namespace"]
    name: str
    description: str = ""
    tools: Annotated[
        Items[Annotated[FunctionTool | CustomTool, Field(discriminator="type")]], Field(max_length=100)
    ]


class McpTool(BaseModel):
    """No server is connected for it. Its label says that the client can approve that server's calls."""

    type: Literal["mcp"]
    server_label: str = Field(max_length=64)


class HostedTool(BaseModel):
    """A tool that OpenAI would run. It is not offered: the agent has its own."""

    type: Literal[
        "web_search",
        "web_search_2025_08_26",
        "web_search_preview",
        "web_search_preview_2025_03_11",
        "file_search",
        "code_interpreter",
        "image_generation",
        "tool_search",
    ]


Tool = Annotated[FunctionTool | CustomTool | Namespace | McpTool | HostedTool, Field(discriminator="type")]


def flat_name(namespace: str | None, name: str) -> str:
    """Names a tool of a namespace as one function, within the length that providers take."""
    if not namespace:
        return name
    if len(joined := f"{namespace}__{name}") < _LONGEST_NAME:
        return joined
    return f"{hashlib.sha256(joined.encode()).hexdigest()[:8]}_{joined[-(_LONGEST_NAME - 10) :]}"


def functions_of(tools: Sequence[Tool]) -> list[Function]:
    return [
        Function(
            name=flat_name(namespace.name if namespace else None, tool.name),
            # The namespace's description is cut, since each of its tools repeats it.
            description="\n\n".join(
                filter(None, [namespace.description[:200] if namespace else None, tool.description])
            ),
            parameters=tool.parameters,
        )
        for namespace, tool in _clients_tools(tools)
    ]


def call_forms(tools: Sequence[Tool]) -> dict[str, dict[str, Any]]:
    """Gives how the client knows each function that is not a plain one, by that function's name."""
    return {
        flat_name(namespace.name if namespace else None, tool.name): {
            "type": tool.type,
            "name": tool.name,
            **({"namespace": namespace.name} if namespace else {}),
        }
        for namespace, tool in _clients_tools(tools)
        if namespace or tool.type == "custom"
    }


def declarations(tools: Sequence[Tool]) -> list[dict[str, Any]]:
    """Gives the client's tools as a response repeats them."""
    return [each.model_dump() for each in tools if not isinstance(each, McpTool | HostedTool)]


def askable_servers(tools: Sequence[Tool], user_agent: str) -> list[str] | None:
    """Gives the servers whose approval requests the client can take, as `TurnSpec` has them."""
    labels = [each.server_label for each in tools if isinstance(each, McpTool)]
    # The OpenAI Agents SDK raises an error at a request for a label that it has not declared.
    if not labels and not user_agent.startswith("Agents/"):
        return None
    return [*labels, ""] if OWN_LABEL in labels else labels


def _clients_tools(tools: Sequence[Tool]) -> Iterator[tuple[Namespace | None, FunctionTool | CustomTool]]:
    for tool in tools:
        if isinstance(tool, Namespace):
            yield from ((tool, each) for each in tool.tools)
        elif isinstance(tool, FunctionTool | CustomTool):
            yield None, tool
