"""The parts of a streamed chunk that we read, and its token counts. Any of them may be missing or null."""

from types import GenericAlias
from typing import Any

import msgspec
from msgspec import Struct

from agent_worker.providers.reading import read_count
from shared.chats import Usage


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


CHUNK = msgspec.json.Decoder(Chunk)


def _with_only(shape: type[Struct], name: str, kind: Any, *harmless: str) -> type[Struct]:
    """Derives a struct that requires the named field, and accepts its other fields only as null."""
    others = [(each, None, None) for each in shape.__struct_fields__ if each not in (name, *harmless)]
    return msgspec.defstruct(f"Only{shape.__name__}", [(name, kind), *others])


_TEXT_CHOICE = _with_only(Choice, "delta", _with_only(Change, "content", str))
# Takes the chunks that hold a piece of the answer and nothing else that we read.
TEXT_CHUNK: msgspec.json.Decoder[Any] = msgspec.json.Decoder(
    _with_only(Chunk, "choices", GenericAlias(tuple, _TEXT_CHOICE), "object")
)


def read_usage(given: dict[str, Any], prompt_guess: int, completion_guess: int) -> Usage | None:
    """Reads a provider's token counts and estimates missing ones. Returns None if none is plausible."""
    prompt, completion, total = (
        read_count(given, f"{kind}_tokens") for kind in ("prompt", "completion", "total")
    )
    if not (prompt or completion or total):
        return None
    estimated = [prompt, completion, total].count(None) > 1
    if prompt is None:
        completion = completion_guess if completion is None else completion
        prompt = max(total - completion, 0) if total else prompt_guess
    if total is not None:
        # Gemini counts reasoning, which it bills as completion, in the total alone.
        completion = max(completion or 0, total - prompt)
    elif completion is None:
        completion = completion_guess
    cached = (
        read_count(given.get("prompt_tokens_details"), "cached_tokens")
        or read_count(given, "prompt_cache_hit_tokens")
        or read_count(given, "cached_tokens")
    )
    written = read_count(given.get("prompt_tokens_details"), "cache_write_tokens")
    reasoning = read_count(given.get("completion_tokens_details"), "reasoning_tokens")
    return Usage(
        prompt_tokens=prompt,
        completion_tokens=completion,
        total_tokens=prompt + completion,
        cached_tokens=min(cached or 0, prompt),
        cache_write_tokens=min(written or 0, prompt),
        reasoning_tokens=min(reasoning or 0, completion),
        estimated=estimated,
    )
