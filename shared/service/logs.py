"""Logs as JSON lines. They carry ids, and never users' text or a key.

Services write one JSON object a line to stderr. Lines carry `request_id`, `turn_id` and `chat_id` from
gateway to worker to indexer, and never a message, a note, a search or a key. A caller may choose the
request's id with the header `X-Request-Id`. An exception is logged with its type, its frames and the first
line of its message, without keys, quoted values and the paths of URLs.
"""

import logging
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any
from urllib.parse import unquote

import msgspec
import structlog
from pydantic import SecretStr, ValidationError
from structlog.typing import EventDict

from shared.errors import ApiError, Unavailable
from shared.settings import Settings
from shared.settings.credentials import without_keys

_MAX_MESSAGE = 500
# From the first opening quote to the end, since what is quoted may hold quotes itself.
_QUOTED = re.compile(r"""(?<!\w)b?['"`].*""")
_URL = re.compile(r"(\w+://)(?:[^\s/]*@)?([^\s/?'\"]*)[^\s'\"]*")
_URL_PASSWORD = re.compile(r"://[^:/@]*:(.+)@")
# These errors quote the names of code, files and tables rather than values.
_QUOTE_NAMES = (AttributeError, ImportError, NameError, OSError, TypeError)
_SQL_STATES_THAT_QUOTE_NAMES = ("23", "28", "3D", "425", "427", "428", "42P", "53")

# Keys that no setting holds, such as a user's token. They are masked in the logs of the task that sets them.
TASK_KEYS: ContextVar[Sequence[str]] = ContextVar("task_keys", default=())


def configure_logs(settings: Settings) -> None:
    keys = sorted(set(_keys_in(settings.model_dump())), key=len, reverse=True)

    def describe_exception(_logger: object, _level: str, line: EventDict) -> EventDict:
        info = line.pop("exc_info", None)
        error = sys.exception() if info is True else info[1] if isinstance(info, tuple) else info
        if isinstance(error, BaseException):
            line["exception"] = [_describe(each, keys) for each in _with_causes(error)]
        return line

    def censor_event(_logger: object, _level: str, line: EventDict) -> EventDict:
        return {**line, "event": _censored(str(line["event"]), keys)}

    steps: list[Any] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", key="time"),
        describe_exception,
    ]
    render = structlog.processors.JSONRenderer(
        lambda line, **_: msgspec.json.encode(line, enc_hook=str).decode()
    )
    structlog.configure(
        processors=[*steps, render],
        wrapper_class=structlog.make_filtering_bound_logger(settings.log_level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[structlog.stdlib.add_logger_name, censor_event, *steps], processor=render
        )
    )
    # Below warnings, libraries log URLs and request bodies.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)


def _keys_in(value: object) -> Iterator[str]:
    """Yields every secret in the settings, with and without its `Bearer`, and every password in a URL."""
    if isinstance(value, dict):
        for each in value.values():
            yield from _keys_in(each)
    elif isinstance(value, SecretStr):
        yield from (value.get_secret_value(), *value.get_secret_value().split()[-1:])
    elif isinstance(value, str) and (password := _URL_PASSWORD.search(value)):
        yield from (password[1], unquote(password[1]))


def _with_causes(error: BaseException | None, most: int = 5) -> Iterator[BaseException]:
    if error and most:
        yield error
        cause = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__
        yield from _with_causes(cause, most - 1)


def _describe(error: BaseException, keys: list[str]) -> dict[str, object]:
    if isinstance(error, ValidationError):
        problems = (f"{'.'.join(map(str, each['loc'][:1]))}: {each['type']}" for each in error.errors()[:5])
        message = f"{error.title}: {', '.join(problems)}"
    elif isinstance(error, ApiError) and not isinstance(error, Unavailable):
        # Its message is written for the user, and may name their notes.
        message = error.code
    else:
        message = str(error)
    sql_state = str(getattr(getattr(error, "orig", error), "sqlstate", ""))
    keep_quotes = isinstance(error, _QUOTE_NAMES) or sql_state.startswith(_SQL_STATES_THAT_QUOTE_NAMES)
    frames = traceback.extract_tb(error.__traceback__, limit=-12)
    return {
        "type": type(error).__name__,
        "message": _censored(message, keys, keep_quotes=keep_quotes),
        "at": [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames],
    }


def _censored(message: str, keys: list[str], *, keep_quotes: bool = False) -> str:
    """Returns a message's first line without secrets, quoted values, or any part of a URL after its host.

    The later lines are where Postgres shows the failing row, and SQLAlchemy the statement.
    """
    line = without_keys(message, [*TASK_KEYS.get(), *keys]).partition("\n")[0][:_MAX_MESSAGE]
    line = _URL.sub(r"\1\2", line)
    return line if keep_quotes else _QUOTED.sub("[quoted]", line)
