"""Rewrites the name and the schema of a server's tool into ones that every provider takes."""

import hashlib
import re
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from shared.model_requests.writing import NOT_IN_A_NAME

Schema = dict[str, Any]

# OpenAI and Anthropic refuse a whole request if one tool has any of these at its schema's root.
_NOT_AT_THE_ROOT = ("anyOf", "oneOf", "allOf", "not", "enum", "const", "$ref")
_MAX_NAME = 64
_MAX_BRANCHES = 200
# Anthropic refuses a whole request if a property at the root of one tool's schema has any other name.
_PROPERTY_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_DEFINITIONS = ("$defs", "definitions")
# The keywords that hold schemas by name, and those that hold one schema or a list of them.
_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", *_DEFINITIONS)
_INNER_SCHEMAS = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *(
        "additionalProperties",
        "unevaluatedProperties",
        "anyOf",
        "oneOf",
        "allOf",
        "not",
        "if",
        "then",
        "else",
    ),
)
_ORIGINAL = "original_arguments"


def name_for_providers(server: str, tool: str) -> str:
    name = f"{server}__{tool}"
    if len(name) <= _MAX_NAME and not NOT_IN_A_NAME.search(name):
        return name
    # The digest keeps apart the names that would otherwise become the same.
    digest = hashlib.sha256(tool.encode()).hexdigest()[:6]
    return f"{NOT_IN_A_NAME.sub('_', name)[: _MAX_NAME - 7]}_{digest}"


def for_providers(listed: Schema) -> tuple[Schema, dict[str, str]]:
    """Returns the schema that the model gets, and the server's name for each property that was renamed."""
    schema = deepcopy(listed)
    for each in subschemas(schema):
        _complete_array(each)
    adapted, original_names = _with_plain_names(_as_one_object(schema))
    if original_names or schema.keys() & _NOT_AT_THE_ROOT:
        _keep_references(adapted, schema)
    return adapted, original_names


def subschemas(schema: Any) -> Iterator[Schema]:
    """Yields a schema and all those within it. Data, such as a `default`, is not looked into."""
    if isinstance(schema, list):
        for each in schema:
            yield from subschemas(each)
    elif isinstance(schema, dict):
        yield schema
        for keyword in _NAMED_SCHEMAS:
            yield from subschemas(list(_field(schema, keyword, dict).values()))
        yield from subschemas([schema.get(keyword) for keyword in _INNER_SCHEMAS])


def _complete_array(schema: Schema) -> None:
    """Ensures that an array schema has a single `items` schema, which OpenAI requires."""
    if isinstance(schema.get("items"), list):
        # Before JSON Schema 2020-12, this was how a tuple was written.
        schema["prefixItems"] = schema["items"]
        schema["items"] = schema.pop("additionalItems", {})
    elif schema.get("type") == "array" or "array" in _field(schema, "type", list):
        schema.setdefault("items", {})


def _with_plain_names(schema: Schema) -> tuple[Schema, dict[str, str]]:
    properties, new_names = {}, {}
    for name, form in _field(schema, "properties", dict).items():
        if _PROPERTY_NAME.fullmatch(name):
            properties[name] = form
            continue
        # The digest keeps apart names such as `since<` and `since>`, and the description says which it is.
        digest = hashlib.sha256(name.encode()).hexdigest()[:6]
        new_names[name] = f"{'_'.join(_PROPERTY_NAME.findall(name))[:57]}_{digest}"
        described = form if isinstance(form, dict) else {}
        description = f"This is the parameter `{name}`. {_field(described, 'description', str)}".strip()
        properties[new_names[name]] = described | {"description": description}
    renamed = schema | {"properties": properties}
    if "required" in schema:
        renamed["required"] = [new_names.get(str(name), name) for name in _field(schema, "required", list)]
    return renamed, {new: name for name, new in new_names.items()}


def _keep_references(adapted: Schema, original: Schema) -> None:
    """Redirects each `$ref` into the rewritten root schema to a copy of the original root."""
    if any(map(_refers_to_the_root, subschemas(adapted))):
        copy = {key: value for key, value in original.items() if key not in (*_DEFINITIONS, "$id", "$schema")}
        adapted["$defs"] = _field(adapted, "$defs", dict) | {_ORIGINAL: deepcopy(copy)}
        for each in filter(_refers_to_the_root, subschemas(adapted)):
            each["$ref"] = f"#/$defs/{_ORIGINAL}{each['$ref'][1:]}"


def _refers_to_the_root(schema: Schema) -> bool:
    first, *steps = _field(schema, "$ref", str).split("/")
    return first == "#" and not (steps and steps[0] in _DEFINITIONS)


def _as_one_object(schema: Schema) -> Schema:
    """Merges a root schema's branches (`anyOf` and the like) into one object schema that allows them all."""
    kept = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_ROOT}
    if len(kept) == len(schema):
        # OpenAI refuses an object's schema without `properties`.
        return {"type": "object", "properties": {}} | schema
    merger = _Merger(schema)
    required = merger.add(schema)
    properties = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in merger.forms.items()}
    merged = kept | {"type": "object", "properties": properties, "required": required}
    if merger.hints:
        merged["description"] = " ".join([str(schema.get("description", "")), *merger.hints]).strip()
    return merged


class _Merger:
    def __init__(self, root: Schema) -> None:
        # For each property, the schemas that the branches give it.
        self.forms: dict[str, list[Any]] = {}
        # Sentences that tell the model what the merged schema no longer says.
        self.hints: list[str] = []
        self._root = root
        # A schema may refer to itself.
        self._branches_left = _MAX_BRANCHES

    def add(self, schema: Any) -> list[str]:
        """Collects the properties of a schema and its branches, and gives those that are always required."""
        if not isinstance(schema, dict) or not self._branches_left:
            return []
        self._branches_left -= 1
        for name, form in _field(schema, "properties", dict).items():
            if form not in (forms := self.forms.setdefault(name, [])):
                forms.append(form)
        required = [str(name) for name in _field(schema, "required", list)]
        for branch in [self._referred_to(schema), *_field(schema, "allOf", list)]:
            required += self.add(branch)
        for keyword in ("anyOf", "oneOf"):
            if choices := [self.add(branch) for branch in _field(schema, keyword, list)]:
                common = [name for name in choices[0] if all(name in choice for choice in choices)]
                required += common
                if all(len(choice) > len(common) for choice in choices):
                    self.hints.append(f"Give {' or '.join('(' + ', '.join(each) + ')' for each in choices)}.")
        return list(dict.fromkeys(required))

    def _referred_to(self, schema: Schema) -> Any:
        first, *steps = _field(schema, "$ref", str).split("/")
        target: Any = self._root if first == "#" else None
        for step in steps:
            target = target.get(step) if isinstance(target, dict) else None
        return target


def _field(schema: Schema, key: str, kind: type) -> Any:
    """Returns a keyword's value, or an empty one if it is missing or of the wrong kind."""
    return schema[key] if isinstance(schema.get(key), kind) else kind()
