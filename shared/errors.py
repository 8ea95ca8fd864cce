"""Errors, sorted by who can mend them: the operator at start-up, or the caller of a request."""

from typing import Any, ClassVar


class StartupError(Exception):
    """A service or command cannot start. The message says what to change."""


class Refusal(Exception):
    """A request that is not served. The message names the cause and the mend; `details` go beside it."""

    status: ClassVar[int]

    def __init__(self, code: str, message: str, *, retry_after: int | None = None, **details: Any) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.retry_after = retry_after
        self.details = details


class Malformed(Refusal):
    status = 400


class Unauthorized(Refusal):
    status = 401


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    """Also for what belongs to another user, so that an id gives nothing away."""

    status = 404

    def __init__(self, thing: str) -> None:
        super().__init__("not_found", f"There is no such {thing}.")


class TooSlow(Refusal):
    status = 408


class Conflict(Refusal):
    status = 409


class TooLarge(Refusal):
    status = 413


class Invalid(Refusal):
    status = 422


class OverLimit(Refusal):
    status = 429


class Unavailable(Refusal):
    status = 503

    def __init__(self, part: str) -> None:
        super().__init__("unavailable", f"{part} is not answering. Try again shortly.", retry_after=1)
        self.part = part
