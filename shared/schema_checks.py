"""Checks a caller's JSON Schema, and a model's answer against it, in child processes.

A small schema can take years or gigabytes to compile or to apply, and the validator holds the GIL meanwhile.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, TypeVarTuple

import msgspec
from cachetools import TTLCache

from shared import schema_validation
from shared.errors import Invalid, OverLimit
from shared.process import Caps, ChildDied, ChildPool, ChildTimedOut
from shared.settings.base import MIB

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

_QUICK = Caps(memory_bytes=40 * MIB, cpu_seconds=0.1, seconds=10)
_SLOW = Caps(memory_bytes=80 * MIB, cpu_seconds=5, seconds=30, niceness=15)
_SLOW_USER_SECONDS = 60
_MAX_SLOW_USERS = 10_000
_ACCEPT_SECONDS = 60


class SchemaChecks:
    """Runs schema checks in a pool of tightly capped processes, and retries costly ones in a slower pool.

    So an ordinary check never waits for a costly one to finish.
    """

    def __init__(self) -> None:
        self._quick = ChildPool(_QUICK, size=2, warm_up=partial(schema_validation.schema_problem, {}))
        self._slow = ChildPool(_SLOW, size=1)
        # These users skip the quick pool, since each of their checks might cost it a process.
        self._slow_users: TTLCache[str, bool] = TTLCache(_MAX_SLOW_USERS, _SLOW_USER_SECONDS)

    async def check_schema(self, user_id: str, schema: dict[str, Any] | None) -> None:
        """Rejects an `output_schema` that is malformed, refers to another document or is too costly."""
        if schema is None:
            return
        try:
            async with asyncio.timeout(_ACCEPT_SECONDS):
                problem = await self._call(user_id, schema_validation.schema_problem, schema)
        except TimeoutError:
            message = "Earlier output schemas are still being checked. Try again in a few seconds."
            raise OverLimit("schemas_busy", message, retry_after=5) from None
        except (ChildDied, ChildTimedOut):
            message = "`output_schema` takes too much time or memory to compile. Send a simpler one."
            raise Invalid("invalid_schema", message) from None
        if problem is not None:
            raise Invalid("invalid_schema", f"`output_schema` is no JSON Schema: {problem}")

    async def checked_output(self, user_id: str, schema: dict[str, Any], answer: str) -> Any:
        """Returns the JSON value in the answer if it fits the schema, or raises `ValueError` with the reason.

        The wait for a child is bounded by the turn's time limit.
        """
        try:
            text, problems = await self._call(user_id, schema_validation.find_output, schema, answer)
        except (ChildDied, ChildTimedOut):
            raise ValueError("It takes too much time or memory to check against the schema.") from None
        if text is None:
            raise ValueError(problems)
        return msgspec.json.decode(text)

    async def close(self) -> None:
        await self._quick.close()
        await self._slow.close()

    async def _call(
        self, user_id: str, function: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        if user_id not in self._slow_users:
            try:
                return await self._quick.call(user_id, function, *arguments)
            except (ChildDied, ChildTimedOut):
                self._slow_users[user_id] = True
        try:
            return await self._slow.call(user_id, function, *arguments)
        except (ChildDied, ChildTimedOut):
            self._slow_users[user_id] = True
            raise
