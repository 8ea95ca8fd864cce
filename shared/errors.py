"""The errors of start-up, which the operator must fix, and the API errors that a request can get.

A refused request gets `{"error": {"code", "message", "setting"}}`. Programs go by `code`. `message` is fit to
show to an end user. `setting` is for the operator: it names the [setting](settings.md) behind the error, and
is left out if there is none. Where waiting will help, a 429 or a 503 has `Retry-After`.

An error about a limit of a user or an organisation also has `scope`, `limit`, `used`, `set_by` and, in a 429,
`resets_at`. A fault of the server is 500 `internal_error`, whose message has the request's id in the logs.
"""

from typing import Any, ClassVar
from uuid import UUID


class StartupError(Exception):
    """A service or command cannot start. The message says what to change."""


class ApiError(Exception):
    """An error that is sent to the client as JSON, with the HTTP status of its subclass.

    The message is for the end user: it says what happened, and what to do or when to try again. `setting`
    is for the operator: it names the setting behind the error. `details` are more fields of the error.
    """

    status: ClassVar[int]

    def __init__(
        self,
        code: str,
        message: str,
        *,
        retry_after: int | None = None,
        setting: str | None = None,
        **details: Any,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.retry_after = retry_after
        self.setting = setting
        self.details = details | ({"setting": setting} if setting else {})


class Malformed(ApiError):
    status = 400


class Unauthorized(ApiError):
    status = 401


class Forbidden(ApiError):
    status = 403


class NotFound(ApiError):
    """The resource does not exist, or belongs to another user. Both look alike, so ids leak nothing."""

    status = 404

    def __init__(self, thing: str) -> None:
        super().__init__("not_found", f"There is no such {thing}.")


class TooSlow(ApiError):
    status = 408


class Conflict(ApiError):
    status = 409


class PreconditionFailed(ApiError):
    status = 412


class TooLarge(ApiError):
    status = 413


class Invalid(ApiError):
    status = 422


class OverLimit(ApiError):
    status = 429


class Unavailable(ApiError):
    """Postgres, Redis or the indexer is down, full or too slow, or the server is stopping."""

    status = 503
    trouble: ClassVar[str] = "is not answering"

    def __init__(self, part: str, *, setting: str | None = None) -> None:
        message = f"{part} {self.trouble}. Try again shortly."
        super().__init__("unavailable", message, retry_after=1, setting=setting)
        self.part = part


class Full(Unavailable):
    """Postgres or Redis has no space left. Like an outage this is transient, so a retry may succeed."""

    trouble = "is full"


class SlowQuery(Unavailable):
    """Postgres answers, but some work on it ran past its deadline. A repeat is likely to be as slow."""

    trouble = "took too long"


def files_busy() -> OverLimit:
    """Returns the error for a request that waited too long behind other work on files."""
    message = "Other files are still being moved. Try again when those are done."
    return OverLimit("notes_busy", message, retry_after=5)


def is_closed_socket(error: BaseException) -> bool:
    """Returns whether this is uvloop's error for a write to a reset socket, which drivers do not catch."""
    return isinstance(error, RuntimeError) and "the handler is closed" in str(error)


class ChatBusy(Conflict):
    """A chat has one live turn at a time. The error's `turn_id` names it."""

    def __init__(self, turn_id: UUID) -> None:
        message = "This chat is still answering. Wait for that turn to end, or abort it."
        super().__init__("chat_busy", message, turn_id=str(turn_id))
        self.turn_id = turn_id
