"""Rewrites the tables of docs/settings.md from the settings' own fields.

A table follows a line `<!-- NameOfClass -->`. The prose around the tables is left as it is.
"""

import re
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from shared.settings import Settings, variable_for
from shared.settings.base import KIB, MIB, SettingsGroup
from shared.settings.models import ModelDefinition, ModelSettings
from shared.settings.tool_servers import ToolServerSettings

PAGE = Path(__file__).parent.parent / "docs" / "settings.md"
TABLE = re.compile(r"^<!-- (\w+) -->\n(?:\|.*\n)*", re.MULTILINE)


def groups() -> dict[str, type[SettingsGroup]]:
    # These are parts of other groups, and have no table of their own.
    bases = {ModelDefinition, ToolServerSettings}
    groups = {*SettingsGroup.__subclasses__(), *ToolServerSettings.__subclasses__(), ModelSettings} - bases
    return {group.__name__: group for group in groups}


def with_current_tables(page: str) -> str:
    return TABLE.sub(lambda marker: f"<!-- {marker[1]} -->\n{_table(groups()[marker[1]])}", page)


def _table(group: type[SettingsGroup]) -> str:
    top_level = issubclass(Settings, group)
    rows = [f"| {'variable' if top_level else 'key'} | default | meaning |", "|---|---|---|"]
    for name, field in group.model_fields.items():
        shown = name
        if top_level:
            shown = f"[{name}.NAME]" if get_origin(field.annotation) is dict else variable_for(name)
        choices = ", ".join(f"`{choice}`" for choice in _choices(field.annotation))
        meaning = " ".join((field.description or "").split()) + (f" Values: {choices}." if choices else "")
        rows.append(f"| `{shown}` | {_default(name, field)} | {meaning} |")
    return "".join(f"{row}\n" for row in rows)


def _choices(annotation: object) -> list[object]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def _default(name: str, field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    match field.get_default(call_default_factory=True):
        case bool(value):
            return f"`{str(value).lower()}`"
        case int(size) if name.endswith("_bytes") and size % KIB == 0:
            return f"`{size}` ({size // MIB} MiB)" if size % MIB == 0 else f"`{size}` ({size // KIB} KiB)"
        case list([_, *_] as items):
            return f"`{','.join(items)}`"
        case value:
            return f"`{value}`" if value or value == 0 else ""


if __name__ == "__main__":
    PAGE.write_text(with_current_tables(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
