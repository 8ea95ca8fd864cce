"""The page of settings, from the fields of `Settings`."""

from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from docgen.markdown import Blocks, anchor, code, codes, section, sentences, table
from docgen.source import doc
from shared.settings import Settings, variable_for
from shared.settings.base import KIB, MIB, SettingsGroup

_TITLES = {
    "ServiceSettings": "Stores, access and processes",
    "Limits": "Limits",
    "AgentSettings": "Models, tools and agents",
    "NoteSettings": "Notes and search",
    "PortabilitySettings": "Shares, exports and imports",
    "ScheduleSettings": "Schedules",
    "EventSettings": "Webhooks and the feed",
}
# In characters. A longer explanation gets a section below the table.
_LONGEST_CELL = 300


def page() -> Blocks:
    yield from section(1, "Settings", doc("shared.settings"))
    for group in Settings.__bases__:
        yield from _group(_TITLES[group.__name__], group, "")


def _group(title: str, group: type[SettingsGroup], path: str) -> Blocks:
    """Yields a group's table, and then those of the groups within it. `path` is its place in the file."""
    yield from section(3 if path else 2, title, doc(f"{group.__module__}.{group.__name__}"))
    rows, inner_groups, long_texts = [], [], {}
    for name, field in group.model_fields.items():
        shown = code(name if path else variable_for(name))
        for inner in (each for each in _parts(field.annotation) if _is_group(each)):
            inner_path = f"{path}.{name}".lstrip(".") + (
                ".NAME" if get_origin(field.annotation) is dict else ""
            )
            inner_groups.append((code(f"[{inner_path}]"), inner, inner_path))
            shown = f"[{code(name)}](#{anchor(inner_path)})"
        choices = [
            value
            for each in _parts(field.annotation)
            if get_origin(each) is Literal
            for value in get_args(each)
        ]
        values = f"Values: {codes(choices)}." if choices else None
        meaning, _, rest = (field.description or "").partition("\n\n")
        if len(rest) > _LONGEST_CELL or "\n- " in rest:
            full_name = f"{path}.{name}" if path else variable_for(name)
            long_texts[code(full_name)] = f"{meaning}\n\n{rest}"
            rest = f"[More](#{anchor(full_name)})."
        rows.append([shown, _default(name, field), sentences(meaning, rest, values)])
    yield table(["key" if path else "variable", "default", "meaning"], rows)
    for name, text in long_texts.items():
        yield from section(4 if path else 3, name, text)
    for each in inner_groups:
        yield from _group(*each)


def _parts(annotation: object) -> Iterator[Any]:
    yield annotation
    for part in get_args(annotation):
        yield from _parts(part)


def _is_group(annotation: object) -> bool:
    return (
        not get_origin(annotation) and isinstance(annotation, type) and issubclass(annotation, SettingsGroup)
    )


def _default(name: str, field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    match field.get_default(call_default_factory=True):
        case int(size) if name.endswith("_bytes") and size % KIB == 0:
            return f"`{size}` ({size // MIB} MiB)" if size % MIB == 0 else f"`{size}` ({size // KIB} KiB)"
        case list(items):
            return codes(items)
        case value:
            return code(value) if value or value == 0 else ""
