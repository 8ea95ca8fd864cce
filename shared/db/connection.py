"""A pooled connection. SQLAlchemy compiles each statement once, and asyncpg runs it.

SQLAlchemy's own connections and results would add a fifth to the time to a first token. Without them no
column type converts a value, so JSON goes in through `to_json`.
"""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Any, TypeVar

import asyncpg
import msgspec
from sqlalchemy import ClauseElement
from sqlalchemy.dialects.postgresql.asyncpg import dialect
from sqlalchemy.sql.compiler import SQLCompiler

T = TypeVar("T")
Values = Mapping[str, object] | None

STATEMENTS_CACHED = 256
_DIALECT = dialect(paramstyle="numeric_dollar")  # type: ignore[no-untyped-call]


class Row(asyncpg.Record):  # type: ignore[misc]
    def __getattr__(self, column: str) -> Any:
        try:
            return self[column]
        except KeyError:
            raise AttributeError(column) from None


class Connection:
    def __init__(self, driver: asyncpg.Connection) -> None:
        self._driver = driver
        self.after_commit: list[Callable[[], object]] = []

    async def execute(self, statement: ClauseElement, values: Values = None) -> int:
        """Gives the number of rows that it touched."""
        status = await self._driver.execute(*_bound(statement, values))
        return int(status.rpartition(" ")[2])

    async def rows(self, statement: ClauseElement, values: Values = None) -> list[Row]:
        rows: list[Row] = await self._driver.fetch(*_bound(statement, values), record_class=Row)
        return rows

    async def first(self, statement: ClauseElement, values: Values = None) -> Row | None:
        return next(iter(await self.rows(statement, values)), None)

    async def one(self, statement: ClauseElement, values: Values = None) -> Row:
        [row] = await self.rows(statement, values)
        return row

    async def scalars(self, statement: ClauseElement, values: Values = None) -> list[Any]:
        return [row[0] for row in await self.rows(statement, values)]

    async def scalar(self, statement: ClauseElement, values: Values = None) -> Any:
        return next(iter(await self.scalars(statement, values)), None)

    @asynccontextmanager
    async def savepoint(self) -> AsyncIterator[None]:
        """An exception undoes what the block wrote, and leaves the transaction usable."""
        await self._driver.execute("SAVEPOINT block")
        try:
            yield
        except Exception:
            await self._driver.execute("ROLLBACK TO block")
            raise


def from_row(row: Row, shape: type[T]) -> T:
    """A row as a dataclass, with its JSON columns as their declared types."""
    return msgspec.convert(dict(row.items()), shape)


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def to_json_or_null(value: object) -> str | None:
    return None if value is None else to_json(value)


def _bound(statement: ClauseElement, values: Values) -> list[Any]:
    """The SQL, and then its arguments."""
    compiled = _compiled(statement)
    arguments = compiled.construct_params(values)
    return [compiled.string, *(arguments[name] for name in compiled.positiontup or ())]


@lru_cache(STATEMENTS_CACHED)
def _compiled(statement: ClauseElement) -> SQLCompiler:
    compiled = statement.compile(dialect=_DIALECT)
    assert isinstance(compiled, SQLCompiler)
    return compiled
