"""Completes the OpenAPI document that FastAPI derives from the routes, so that clients can be generated."""

import re
from typing import Any

import msgspec
from pydantic import TypeAdapter

from gateway.console import SignInOptions
from shared.event_types import EventBody
from shared.events import Event
from shared.replay_lines import ReplayLine

Schema = dict[str, Any]

_REFERENCE = "#/components/schemas/"
# The name that pydantic gives to `Page[Chat]`. Its title is just "Page", and generators name classes by it.
_GENERIC_PAGE = re.compile(r"Page_(\w+)_")
# The schema of a stream's events, by its route's tag. Other streams are in other protocols.
_EVENT_SCHEMAS = {"turns": "Event", "events": "FeedEvent"}


def completed(document: Schema) -> Schema:
    """Returns the OpenAPI document with a unique title for each schema, and schemas for events and bodies."""
    schemas = document["components"]["schemas"]
    names = {name: f"{page[1]}Page" for name in schemas if (page := _GENERIC_PAGE.fullmatch(name))}
    union, event_schemas = _event_schemas()
    names |= {name: f"{name}Event" for name in map(_name_in, union["anyOf"])}
    # Where a route has described a type that events have too, its description stands.
    schemas = event_schemas | schemas | {"Event": union, "FeedEvent": TypeAdapter(EventBody).json_schema()}
    # No route returns these as its JSON, but the console reads them, and its types are generated from here.
    for body in (SignInOptions, ReplayLine):
        schema = TypeAdapter(body).json_schema(ref_template=_REFERENCE + "{model}")
        schemas = schema.pop("$defs") | schemas | {body.__name__: schema}
    document["components"]["schemas"] = {
        (new := names.get(name, name)): schema | {"title": new} for name, schema in sorted(schemas.items())
    }
    for methods in document["paths"].values():
        for operation in methods.values():
            if response := operation["responses"].get("200"):
                _describe_bodies(response, operation)
    renamed: Schema = _with_references(
        document, {_REFERENCE + old: _REFERENCE + new for old, new in names.items()}
    )
    return renamed


def _event_schemas() -> tuple[Schema, dict[str, Schema]]:
    (union,), schemas = msgspec.json.schema_components([Event], ref_template=_REFERENCE + "{name}")
    # msgspec gives no format to a time that may lack a zone. This one always has one.
    schemas["TurnWaiting"]["properties"]["expires_at"]["format"] = "date-time"
    return union | {"description": "The JSON of one `data:` line of a turn's stream."}, schemas


def _describe_bodies(response: Schema, operation: Schema) -> None:
    """Adds schemas to a response's bodies, since a generated client returns nothing for one without."""
    content = response.get("content", {})
    if "application/json" in content and not content["application/json"].get("schema"):
        content["application/json"] = {"schema": {"type": "object"}}
    if "application/zip" in content:
        content["application/octet-stream"] = content["application/zip"]
    if "text/event-stream" in content:
        # It goes last, since a generator that parses only one type of body takes the first. The schema has no
        # type, since some tools apply it to the whole body and others to each event.
        stream = content.pop("text/event-stream") | {"schema": {"description": "Server-sent events."}}
        if name := _EVENT_SCHEMAS.get(operation["tags"][0]):
            stream["x-event-schema"] = {"$ref": _REFERENCE + name}
        content["text/event-stream"] = stream


def _name_in(reference: Schema) -> str:
    return str(reference["$ref"]).removeprefix(_REFERENCE)


def _with_references(value: Any, new: dict[str, str]) -> Any:
    """Returns a copy of a JSON value in which each `$ref` target that is a key of `new` is replaced."""
    if isinstance(value, dict):
        return {name: _with_references(each, new) for name, each in value.items()}
    if isinstance(value, list):
        return [_with_references(each, new) for each in value]
    return new.get(value, value) if isinstance(value, str) else value
