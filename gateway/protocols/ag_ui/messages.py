"""The messages of an AG-UI client's list."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from gateway.turns.client_list import Items, Part, SentMessage
from shared.chats import ToolResult


class PartSource(BaseModel):
    type: Literal["data", "url", "file"]
    value: str
    media_type: str = Field("", alias="mimeType")


class ContentPart(BaseModel):
    type: Literal["text", "image", "document"]
    text: str | None = None
    source: PartSource | None = None
    metadata: Any = None

    def part(self) -> Part:
        source, name = self.source, self.metadata.get("filename") if isinstance(self.metadata, dict) else None
        url = source and (
            f"data:{source.media_type};base64,{source.value}" if source.type == "data" else source.value
        )
        return Part.model_validate({"type": self.type, "text": self.text, "url": url, "filename": name})


class SentFunction(BaseModel):
    model_config = ConfigDict(extra="allow")

    name: str = ""
    arguments: Any = None


class SentCall(BaseModel):
    model_config = ConfigDict(extra="allow")

    id: str = ""
    function: SentFunction = Field(default_factory=SentFunction)


class RunMessage(SentMessage):
    # A snapshot gives the client's messages back to it, with every field that they came with.
    model_config = ConfigDict(extra="allow")

    content: Any = None
    calls: Items[SentCall] | None = Field(None, alias="toolCalls")
    call_id: str | None = Field(None, alias="toolCallId")
    error: str | None = None
    _pieces: Sequence[Part] = ()

    @model_validator(mode="after")
    def _read_content(self) -> "RunMessage":
        if isinstance(self.content, list):
            self._pieces = [ContentPart.model_validate(each).part() for each in self.content]
        elif isinstance(self.content, str):
            self._pieces = [Part.model_validate({"type": "text", "text": self.content})]
        return self

    def pieces(self) -> list[Part]:
        return [*self._pieces]

    def result(self) -> ToolResult:
        """Reads a `tool` message."""
        return ToolResult(self.error or self.text(), is_error=bool(self.error))
