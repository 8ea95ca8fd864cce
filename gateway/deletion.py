"""The parameter `if_deleted`, with which emptying a bin cannot purge what was restored meanwhile."""

from typing import Annotated

from fastapi import Query

from shared.errors import PreconditionFailed

IfDeleted = Annotated[bool, Query(description="Purge it only if it is deleted already, and else answer 412.")]


class NotDeleted(PreconditionFailed):
    def __init__(self, what: str) -> None:
        message = (
            f"The {what} is not deleted, so it was not purged. Delete it first, or leave out `if_deleted`."
        )
        super().__init__("precondition_failed", message)
