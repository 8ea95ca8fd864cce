"""Adds streams and waits to the groups whose other methods are generated from their routes."""

import time
from asyncio import sleep
from collections.abc import AsyncIterator
from typing import Any, Unpack
from uuid import UUID, uuid4

from anabranch_client import models
from anabranch_client._decisions import Call, Turn, approvals, calls_of, id_of, result_for
from anabranch_client._wire import Request, segment
from anabranch_client.errors import JobFailed, TurnFailed, WaitTimeout
from anabranch_client.inputs import SendOptions

from .connection import AsyncGroup
from .routes import AsyncJobRoutes, AsyncNoteRoutes, AsyncTurnRoutes
from .streams import AsyncFeed, AsyncTurnStream

# Proxies commonly cut a response that is silent for 30 or 60 seconds.
_LONG_POLL_SECONDS = 20
_POLL_SECONDS = 0.2
_UNDER_WAY = ("held", "queued", "running")


class AsyncTurns(AsyncTurnRoutes):
    """Sends messages, and follows the turns that answer them."""

    def stream(
        self,
        message: str,
        *,
        timeout: float = 600,
        idempotency_key: str | None = None,
        **options: Unpack[SendOptions],
    ) -> AsyncTurnStream:
        """Sends a message when the `with` block is entered, and streams the turn's events.

        It takes the options of `send`. `timeout` is the longest wait for one event, in seconds.
        """
        headers = {"Idempotency-Key": idempotency_key or uuid4().hex}
        body = {**options, "message": message}
        send = Request("POST", "/v1/turns", headers=headers, body=body, repeatable=True)
        return AsyncTurnStream(self._connection, timeout, send=send)

    def events(
        self, turn_id: str | UUID, *, after: str | None = None, timeout: float = 600
    ) -> AsyncTurnStream:
        """Streams the events of an existing turn, from its start or `after` a stream's `cursor`."""
        return AsyncTurnStream(self._connection, timeout, turn_id=str(turn_id), after=after)

    async def run(
        self,
        message: str,
        *,
        timeout: float = 600,
        idempotency_key: str | None = None,
        **options: Unpack[SendOptions],
    ) -> models.TurnState:
        """Sends a message, and waits as `wait` does. It takes the options of `send`."""
        turn = await self.send(message, idempotency_key=idempotency_key, **options)
        return await self.wait(turn.id, timeout=timeout)

    async def wait(self, turn_id: str | UUID, *, timeout: float = 600) -> models.TurnState:
        """Returns the turn once it is `done`, `aborted` or `waiting`. Raises `TurnFailed` if it fails."""
        deadline, path = time.monotonic() + timeout, f"/v1/turns/{segment(turn_id)}"
        while True:
            left = max(deadline - time.monotonic(), 0)
            wait = min(left, _LONG_POLL_SECONDS)
            request = Request("GET", path, query={"wait": wait}, repeatable=True, wait=wait)
            patience = min(left, self._connection.pool.resume_seconds)
            turn = await self._connection.fetch(request, models.TurnState, retry_seconds=patience)
            if turn.status == "failed" and turn.error:
                raise TurnFailed(turn.id, turn.error, turn.result)
            if turn.status not in _UNDER_WAY:
                return turn
            if time.monotonic() >= deadline:
                raise WaitTimeout(f"The turn is still {turn.status} after {timeout:g} seconds.", turn.id)
            # A gateway that is shutting down answers at once.
            await sleep(_POLL_SECONDS)

    async def approve(
        self, turn: Turn, call: Call | None = None, *, timeout: float = 600
    ) -> models.TurnState:
        """Approves one call, or all in `turn.calls` that need an approval, and waits as `wait` does.

        Ids will do for `turn` and `call`, here and in `deny` and `submit`. With a turn's id, name the call.
        """
        await self.resume(id_of(turn), approvals(calls_of(turn, call), call, approve=True))
        return await self.wait(id_of(turn), timeout=timeout)

    async def deny(
        self,
        turn: Turn,
        call: Call | None = None,
        *,
        reason: str | None = None,
        timeout: float = 600,
    ) -> models.TurnState:
        """Denies one call, or all in `turn.calls` that need an approval, and waits as `wait` does."""
        await self.resume(id_of(turn), approvals(calls_of(turn, call), call, approve=False, reason=reason))
        return await self.wait(id_of(turn), timeout=timeout)

    async def submit(
        self, turn: Turn, call: Call, result: Any, *, is_error: bool = False, timeout: float = 600
    ) -> models.TurnState:
        """Gives the result of a call to a tool that your program runs, and waits as `wait` does."""
        await self.resume(id_of(turn), [result_for(call, result, is_error)])
        return await self.wait(id_of(turn), timeout=timeout)


class AsyncNotes(AsyncNoteRoutes):
    """Stores and searches the documents that agents read."""

    async def wait_for_index(self, *, timeout: float = 600) -> models.IndexStatus:
        """Waits until no note is left to index. The result's `failed` counts those that could not be read."""
        deadline = time.monotonic() + timeout
        while (index := await self.index_status()).pending:
            if time.monotonic() >= deadline:
                message = f"Notes still to index after {timeout:g} seconds: {index.pending}."
                raise WaitTimeout(f"{message} {index.embedder_error or ''}".strip())
            await sleep(_POLL_SECONDS)
        return index


class AsyncJobs(AsyncJobRoutes):
    """Runs exports, imports and replays."""

    async def watch(self, job_id: str | UUID, *, timeout: float = 3600) -> AsyncIterator[models.Job]:
        """Yields the job a few times a second, for showing progress. The last is `done` or `failed`."""
        deadline = time.monotonic() + timeout
        request = Request("GET", f"/v1/jobs/{segment(job_id)}", repeatable=True)
        while True:
            patience = min(deadline - time.monotonic(), self._connection.pool.resume_seconds)
            job = await self._connection.fetch(request, models.Job, retry_seconds=patience)
            yield job
            if job.status in ("done", "failed"):
                return
            if time.monotonic() >= deadline:
                raise WaitTimeout(f"The job is still {job.status} after {timeout:g} seconds.", job.id)
            await sleep(_POLL_SECONDS)

    async def wait(self, job_id: str | UUID, *, timeout: float = 3600) -> models.Job:
        """Returns the job once it is done. Raises `JobFailed` if it fails."""
        async for job in self.watch(job_id, timeout=timeout):
            if job.error:
                raise JobFailed(job, job.error)
        return job


class AsyncEvents(AsyncGroup):
    """Tells the caller what happens in their account."""

    def stream(self, *, timeout: float | None = None) -> AsyncFeed:
        """Opens the feed when the `with` block is entered. `timeout` limits the wait for one event."""
        return AsyncFeed(self._connection, timeout)
