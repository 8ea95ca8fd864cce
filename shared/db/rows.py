"""Turns rows into typed values."""

from typing import Any, TypeVar

import msgspec
import sqlalchemy

T = TypeVar("T")
# A row whose columns are read by name.
Row = sqlalchemy.Row[*tuple[Any, ...]]


def from_row(row: Row, shape: type[T]) -> T:
    """Converts a row into the dataclass `shape`, with its JSON columns as their declared types."""
    # The names are of a subclass of `str`, which msgspec refuses.
    return msgspec.convert({str(name): value for name, value in row._asdict().items()}, shape)
