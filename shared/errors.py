"""Errors, sorted by who can mend them: the operator at start-up, or the caller of a request."""

from typing import Any, ClassVar


class StartupError(Exception):
    """A service or command cannot start. The message says what to change."""


class ApiError(Exception):
    """A request that is not served.

    The message is for the end user: it says what happened, and what to do or when to try again. `setting`
    is for the operator: it names the setting behind the refusal. `details` are more fields of the error.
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
    """Also for what belongs to another user, so that an id gives nothing away."""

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
    status = 503
    trouble: ClassVar[str] = "is not answering"

    def __init__(self, part: str, *, setting: str | None = None) -> None:
        message = f"{part} {self.trouble}. Try again shortly."
        super().__init__("unavailable", message, retry_after=1, setting=setting)
        self.part = part


class Full(Unavailable):
    """A store has no room left. This passes, like an outage, once the operator makes room."""

    trouble = "is full"


class SlowQuery(Unavailable):
    """Postgres answers, but some work on it ran past its deadline. A repeat is likely to be as slow."""

    trouble = "took too long"


def files_busy() -> OverLimit:
    """Returns the error for a request that waited too long behind other work on files."""
    message = "Other files are still being moved. Try again when those are done."
    return OverLimit("notes_busy", message, retry_after=5)


def is_closed_socket(error: BaseException) -> bool:
    """Tells uvloop's refusal to write to a socket that was just reset. No driver takes it for an outage."""
    return isinstance(error, RuntimeError) and "the handler is closed" in str(error)
