"""The parts of a streamed chunk that we read. Any of them may be missing or null."""

import json
from typing import Any

import msgspec
from msgspec import Struct


class Function(Struct):
    name: str | None = None
    arguments: Any = None


class Fragment(Struct):
    index: int | None = None
    id: str | None = None
    function: Function | None = None
    extra_content: Any = None


class Change(Struct):
    content: str | list[dict[str, Any]] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[Fragment] | None = None
    # Opaque, and to be sent back: OpenRouter's, Ark's and Gemini's.
    reasoning_details: list[dict[str, Any]] | None = None
    encrypted_content: str | None = None
    extra_content: Any = None


class Choice(Struct):
    delta: Change | None = None
    # In place of `delta`, from an endpoint that does not stream.
    message: Change | None = None
    finish_reason: str | None = None
    usage: dict[str, Any] | None = None
    error: Any = None


class Groq(Struct):
    usage: dict[str, Any] | None = None
    error: Any = None


class Chunk(Struct):
    choices: list[Choice] | None = None
    usage: dict[str, Any] | None = None
    x_groq: Groq | None = None
    error: Any = None
    object: str | None = None


_decode = msgspec.json.Decoder(Chunk).decode


def parse_chunk(data: bytes) -> Chunk:
    """Raises ValueError, or RecursionError."""
    try:
        return _decode(data)
    except ValueError:
        # msgspec refuses half a surrogate pair, whose other half may be in the next chunk.
        return msgspec.convert(json.loads(data.decode(errors="replace")), Chunk)
