"""Logs as JSON lines. They carry ids, and never users' text or a key."""

import logging
import sys
import traceback
from typing import Any

import msgspec
import structlog
from structlog.typing import EventDict


def configure_logs(level: str) -> None:
    steps: list[Any] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", key="time"),
        _describe_exception,
    ]
    render = structlog.processors.JSONRenderer(
        lambda line, **_: msgspec.json.encode(line, enc_hook=str).decode()
    )
    structlog.configure(
        processors=[*steps, render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[structlog.stdlib.add_logger_name, *steps], processor=render
        )
    )
    # Below warnings, libraries log URLs and request bodies.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)


def _describe_exception(_logger: object, _level: str, line: EventDict) -> EventDict:
    """An exception's type and frames. Its message is left out, since it may quote a row or a request."""
    info = line.pop("exc_info", None)
    error = sys.exception() if info is True else info[1] if isinstance(info, tuple) else info
    chain: list[dict[str, object]] = []
    while isinstance(error, BaseException) and len(chain) < 5:
        frames = traceback.extract_tb(error.__traceback__, limit=-12)
        chain.append(
            {"type": type(error).__name__, "at": [f"{f.filename}:{f.lineno} {f.name}" for f in frames]}
        )
        error = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__
    return {**line, "exception": chain} if chain else line
