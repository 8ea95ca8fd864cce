"""An exception is logged with its message, less any key and anything that it quotes."""

import json
import logging

import httpx
import pytest
import structlog
from pydantic import TypeAdapter
from sqlalchemy import text

from shared.errors import Conflict
from shared.service.logs import configure_logs
from shared.settings import Settings

PRIVATE = 'my "dear" diary\'s\nsecond line'
KEYS = {
    "database_url": "postgres://me:db%2Fpassword-1@db/x",
    "openai_api_key": "sk-0123456789",
    "mcp_servers": {"crm": {"url": "http://crm/mcp", "headers": {"X-Api-Key": "Bearer crm-0123456789"}}},
}


@pytest.fixture
def logged(capsys, monkeypatch):
    """Gives the last line of the log, and checks that it holds nothing private."""
    before = structlog.get_config()
    monkeypatch.setattr(logging.root, "handlers", [])

    def logged(write):
        configure_logs(Settings(**KEYS))
        write()
        line = capsys.readouterr().err.splitlines()[-1]
        assert not [
            word for word in ("dear", "diary", "second line", "0123456789", "password-1") if word in line
        ]
        return json.loads(line)

    yield logged
    structlog.configure(**before)


def message_of(logged, error):
    return logged(lambda: structlog.get_logger().error("failed", exc_info=error))["exception"][0]["message"]


def fail(error):
    raise error


@pytest.mark.parametrize(
    ("mistake", "kept"),
    [
        (lambda: None.title, "'NoneType' object has no attribute 'title'"),
        (lambda: fail(FileNotFoundError(2, "No such file", "/srv/model.onnx")), "'/srv/model.onnx'"),
        (lambda: int(PRIVATE), "invalid literal for int() with base 10"),
        (lambda: {}[PRIVATE], "[quoted]"),
        (lambda: TypeAdapter(list[int]).validate_python([PRIVATE]), "0: int_parsing"),
        (lambda: fail(Conflict("note_exists", f"There is a note {PRIVATE}.")), "note_exists"),
        (
            lambda: fail(RuntimeError("can't use sk-0123456789, crm-0123456789 or db/password-1")),
            "can't use [key]",
        ),
        (lambda: fail(httpx.ConnectError("lost https://me:dear@crm/notes/diary?q=dear")), "lost https://crm"),
    ],
)
def test_a_message_is_kept(logged, mistake, kept):
    with pytest.raises(Exception) as caught:
        mistake()
    assert kept in message_of(logged, caught.value)


@pytest.mark.parametrize(
    ("statement", "kept"),
    [
        ("SELECT CAST(CAST(:text AS text) AS uuid)", "invalid input syntax for type uuid"),
        ("SELECT CAST(:text AS int)", "invalid input for query argument $1"),
        ("SELECT to_tsquery(:text)", "syntax error in tsquery"),
        ("INSERT INTO secrets VALUES (:text, ''), (:text, '')", 'violates unique constraint "'),
        ("INSERT INTO secrets VALUES (:text, NULL)", 'of relation "secrets" violates not-null'),
        ("SELECT CAST(:text AS text) FROM nowhere", 'relation "nowhere" does not exist'),
    ],
)
async def test_an_error_of_postgres_is_kept_without_its_row(logged, backends, statement, kept):
    with pytest.raises(Exception) as caught:
        async with backends.db.connection() as conn:
            await conn.execute(text(statement), {"text": PRIVATE})
    assert kept in message_of(logged, caught.value)


def test_a_librarys_own_line_loses_what_it_quotes_too(logged):
    line = logged(lambda: logging.getLogger("asyncio").error("Task failed: %r", ValueError(PRIVATE)))
    assert line["event"].startswith("Task failed: ValueError(")
