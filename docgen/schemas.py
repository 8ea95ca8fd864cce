"""Renders JSON Schemas as tables of fields."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, get_args, get_origin, get_type_hints

from docgen.markdown import Blocks, anchor, code, codes, section, sentences, table
from docgen.source import doc, field_doc, is_ours

Schema = dict[str, Any]

_BOUNDS = {
    "minimum": "At least {:,.10g}.",
    "exclusiveMinimum": "More than {:,.10g}.",
    "maximum": "At most {:,.10g}.",
    "maxLength": "At most {:,} characters.",
    "maxItems": "At most {:,} items.",
    "pattern": "Matches `{}`.",
}
# A larger bound only keeps a number within its column.
_LARGEST_BOUND = 10**9


def classes_in(*annotations: object) -> dict[str, type]:
    """Returns our classes that these types are made of, at any depth, by name."""
    found: dict[str, type] = {}
    waiting = list(annotations)
    while waiting:
        each = waiting.pop()
        if origin := get_origin(each):
            waiting += [origin, *get_args(each)]
        elif isinstance(each, type) and is_ours(each) and each.__name__ not in found:
            found[each.__name__] = each
            waiting += get_type_hints(each).values()
    return found


def references_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and "$ref" in value:
        yield value["$ref"].rpartition("/")[2]
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from references_in(each)


@dataclass
class Schemas:
    """Named schemas, and the classes whose docstrings describe them and their fields."""

    by_name: Mapping[str, Schema]
    classes: Mapping[str, type]
    # The page that has the named schemas, unless it is the one that is being written.
    page: str = ""

    def reachable_from(self, value: Any) -> list[str]:
        found: set[str] = set()
        waiting = list(references_in(value))
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += references_in(self.by_name[name])
        return sorted(name for name in found if not self._item_of_page(name))

    def describe(self, level: int, name: str, title: str | None = None) -> Blocks:
        owner = self.classes.get(name)
        text = doc(f"{owner.__module__}.{owner.__name__}") if owner else ""
        yield from section(level, title or name, text)
        yield self.fields(self.by_name[name], owner)

    def fields(self, schema: Schema, owner: type | None = None) -> str:
        rows = []
        for name, field in schema.get("properties", {}).items():
            text = field.get("description") or (field_doc(owner, name) if owner else "")
            rows.append(self.row(name, field, text, is_required=name in schema.get("required", ())))
        return table(["field", "type", "meaning"], rows)

    def row(self, name: str, schema: Schema, text: str, *, is_required: bool) -> list[str]:
        bounds = [
            wording.format(each[key])
            for each in schema.get("anyOf", [schema])
            for key, wording in _BOUNDS.items()
            if key in each and (key == "pattern" or 0 < each[key] < _LARGEST_BOUND)
        ]
        default = f"Default: {code(schema['default'])}." if schema.get("default") else None
        shown = code(name) + ("" if is_required else "?")
        return [shown, self.type_of(schema), sentences(text, *dict.fromkeys(bounds), default)]

    def type_of(self, schema: Schema) -> str:
        if "$ref" in schema:
            name = next(references_in(schema))
            if item := self._item_of_page(name):
                return f"[page]({self.page}#page) of {self.type_of(item)}"
            return f"[{name.strip('_')}]({self.page}#{anchor(name.strip('_'))})"
        if members := schema.get("anyOf") or schema.get("oneOf"):
            return " or ".join(sorted(dict.fromkeys(map(self.type_of, members)), key="null".__eq__))
        if "enum" in schema or "const" in schema:
            return codes(schema.get("enum") or [schema["const"]])
        if schema.get("items"):
            item_type = self.type_of(schema["items"])
            return f"list of ({item_type})" if " or " in item_type else f"list of {item_type}"
        if isinstance(values := schema.get("additionalProperties"), dict) and values:
            return f"map of {self.type_of(values)}"
        return str(schema.get("format") or schema.get("type", "any")).replace("array", "list")

    def _item_of_page(self, name: str) -> Schema | None:
        properties = self.by_name[name].get("properties", {})
        return properties["items"]["items"] if list(properties) == ["items", "next_cursor"] else None
