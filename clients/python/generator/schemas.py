"""Generates the models of replies and the `TypedDict`s of inputs, with datamodel-code-generator."""

import json
import re
import subprocess
import sys
from collections.abc import Iterable
from typing import Any

from generator.names import MODEL_NAMES

Schema = dict[str, Any]

_COMMON_OPTIONS = """
    --input-file-type openapi --target-python-version 3.11 --disable-timestamp --no-formatters
    --use-standard-collections --use-union-operator --enum-field-as-literal all --strict-nullable
    --use-schema-description --use-field-description --use-single-line-docstring --use-type-alias
    --use-tuple-for-fixed-items --disable-future-imports
"""
_MODEL_OPTIONS = """
    --output-model-type pydantic_v2.BaseModel --base-class anabranch_client._base.Model
    --output-datetime-class datetime
"""
_INPUT_OPTIONS = "--output-model-type typing.TypedDict --no-use-closed-typed-dict"
# All else is a constraint, which the gateway checks and may loosen, or a title, which would name a class.
_KEPT = {
    "$ref",
    "type",
    "anyOf",
    "enum",
    "const",
    "items",
    "prefixItems",
    "required",
    "description",
    "default",
}


def name_in(reference: str) -> str:
    name = reference.rpartition("/")[2]
    return MODEL_NAMES.get(name, name)


def models_module(schemas: dict[str, Schema], roots: Iterable[str]) -> str:
    chosen = {name: _for_reading(schemas[name]) for name in _with_dependencies(schemas, roots)}
    union = " | ".join(name_in(each["$ref"]) for each in chosen.pop("Event")["anyOf"])
    source = _generate(chosen, _MODEL_OPTIONS, "The replies of the API, and the events of its streams.")
    return f"{source}\n\nEvent = {union}\n"


def inputs_module(schemas: dict[str, Schema], roots: Iterable[str]) -> str:
    options: Schema = dict(schemas["TurnCreate"], required=[], description="The options of a new turn.")
    options["properties"] = {
        name: each
        for name, each in options["properties"].items()
        if name not in ("message", "stream", "wait")
    }
    schemas = schemas | {"SendOptions": options}
    chosen = {
        name: _simplified(schemas[name]) for name in _with_dependencies(schemas, [*roots, "SendOptions"])
    }
    return _generate(chosen, _INPUT_OPTIONS, "The dictionaries that methods take as arguments.")


def _with_dependencies(schemas: dict[str, Schema], roots: Iterable[str]) -> list[str]:
    found, pending = set(), set(roots)
    while pending:
        found.add(name := pending.pop())
        pending |= set(map(name_in, re.findall(r'"\$ref": "([^"]+)"', json.dumps(schemas[name])))) - found
    return sorted(found)


def _simplified(schema: Schema) -> Schema:
    """Returns the part of a schema that decides its type and its documentation."""
    plain = {key: value for key, value in schema.items() if key in _KEPT}
    if "description" in plain:
        plain["description"] = plain["description"].strip()
    if "items" in plain:
        plain["items"] = _simplified(plain["items"])
    if "anyOf" in plain:
        plain["anyOf"] = [_simplified(each) for each in plain["anyOf"]]
    if "prefixItems" in plain:
        plain["minItems"] = plain["maxItems"] = len(plain["prefixItems"])
    if "properties" in schema:
        plain["properties"] = {name: _simplified(each) for name, each in schema["properties"].items()}
    elif isinstance(values := schema.get("additionalProperties"), dict):
        plain["additionalProperties"] = _simplified(values)
    # Ids stay strings, which go into URLs, JSON and sessions as they are.
    return plain | ({"format": "date-time"} if schema.get("format") == "date-time" else {})


def _for_reading(schema: Schema) -> Schema:
    """Returns a reply's schema with room for a newer gateway's values, and with defaults for its lists."""
    plain = _simplified(schema)
    for name, each in plain.get("properties", {}).items():
        is_tag = name == "type" and len(each.get("enum", ())) == 1
        if not is_tag:
            _open_enums(each)
        if name not in plain.get("required", ()) and each.get("type") in ("array", "object"):
            each.setdefault("default", [] if each["type"] == "array" else {})
    return plain


def _open_enums(schema: Schema) -> None:
    for each in [*schema.get("anyOf", ()), *filter(None, [schema.get("items")])]:
        _open_enums(each)
    if "enum" in schema:
        kind = schema.pop("type", "string")
        schema["anyOf"] = [{"type": kind, "enum": schema.pop("enum")}, {"type": kind}]


def _generate(schemas: dict[str, Schema], options: str, docstring: str) -> str:
    document = {"openapi": "3.1.0", "paths": {}, "components": {"schemas": schemas}}
    command = [sys.executable, "-m", "datamodel_code_generator", *_COMMON_OPTIONS.split(), *options.split()]
    command += ["--ignore-pyproject", "--custom-file-header", f'"""{docstring}"""']
    return subprocess.run(
        command, input=json.dumps(document), stdout=subprocess.PIPE, encoding="utf-8", check=True, timeout=300
    ).stdout
