"""Resolves the references in an OpenAPI document, and rewrites its schemas as plain JSON Schema."""

import hashlib
import re
from collections import deque
from collections.abc import Iterator
from typing import Any

from referencing import Registry, Resource
from referencing.exceptions import Unresolvable

from agent_worker.tools.schema import Schema, subschemas
from shared.text import clean_json, cut, to_json

_MAX_HOPS = 20
_MAX_DESCRIPTION_BYTES = 1000
_COMPONENT = re.compile(r"#/components/schemas/([\w.-]+)", re.ASCII)
_DEFINITIONS = "#/$defs/"
_LEFT_OUT = {"description": "Any value. Its schema is too large to show."}

# The keywords that are kept, by what they hold. Examples, titles and extensions would only take up tokens.
_ONE_SCHEMA = ("items", "additionalProperties", "not", "propertyNames")
_SCHEMA_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")
_VALUES = (
    *("type", "enum", "const", "default", "format", "pattern", "multipleOf", "uniqueItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength"),
    *("minItems", "maxItems", "minProperties", "maxProperties"),
)


class Unusable(Exception):
    """A document or one of its operations cannot be used. The message says why."""


class References:
    def __init__(self, document: dict[str, Any]) -> None:
        # The registry has no way to retrieve anything, so a reference never reaches a file or a host.
        self._resolver = Registry[Any]().with_resource("", Resource.opaque(document)).resolver()
        # By its name in `$defs`, each schema that was referred to: its reference, and once rewritten, itself.
        self._references: dict[str, str] = {}
        self._definitions: dict[str, Schema] = {}

    def follow(self, node: Any) -> dict[str, Any]:
        """Returns the object that a reference leads to, or the object itself if it is no reference."""
        for _ in range(_MAX_HOPS):
            if not isinstance(node, dict):
                raise Unusable(f"it has a {type(node).__name__} where an object belongs")
            if "$ref" not in node:
                return node
            beside = {key: value for key, value in node.items() if key != "$ref"}
            target = self._lookup(node["$ref"])
            node = target | beside if isinstance(target, dict) else target
        raise Unusable("its references form a circle")

    def schema(self, given: Any) -> Schema:
        """Returns a schema as JSON Schema 2020-12, with references to what `definitions` returns."""
        if not isinstance(given, dict):
            return {}
        schema: Schema = clean_json({key: given[key] for key in _VALUES if key in given})
        for key in _ONE_SCHEMA:
            if key in given:
                schema[key] = False if given[key] is False else self.schema(given[key])
        for key in _SCHEMA_LISTS:
            if isinstance(given.get(key), list) and given[key]:
                schema[key] = [self.schema(each) for each in given[key]]
        if "$ref" in given:
            schema["$ref"] = _DEFINITIONS + self._name(str(given["$ref"]))
        schema |= described(given.get("description")) | self._properties(given)
        _convert_from_3_0(schema, is_nullable=given.get("nullable") is True)
        return schema

    def definitions(self, root: Schema, max_bytes: int) -> dict[str, Schema]:
        """Returns the `$defs` that a schema needs. The nearest are given in full, as far as they fit."""
        found: dict[str, Schema] = {}
        pending = deque(_names_in(root))
        while pending:
            if (name := pending.popleft()) in found:
                continue
            size = len(to_json(self._definition(name)))
            if size > max_bytes:
                found[name] = _LEFT_OUT
            else:
                found[name], max_bytes = self._definitions[name], max_bytes - size
                pending += _names_in(found[name])
        return found

    def property_names(self, schema: Schema) -> tuple[str, ...]:
        """Returns the properties that a rewritten schema declares, itself or in those that it is made of."""
        names: list[str] = []
        pending, seen = deque([schema]), set()
        while pending:
            each = pending.popleft()
            names += each.get("properties", ())
            pending += (part for key in ("allOf", "anyOf", "oneOf") for part in each.get(key, ()))
            if "$ref" in each and each["$ref"] not in seen:
                seen.add(each["$ref"])
                pending.append(self._definition(each["$ref"].removeprefix(_DEFINITIONS)))
        return tuple(dict.fromkeys(names))

    def _definition(self, name: str) -> Schema:
        if name not in self._definitions:
            self._definitions[name] = self.schema(self._lookup(self._references[name]))
        return self._definitions[name]

    def _properties(self, given: Schema) -> Schema:
        """Returns `properties` and `required`, without the properties that only the server may set."""
        result: Schema = {}
        read_only = []
        if isinstance(properties := given.get("properties"), dict):
            read_only = [
                key for key, each in properties.items() if isinstance(each, dict) and each.get("readOnly")
            ]
            kept = {key: self.schema(each) for key, each in properties.items() if key not in read_only}
            result["properties"] = kept
        if isinstance(required := given.get("required"), list):
            result["required"] = list(dict.fromkeys(str(key) for key in required if key not in read_only))
        return result

    def _name(self, reference: str) -> str:
        component = _COMPONENT.fullmatch(reference)
        name = component[1] if component else hashlib.sha256(reference.encode()).hexdigest()[:12]
        self._references[name] = reference
        return name

    def _lookup(self, reference: Any) -> Any:
        try:
            return self._resolver.lookup(str(reference)).contents
        except (Unresolvable, ValueError, TypeError):
            raise Unusable(f"it refers to {reference}, which is not in the document") from None


def described(text: Any) -> Schema:
    """Returns the `description` keyword for a text, or nothing if there is no text."""
    if isinstance(text, str) and text.strip():
        return {"description": cut(clean_json(text.strip()), _MAX_DESCRIPTION_BYTES, mark="…")}
    return {}


def _names_in(schema: Schema) -> Iterator[str]:
    return (each["$ref"].removeprefix(_DEFINITIONS) for each in subschemas(schema) if "$ref" in each)


def _convert_from_3_0(schema: Schema, *, is_nullable: bool) -> None:
    """Replaces the forms in which OpenAPI 3.0 differs from JSON Schema. Many 3.1 documents have them too."""
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if is_nullable and isinstance(schema.get("type"), str) and schema["type"] != "null":
        schema["type"] = [schema["type"], "null"]
