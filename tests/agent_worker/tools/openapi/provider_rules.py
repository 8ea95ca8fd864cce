"""The rules by which OpenAI and Anthropic refuse a request for one of its tools."""

import re

import jsonschema
from referencing import Registry
from referencing.jsonschema import DRAFT202012


def broken_rules(name, schema):
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        yield "the name"
    if schema.get("type") != "object" or "properties" not in schema:
        yield "the root is no object"
    if schema.keys() & {"anyOf", "oneOf", "allOf", "not", "enum", "const", "$ref"}:
        yield "the root has alternatives"
    yield from (
        f"the name {key}" for key in schema["properties"] if not re.fullmatch(r"[\w.-]{1,64}", key, re.A)
    )
    validator = jsonschema.Draft202012Validator
    yield from (error.message for error in validator(validator.META_SCHEMA).iter_errors(schema))
    root = DRAFT202012.create_resource(schema)
    resolver, pending = Registry().resolver_with_root(root), [root]
    while pending:
        each = pending.pop()
        pending += each.subresources()
        if isinstance(each.contents, dict):
            if "array" in each.contents.get("type", ()) and "items" not in each.contents:
                yield "an array has no items"
            if "$ref" in each.contents:
                resolver.lookup(each.contents["$ref"])
