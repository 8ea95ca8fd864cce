"""Counts the rows that Postgres reads to serve requests, which unlike a time is the same on any machine."""

from contextlib import contextmanager

import structlog
from sqlalchemy import Engine, event


@contextmanager
def rows_read(table):
    """Gives a list that gets, for each statement of a request, how many rows of the table it read.

    The statements must be in a transaction, since Postgres may clear its counters between two of them.
    """
    counts = []
    query = f"SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = '{table}'"

    def so_far(conn):
        return conn.connection.dbapi_connection.run_async(lambda driver: driver.fetchval(query))

    def before(conn, *_):
        is_counted = conn.connection.driver_connection.is_in_transaction()
        if is_counted and "request_id" in structlog.contextvars.get_contextvars():
            conn.info["rows_read"] = so_far(conn)

    def after(conn, *_):
        if "rows_read" in conn.info:
            counts.append(so_far(conn) - conn.info.pop("rows_read"))

    listeners = {"before_cursor_execute": before, "after_cursor_execute": after}
    for name, listener in listeners.items():
        event.listen(Engine, name, listener)
    try:
        yield counts
    finally:
        for name, listener in listeners.items():
            event.remove(Engine, name, listener)
