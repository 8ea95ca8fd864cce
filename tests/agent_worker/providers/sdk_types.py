"""Judges JSON by an SDK's own types. Unlike pydantic, it refuses a key that a `TypedDict` does not name."""

from collections.abc import Iterable, Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Required, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict


def fault_in(value, kind, place="body"):
    """Says where the value departs from the type, if it does."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Required, Annotated):
        return fault_in(value, arguments[0], place)
    if origin in (Union, UnionType):
        faults = [fault_in(value, each, place) for each in arguments]
        return max(faults, key=len) if all(faults) else None
    if is_typeddict(kind):
        return _fault_in_object(value, kind, place)
    if origin in (list, Iterable, Sequence) and isinstance(value, list):
        faults = (fault_in(each, arguments[0], f"{place}.{index}") for index, each in enumerate(value))
        return next(filter(None, faults), None)
    if origin is Literal:
        fits = value in arguments
    elif kind is float:
        fits = type(value) in (int, float)
    else:
        fits = kind in (Any, object) or type(value) is (origin or kind or NoneType)
    return None if fits else f"{place} has the wrong type"


def _fault_in_object(value, kind, place):
    if not isinstance(value, dict):
        return f"{place} is no object"
    fields = _fields_of(kind)
    required = {name for name, field in fields.items() if get_origin(field) is Required}
    if odd := (value.keys() - fields.keys()) | (required - value.keys()):
        return f"{place} has or lacks {min(odd)}"
    return next(
        filter(None, (fault_in(value[name], fields[name], f"{place}.{name}") for name in value)), None
    )


@cache
def _fields_of(kind):
    return get_type_hints(kind, include_extras=True)
