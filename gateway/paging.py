"""Defines a page of a list, and the opaque cursor that leads to the next page."""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from fastapi import Query

from shared.errors import Invalid

T = TypeVar("T")

Limit = Annotated[int, Query(ge=1, le=1000, description="How many items, at most.")]
Cursor = Annotated[str | None, Query(description="The `next_cursor` of the page before.")]


@dataclass
class Page(Generic[T]):
    """One page of a list. A page of messages also ends at 8 MiB, so it may have fewer items than `limit`."""

    items: list[T]
    next_cursor: str | None = None
    """Send it as `cursor` to get the next page. It is null on the last."""


def page_of(found: list[T], limit: int, key: Callable[[T], object]) -> Page[T]:
    """Builds a page from a query for `limit + 1` items. Its cursor is the sort key of its last item."""
    return Page(found[:limit], encode_cursor(key(found[limit - 1])) if len(found) > limit else None)


def encode_cursor(value: object) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(value)).decode().rstrip("=")


def decode_cursor(cursor: str, shape: type[T]) -> T:
    try:
        value = msgspec.json.decode(base64.urlsafe_b64decode(cursor + "=="), type=shape)
        if _fits_postgres(value):
            return value
    except (ValueError, OverflowError, msgspec.DecodeError):
        pass
    raise bad_cursor()


def bad_cursor() -> Invalid:
    return Invalid("invalid_cursor", "The cursor is not one of this list's. Start again without it.")


def _fits_postgres(value: Any) -> bool:
    match value:
        case tuple() | list():
            return all(map(_fits_postgres, value))
        case int():
            return 0 <= value < 2**63
        case str():
            return "\x00" not in value
        case datetime():
            return value.tzinfo is not None and value.astimezone(UTC).year > 1
    return True
