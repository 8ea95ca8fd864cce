"""The errors that the client raises. All derive from `AnabranchError`."""

from typing import Any

from anabranch_client.models import Failure, Job, TurnResult


class AnabranchError(Exception):
    """The base of every error of the client."""

    code: str
    """A stable name for the cause, such as `not_found`. Branch on this, not on the message."""
    message: str
    """What happened, in words for the user."""
    setting: str | None
    """The server's setting behind the error, if there is one."""

    def __init__(self, code: str, message: str, setting: str | None = None) -> None:
        super().__init__(f"{message} (Setting: {setting})" if setting else message)
        self.code, self.message, self.setting = code, message, setting

    def __reduce__(self) -> tuple[Any, ...]:
        # Task queues pickle errors, and the default would call `__init__` with the message alone.
        return type(self).__new__, (type(self), *self.args), self.__dict__


class ApiError(AnabranchError):
    """The gateway refused the request. The code is `bad_response` if the reply was not a gateway's."""

    status: int
    """The HTTP status."""
    retry_after: float | None
    """The seconds after which the request may succeed, if the gateway said so."""
    details: dict[str, Any]
    """The error's other fields, such as the `turn_id` of `chat_busy`."""

    def __init__(self, status: int, error: dict[str, Any], retry_after: float | None = None) -> None:
        super().__init__(error["code"], error["message"], error.get("setting"))
        self.status, self.retry_after = status, retry_after
        self.details = {name: error[name] for name in error if name not in ("code", "message", "setting")}


class Unreachable(AnabranchError):
    """The connection failed or broke, and retries did not help. The request may still have taken effect."""

    def __init__(self, message: str) -> None:
        super().__init__("unreachable", message)


class WaitTimeout(AnabranchError):
    """A wait ran past its `timeout`. The work goes on at the server, and can be waited for again."""

    id: str | None
    """The id of the turn or job that was waited for."""

    def __init__(self, message: str, id: str | None = None) -> None:
        super().__init__("timeout", message)
        self.id = id


class TurnFailed(AnabranchError):
    """The turn was accepted, and then failed."""

    turn_id: str
    """The turn's id."""
    retryable: bool
    """Whether the same message may succeed if it is sent again."""
    result: TurnResult | None
    """What the turn had produced by then."""

    def __init__(self, turn_id: str, failure: Failure, result: TurnResult | None) -> None:
        super().__init__(failure.code, failure.message, failure.setting)
        self.turn_id, self.retryable, self.result = turn_id, failure.retryable, result


class JobFailed(AnabranchError):
    """An export, an import or a replay failed."""

    job: Job
    """The job as it ended."""

    def __init__(self, job: Job, failure: Failure) -> None:
        super().__init__(failure.code, failure.message, failure.setting)
        self.job = job
