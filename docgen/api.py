"""The pages of routes and events, from the OpenAPI document and the functions behind it."""

import ast
import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, get_args, get_type_hints

from fastapi.routing import APIRoute
from pydantic import TypeAdapter

from docgen.markdown import Blocks, anchor, below, code, codes, heading, section, sentences, table
from docgen.schemas import Schema, Schemas, classes_in, references_in
from docgen.source import called_name, details, doc, field_doc
from gateway.app import ROUTERS, create_app
from gateway.paging import Page
from shared.event_types import EventBody
from shared.events import Event
from shared.service.requests import ErrorBody
from shared.settings import Settings

_CALLERS = {
    "require_operator": "the operator",
    "require_admin": "an admin",
    "administered_org": "an admin",
}
# Generated clients name their modules by the tags, so a tag keeps its name.
_TITLES = {"dialects": "front ends", "openai": "OpenAI"}
ROUTES = [route for router in ROUTERS for route in router.routes if isinstance(route, APIRoute)]


@cache
def _document() -> Schema:
    return create_app(Settings(model="offline")).openapi()


@cache
def _schemas() -> Schemas:
    types = [route.response_model for route in ROUTES]
    types += [each.get("model") for route in ROUTES for each in route.responses.values()]
    types += [get_type_hints(route.endpoint).get("body") for route in ROUTES]
    classes = classes_in(*types, Event, ErrorBody)
    by_name = _document()["components"]["schemas"]
    # A generic class's schema is named `Found_Hit_`.
    named = {name: classes[stem] for name in by_name if (stem := name.partition("_")[0]) in classes}
    return Schemas(by_name, named | {f"{each.__name__}Event": each for each in get_args(Event)})


def callers_of(endpoint: Callable[..., Any]) -> str | None:
    """Says who may call a route, by the checks that its function makes under no condition."""
    function = ast.parse(inspect.getsource(endpoint)).body[0]
    assert isinstance(function, ast.AsyncFunctionDef | ast.FunctionDef)
    calls = [each.value for each in function.body if isinstance(each, ast.Expr | ast.Assign)]
    names = {called_name(each) for each in calls if isinstance(each, ast.Call)}
    return next((text for name, text in _CALLERS.items() if name in names), None)


def api_page() -> Blocks:
    yield from section(1, "HTTP API", details("gateway.routing"))
    tags = {route.tags[0]: _TITLES.get(str(route.tags[0]), route.tags[0]) for route in ROUTES}
    yield (
        " · ".join(f"[{each}](#routes-{anchor(str(each))})" for each in tags.values())
        + " · [objects](#objects)"
    )
    introduced = set()
    for tag, title in tags.items():
        yield heading(2, f"Routes: {title}")
        routes = [route for route in ROUTES if route.tags[0] == tag and route.include_in_schema]
        for module in dict.fromkeys(route.endpoint.__module__ for route in routes):
            if module not in introduced:
                introduced.add(module)
                yield below(2, details(module))
        for route in routes:
            yield from _route(route)
    yield from section(2, "Objects", "A field with `?` may be left out of a request, or has a default.")
    yield from section(3, "Page", doc("gateway.paging.Page"))
    yield _schemas().fields(TypeAdapter(Page).json_schema(), Page)
    events = ["Event", *references_in(_schemas().by_name["Event"])]
    for name in _schemas().reachable_from(_document()["paths"]):
        if name not in events:
            yield from _schemas().describe(3, name, name.strip("_"))


def _route(route: APIRoute) -> Blocks:
    method = min(route.methods or ["GET"])
    operation = _document()["paths"][route.path_format][method.lower()]
    yield heading(3, code(f"{method} {route.path_format}"))
    yield below(3, operation.get("description", ""))
    rows = [
        _schemas().row(
            each["name"],
            _not_null(each["schema"]),
            sentences("A header." if each["in"] == "header" else None, each.get("description")),
            is_required=each["required"],
        )
        for each in operation.get("parameters", ())
        if each["in"] != "path" or "description" in each
    ]
    yield table(["parameter", "type", "meaning"], rows)
    lines = [f"- Caller: {caller}"] if (caller := callers_of(route.endpoint)) else []
    if "requestBody" in operation:
        lines.append(f"- Body: {_bodies(operation['requestBody'])}")
    for status, response in operation["responses"].items():
        if status not in ("4XX", "503"):
            remark = response["description"] if response["description"] != "Successful Response" else None
            lines.append(f"- {status}: {'. '.join(filter(None, [_bodies(response), remark])) or 'no body'}")
    yield "\n".join(lines)


def _not_null(schema: Schema) -> Schema:
    """A parameter can be left out, but it cannot be null as its schema says."""
    return schema | {"anyOf": [each for each in schema.get("anyOf", [schema]) if each.get("type") != "null"]}


def _bodies(message: Schema) -> str:
    def shown(media_type: str, body: Schema) -> str:
        if "x-event-schema" in body:
            is_feed = next(references_in(body["x-event-schema"])) != "Event"
            return (
                f"a stream of [events](events.md#{'webhooks-and-the-feed' if is_feed else 'a-turns-stream'})"
            )
        return _schemas().type_of(body["schema"]) if media_type == "application/json" else code(media_type)

    return " or ".join(shown(*each) for each in message.get("content", {}).items())


def events_page() -> Blocks:
    yield heading(1, "Events")
    yield from section(2, "A turn's stream", details("shared.events"))
    schemas = replace(_schemas(), page="api.md")
    for event in get_args(Event):
        schema = schemas.by_name[f"{event.__name__}Event"]
        fields = dict(schema["properties"])
        yield from section(3, codes(fields.pop("type")["enum"]), doc(f"shared.events.{event.__name__}"))
        yield schemas.fields(schema | {"properties": fields}, event)
    yield from section(2, "Webhooks and the feed", details("shared.event_types"))
    yield doc("shared.event_types.EventBody")
    yield table(
        ["field", "meaning"], ([code(name), field_doc(EventBody, name)] for name in get_type_hints(EventBody))
    )
    yield from section(3, "Types for both", doc("shared.event_types.WebhookEventType"))
    yield from section(3, "Types for the feed alone", doc("shared.event_types._FeedEventType"))
    yield from section(3, "Delivery of webhooks", details("agent_worker.webhooks"))
