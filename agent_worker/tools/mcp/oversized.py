"""Builds a truncated MCP reply from the start of one that is too large to read whole."""

from typing import Any

import msgspec
from mcp.types import INTERNAL_ERROR
from pydantic_core import from_json

_CUT_MARK = "\n[cut: the rest is left out]"
# Parsed JSON can take thirty times its size.
_START_BYTES = 256 * 1024
# The SDK spends about a kilobyte on each object that it reads, so each counts as so many bytes at least.
_BYTES_PER_OBJECT = 64


def is_too_large(message: bytes | bytearray, max_bytes: int) -> bool:
    return max(len(message), (message.count(b"{") + message.count(b"[")) * _BYTES_PER_OBJECT) > max_bytes


def parse_start(start: bytes) -> dict[str, Any]:
    """Parses the first bytes of a truncated JSON-RPC message, and returns the fields found there."""
    try:
        message = from_json(start[:_START_BYTES].decode(errors="ignore"), allow_partial="trailing-strings")
    except ValueError:
        return {}
    return message if isinstance(message, dict) else {}


def cut_reply(start: dict[str, Any], request_id: object) -> bytes:
    """Returns a JSON-RPC reply with the text of a truncated tool result, or an error for other replies."""
    result: Any = start.get("result")
    match result:
        case {"content": [*blocks]} if texts := _texts(blocks):
            text = "\n".join(texts)
        case {"structuredContent": structured}:
            text = msgspec.json.encode(structured).decode()
        case _:
            return error_reply("The server's reply is too large to read. Ask for less.", request_id)
    content = [{"type": "text", "text": text + _CUT_MARK}]
    short = {"resultType": "complete", "content": content, "isError": result.get("isError") is True}
    return msgspec.json.encode({"jsonrpc": "2.0", "id": request_id, "result": short})


def error_reply(message: str, request_id: object, data: object = None) -> bytes:
    error = {"code": INTERNAL_ERROR, "message": message, "data": data}
    return msgspec.json.encode({"jsonrpc": "2.0", "id": request_id, "error": error})


def _texts(blocks: list[Any]) -> list[str]:
    texts = []
    for block in blocks:
        match block:
            case {"text": str(text)} | {"resource": {"text": str(text)}}:
                texts.append(text)
    return texts
