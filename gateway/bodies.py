"""Reads request bodies within their limits, and parses JSON into text that Postgres can store."""

import asyncio
import re
from collections.abc import AsyncIterator
from io import BytesIO
from itertools import accumulate
from typing import Any, TypeVar

import msgspec
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from starlette.requests import ClientDisconnect, Request

from shared.errors import Malformed, TooLarge, TooSlow
from shared.settings.limits import Limits
from shared.sizes import readable_size

Body = TypeVar("Body", bound=BaseModel)

_SILENCE_SECONDS = 30
_MAX_FIELDS = 200
_PARSED_ON_THE_LOOP_BYTES = 64 * 1024

_SUSPECT_ESCAPE = re.compile(rb"\\u(?:0000|[dD][89a-fA-F])")
# A high surrogate with no low one after it, or a low surrogate with no high one before it.
_LONE_SURROGATE = re.compile(rb"\\u[dD](?i:[89ab]\w\w(?!\\ud[c-f])|(?<!\\ud[89ab]..\\ud)[c-f]\w\w)")
_NESTING = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1, ord(","): 0}
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{},"'))


async def body_chunks(request: Request, max_bytes: int, what: str, setting: str) -> AsyncIterator[bytes]:
    """Yields the body as it arrives, and refuses one that is too large or that stalls."""
    message = f"{what[0].upper()}{what[1:]} may have at most {readable_size(max_bytes)}. Send less."
    too_large = TooLarge("too_large", message, setting=setting)
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    stream, size = request.stream(), 0
    while True:
        try:
            async with asyncio.timeout(_SILENCE_SECONDS):
                chunk = await anext(stream)
        except (TimeoutError, ClientDisconnect):
            message = "The body stopped coming before its end. Send it again."
            raise TooSlow("incomplete_body", message) from None
        except StopAsyncIteration:
            return
        if (size := size + len(chunk)) > max_bytes:
            raise too_large
        yield chunk


class JsonObject(BaseModel):
    """The base of our request bodies. An unknown field is more likely a slip than not, so it is refused."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _few_fields(cls, value: Any) -> Any:
        # Pydantic would take seconds to describe each of a hundred thousand.
        if isinstance(value, dict) and len(value) > _MAX_FIELDS:
            raise ValueError(f"has more than {_MAX_FIELDS} fields")
        return value


class JsonRequest(Request):
    """A request whose body is JSON whatever its content type says, as after a plain `curl -d`."""

    async def load(self, limits: Limits) -> None:
        """Reads and parses the body ahead of FastAPI, which would turn our errors into a bare 400."""
        others = [header for header in self.scope["headers"] if header[0] != b"content-type"]
        self.scope["headers"] = [*others, (b"content-type", b"application/json")]
        received = BytesIO()
        async for chunk in body_chunks(self, limits.max_body_bytes, "a request", "ANABRANCH_MAX_BODY_BYTES"):
            received.write(chunk)
        self._raw = received.getvalue()
        self._parsed = await read_json(self._raw, limits) if self._raw else None

    async def body(self) -> bytes:
        return self._raw

    async def json(self) -> Any:
        return self._parsed


async def read_json(body: bytes, limits: Limits) -> Any:
    """Parses a JSON body. A large one is parsed in a thread."""
    if len(body) > _PARSED_ON_THE_LOOP_BYTES:
        return await asyncio.to_thread(parse_json, body, limits)
    return parse_json(body, limits)


def validated(model: type[Body], value: object) -> Body:
    """Validates a value as FastAPI validates a route's body, and raises the same error."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        problems = [each | {"loc": ("body", *each["loc"])} for each in error.errors()]
        raise RequestValidationError(problems) from None


def parse_json(body: bytes, limits: Limits) -> Any:
    _check_structure(body, limits)
    if _SUSPECT_ESCAPE.search(body):
        body = _with_storable_escapes(body, limits)
    try:
        return msgspec.json.decode(body.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise Malformed("invalid_json", "The body is not UTF-8. Send JSON as UTF-8.") from None
    except msgspec.DecodeError as error:
        raise Malformed("invalid_json", f"The body is not valid JSON: {error}") from None


def _with_storable_escapes(body: bytes, limits: Limits) -> bytes:
    """Replaces the escapes of NUL and of lone surrogates, which Postgres refuses, with that of U+FFFD."""
    # Once escaped backslashes are written another way, every backslash begins an escape.
    body = body.replace(b"\\\\", rb"\u005c").replace(rb"\u0000", rb"\ufffd")
    body, replaced = _LONE_SURROGATE.subn(rb"\\ufffd", body, count=limits.max_message_bytes // 3 + 1)
    if replaced > limits.max_message_bytes // 3:
        raise Malformed("invalid_json", "The body has more lone surrogates than a message could hold.")
    return body


def _check_structure(body: bytes, limits: Limits) -> None:
    """Refuses JSON with too many values or levels before it is parsed, which could take gigabytes."""
    marks = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    # A value and its key have four quotes between them, so more than that is too many values anyway.
    pieces = marks.split(b'"', 4 * limits.max_json_values)
    structure = b"".join(pieces[::2])
    if b'"' in pieces[-1] or len(structure) > limits.max_json_values:
        message = f"A request may hold at most {limits.max_json_values:,} JSON values. Send less."
        raise TooLarge("too_large", message, setting="ANABRANCH_MAX_JSON_VALUES")
    if max(accumulate(map(_NESTING.__getitem__, structure)), default=0) > limits.max_json_depth:
        message = f"A request's JSON may nest at most {limits.max_json_depth} deep. Send a flatter one."
        raise Malformed("too_deep", message, setting="ANABRANCH_MAX_JSON_DEPTH")
