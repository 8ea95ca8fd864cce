"""Records the statements that are sent to Postgres for one request, through either of the two pools."""

import re
from contextlib import contextmanager
from unittest.mock import patch

import asyncpg
import structlog
from sqlalchemy import Engine, event


@contextmanager
def statements_of(request_id, model):
    """Gives a list of what the gateway and the worker run for this request before the model is next called.

    With no id, any request counts. The call of an SQL function is listed by the function's name.
    """
    statements, calls_before = [], len(model.requests)

    def record(statement):
        serves = structlog.contextvars.get_contextvars().get("request_id")
        is_ours = serves and request_id in (serves, None)
        # A new connection asks whether it has reached a pooler.
        if is_ours and "pg_backend_pid" not in statement and len(model.requests) == calls_before:
            function = re.match(r"SELECT (\w+)_v\d+\(", statement)
            statements.append(function[1] if function else statement)

    def recording(method):
        async def run(connection, statement, *arguments, **options):
            record(statement)
            return await method(connection, statement, *arguments, **options)

        return run

    def on_sqlalchemy(_conn, _cursor, statement, *_):
        record(statement)

    names = ("execute", "executemany", "fetch", "fetchmany", "fetchrow", "fetchval")
    methods = {name: recording(getattr(asyncpg.Connection, name)) for name in names}
    event.listen(Engine, "before_cursor_execute", on_sqlalchemy)
    try:
        with patch.multiple(asyncpg.Connection, **methods):
            yield statements
    finally:
        event.remove(Engine, "before_cursor_execute", on_sqlalchemy)
