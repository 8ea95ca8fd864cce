"""Reads an OpenAPI document, and describes each of its operations as one object of arguments."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import jsonschema_rs
import msgspec
import openapi_pydantic as openapi
import yaml
from pydantic import Field, ValidationError

from agent_worker.tools.openapi.references import References, Unusable, described
from agent_worker.tools.openapi.requests import (
    FORM,
    PLACEHOLDER,
    Argument,
    Endpoint,
    is_json,
    names_in,
    split_path,
)
from agent_worker.tools.schema import Schema, for_providers
from shared.settings.tool_servers import OpenApiSettings

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch")
_WHOLE_BODY = "body"
# A body with one of these is more than a list of properties, so it stays one argument.
_NOT_FLAT = ("allOf", "anyOf", "oneOf", "additionalProperties")


@dataclass(frozen=True, slots=True)
class Operation:
    id: str
    description: str
    # The schema of the arguments, as the model gets it.
    parameters: Schema
    endpoint: Endpoint


@dataclass(slots=True)
class Document:
    operations: list[Operation] = field(default_factory=list)
    # By its id or its entry in `operations`, why an operation that the settings ask for is missing.
    left_out: dict[str, str] = field(default_factory=dict)


# The library's models would refuse an operation for any slip in a schema, which `References` can mend.
class _Parameter(openapi.Parameter):
    param_schema: Any = Field(default=None, alias="schema")
    content: Any = None
    examples: Any = None


class _RequestBody(openapi.RequestBody):
    content: dict[str, Any]


class _Operation(openapi.Operation):
    parameters: list[Any] | None = None
    requestBody: Any = None
    responses: Any = None
    callbacks: Any = None


class _YamlLoader(yaml.CSafeLoader):
    """Reads dates, `no` and `on` as text, as the YAML 1.2 of OpenAPI does. PyYAML follows YAML 1.1."""


_YamlLoader.yaml_implicit_resolvers = {
    first: [
        (tag, pattern)
        for tag, pattern in resolvers
        if not tag.endswith((":timestamp", ":value")) and (not tag.endswith(":bool") or first in "tTfF")
    ]
    for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
}


def read_document(data: bytes, settings: OpenApiSettings) -> Document:
    """Returns the operations that the settings choose. Raises `Unusable` if it is no OpenAPI 3 document."""
    root = _parse(data)
    references, document = References(root), Document()
    listed = list(_listed_operations(root, references, document))
    patterns = ["*"] if settings.operations is None else settings.operations
    paths = {method: [path for _, each, path, _ in listed if each == method] for method in _METHODS}
    seen = set()
    for id_, method, path, item in listed:
        if not any(fnmatchcase(id_, pattern) for pattern in patterns):
            continue
        try:
            if id_ in seen:
                raise Unusable(f"{method.upper()} {path} has the id of an earlier operation")
            seen.add(id_)
            builder = _Builder(references, settings.max_schema_bytes)
            document.operations.append(builder.build(id_, method, path, item, paths[method]))
        except Unusable as error:
            document.left_out[id_] = str(error)
        except ValidationError as error:
            problem = error.errors()[0]
            document.left_out[id_] = f"`{'.'.join(map(str, problem['loc']))}`: {problem['msg']}"
    for pattern in patterns:
        if not any(fnmatchcase(id_, pattern) for id_ in seen):
            document.left_out[pattern] = "the document has no such operation"
    return document


def _parse(data: bytes) -> dict[str, Any]:
    try:
        text = data.decode("utf-8-sig")
        if text.lstrip().startswith("{"):
            root = msgspec.json.decode(text)
        else:
            # This makes text of keys such as `200`, as JSON has them.
            root = msgspec.to_builtins(yaml.load(text, _YamlLoader), str_keys=True)
    except (ValueError, TypeError, RecursionError, yaml.YAMLError) as error:
        raise Unusable(f"it is neither JSON nor YAML: {' '.join(str(error).split())[:200]}") from None
    if not (isinstance(root, dict) and str(root.get("openapi")).startswith("3.")):
        raise Unusable("it is no OpenAPI 3 document")
    return root


def _listed_operations(
    root: dict[str, Any], references: References, document: Document
) -> Iterator[tuple[str, str, str, dict[str, Any]]]:
    """Yields the id, the method, the path and the path item of each operation."""
    for path, listed in references.follow(root.get("paths") or {}).items():
        if path.startswith("x-"):
            continue
        try:
            item = references.follow(listed)
        except Unusable as error:
            document.left_out[path] = str(error)
            continue
        for method in _METHODS:
            if isinstance(item.get(method), dict):
                made_up = "_".join([method, *re.findall(r"[A-Za-z0-9]+", path)])
                yield str(item[method].get("operationId") or made_up), method, path, item


class _Builder:
    """Collects the arguments of one operation."""

    def __init__(self, references: References, max_schema_bytes: int) -> None:
        self._references, self._max_schema_bytes = references, max_schema_bytes
        self._arguments: dict[str, Argument] = {}
        self._properties: dict[str, Schema] = {}

    def build(self, id_: str, method: str, path: str, item: dict[str, Any], paths: list[str]) -> Operation:
        # Anything else would become a part of the base URL's host.
        if not path.startswith("/"):
            raise Unusable("its path does not begin with /")
        operation = _Operation.model_validate(item[method])
        shared = _Operation.model_validate({"parameters": item.get("parameters")})
        self._add_parameters(path, [*(shared.parameters or ()), *(operation.parameters or ())])
        media_type, needs_body = None, False
        if operation.requestBody is not None and method != "get":
            body = _RequestBody.model_validate(self._references.follow(operation.requestBody))
            media_type, needs_body = self._add_body(body), body.required
        parameters, original_names = for_providers(self._schema())
        offered_names = {original: name for name, original in original_names.items()}
        arguments = {offered_names.get(name, name): each for name, each in self._arguments.items()}
        texts = dict.fromkeys(filter(None, [operation.summary, operation.description]))
        return Operation(
            id_,
            described("\n".join(texts)).get("description", f"{method.upper()} {path}"),
            parameters,
            Endpoint(method.upper(), path, arguments, media_type, needs_body, paths),
        )

    def _schema(self) -> Schema:
        required = [name for name, each in self._arguments.items() if each.is_required]
        schema: Schema = {"type": "object", "properties": self._properties, "required": required}
        if definitions := self._references.definitions(schema, self._max_schema_bytes):
            schema["$defs"] = definitions
        # A provider refuses the whole request if one tool's schema is invalid.
        try:
            jsonschema_rs.meta.validate(schema)
        except jsonschema_rs.ValidationError as error:
            raise Unusable(f"its schema is invalid: {error.message[:200]}") from None
        return schema

    def _add_parameters(self, path: str, listed: list[Any]) -> None:
        """Adds the path and query parameters. Headers and cookies are not the model's to set."""
        # Some documents leave out a parameter that their path has.
        implied = [
            {"name": name, "in": "path", "schema": {"type": "string"}} for name in PLACEHOLDER.findall(path)
        ]
        parsed = [_Parameter.model_validate(self._references.follow(each)) for each in [*implied, *listed]]
        fixed = names_in(split_path(path)[1])
        for (name, place), each in {(each.name, each.param_in.value): each for each in parsed}.items():
            if (place == "query" and name not in fixed) or (place == "path" and f"{{{name}}}" in path):
                self._add_parameter(name, place, each)

    def _add_parameter(self, name: str, place: str, parameter: _Parameter) -> None:
        style, given = parameter.style or ("simple" if place == "path" else "form"), parameter.param_schema
        if isinstance(parameter.content, dict) and parameter.content:
            style = "json"
            given = self._references.follow(next(iter(parameter.content.values()))).get("schema")
        if place == "path" and style != "simple":
            raise Unusable(f"its path parameter {name} has the style {style}")
        explodes = style == "form" if parameter.explode is None else parameter.explode
        schema = self._references.schema(given)
        keys = self._references.property_names(schema)
        is_object = isinstance(given, dict) and self._references.follow(given).get("type") == "object"
        if is_object and explodes and style not in ("simple", "json", "deepObject") and not keys:
            # With it the model could send any parameter at all, such as `_method`.
            if parameter.required:
                raise Unusable(f"its query parameter {name} is an object that declares no properties")
            return
        argument = Argument(place, name, parameter.required or place == "path", style, explodes, keys)
        self._add(name, argument, schema | described(parameter.description))

    def _add_body(self, body: _RequestBody) -> str | None:
        """Adds the body's properties as arguments, or else the whole body as one. Returns its media type."""
        usable = [each for each in body.content if is_json(each)]
        usable += [each for each in body.content if each.startswith((FORM, "text/plain"))]
        if not usable:
            if body.content:
                raise Unusable(f"its body is {', '.join(body.content)}, and not JSON, a form or plain text")
            return None
        given = self._references.follow(body.content[usable[0]] or {}).get("schema")
        schema = self._references.schema(self._references.follow(given) if isinstance(given, dict) else {})
        properties = schema.get("properties", {})
        is_flat = all(schema.get(key, False) is False for key in _NOT_FLAT)
        if properties and is_flat and not properties.keys() & self._arguments.keys():
            for name, each in properties.items():
                is_required = body.required and name in schema.get("required", ())
                self._add(name, Argument("property", name, is_required), each)
        else:
            self._add(_WHOLE_BODY, Argument("body", "", body.required), schema | described(body.description))
        return "application/json" if "*" in usable[0] else usable[0]

    def _add(self, name: str, argument: Argument, schema: Schema) -> None:
        while name in self._arguments:
            name = f"{argument.place}_{name}"
        self._arguments[name], self._properties[name] = argument, schema
