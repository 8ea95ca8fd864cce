"""The `group_by` parameter of the reports, and the cursor that pages through their groups."""

from collections.abc import Sequence
from typing import Annotated, Any, TypeVar

from fastapi import Query
from msgspec import Meta
from pydantic import BeforeValidator
from sqlalchemy import ColumnElement, Integer, false

from gateway.paging import bad_cursor, decode_cursor

_Dimension = TypeVar("_Dimension", bound=str)

# A group's value in one dimension. Only `agent_version` is a number.
Key = str | int | None


def _split_at_commas(values: list[str]) -> list[str]:
    return [name.strip() for value in values for name in value.split(",")]


GroupBy = Annotated[
    list[_Dimension],
    BeforeValidator(_split_at_commas),
    Query(description="One or more, with commas between them or repeated."),
]


def dimensions_for(group_by: Sequence[str], *, across_orgs: bool) -> list[str]:
    """Returns the dimensions that were asked for, followed by those without which two things would be one."""
    dimensions = list(group_by)
    if "agent_version" in group_by:
        # Each agent numbers its own versions, and so do the settings file and the organisation.
        dimensions += ["agent", "agent_source"]
    if across_orgs and ("user" in group_by or "agent_version" in group_by):
        dimensions.append("org")
    return list(dict.fromkeys(dimensions))


def after_group(cursor: str, keys: Sequence[ColumnElement[Any]]) -> ColumnElement[bool]:
    """Matches the rows whose group keys sort after the cursor's. A null sorts last."""
    values = decode_cursor(cursor, list[str | Annotated[int, Meta(lt=2**31)] | None])
    if len(values) != len(keys):
        raise bad_cursor()
    later: ColumnElement[bool] = false()
    for key, value in reversed(list(zip(keys, values, strict=True))):
        if value is None:
            later = key.is_(None) & later
        elif isinstance(value, int) == isinstance(key.type, Integer):
            later = key.is_(None) | (key > value) | ((key == value) & later)
        else:
            raise bad_cursor()
    return later
