"""Keeps the automatic retries of OpenAI's SDKs from running a turn's tools a second time.

These SDKs send no idempotency key, only a header that counts their retries. So the first try is found by a
hash of the request.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta

from fastapi import Request
from sqlalchemy import func, select

from gateway.auth.authenticator import User
from gateway.digests import keyed_digest
from gateway.state import Gateway
from gateway.streaming.segments import Segment, read_segment
from shared.bus.connections import using_redis
from shared.db.tables import turns
from shared.errors import Conflict, NotFound, OverLimit, Unavailable
from shared.turns.abort import abort_turn
from shared.turns.state import IS_LIVE

# The SDKs wait for at most a minute between two tries.
_RETRY_SECONDS = 120
_NEWEST_TURNS = 1000
_EQUAL_TURNS = 8
_HASHED_ON_THE_LOOP_BYTES = 256 * 1024


class ToolsAlreadyRan(Conflict):
    """A retry whose first try was stopped after it had called tools. A further retry is of no use."""


async def start_once(
    gateway: Gateway, user: User, request: Request, start: Callable[[str], Awaitable[Segment]]
) -> Segment:
    """Calls `start` with the request's hash, unless it is a retry and its first try's turn can answer it."""
    digest, retries = await _digest(gateway, user, request), _retry_count(request)
    if retries and (earlier := await _first_try(gateway, user, digest, retries)):
        return earlier
    try:
        return await start(digest)
    except OverLimit:
        await _note_refusal(gateway, digest)
        raise


async def _first_try(gateway: Gateway, user: User, digest: str, retries: int) -> Segment | None:
    """Returns the segment of an earlier try whose response was lost, or None if it is safe to start again."""
    await gateway.authenticator.verify(user)
    tries = await _equal_requests(gateway, user, digest)
    stopped = [each for each in tries if each.failure]
    if ran := next((each for each in stopped if each.has_called_tools), None):
        message = "An earlier try of this request was stopped after it had called tools, so it is not redone."
        raise ToolsAlreadyRan("tools_already_ran", message, turn_id=str(ran.turn.id))
    # Programs also send equal requests side by side. If enough tries are known to have come to nothing,
    # the other turns belong to such requests.
    if len(stopped) + await _refusals(gateway, digest) >= retries:
        return None
    lost = (each for each in tries if not each.failure)
    return next((each for each in lost if not each.is_over or each.has_called_tools or each.number), None)


async def _equal_requests(gateway: Gateway, user: User, digest: str) -> list[Segment]:
    """Returns the newest segment of each live or just ended turn whose latest request has this hash."""
    newest = select(turns.c.id).where(turns.c.user_id == user.id).order_by(turns.c.created_at.desc())
    query = (
        select(turns.c.id, (IS_LIVE & turns.c.abort_requested_at.is_not(None)).label("is_stopping"))
        .where(turns.c.id.in_(newest.limit(_NEWEST_TURNS).correlate(None)))
        .where(IS_LIVE | (turns.c.ended_at > func.now() - timedelta(seconds=_RETRY_SECONDS)))
        .where(turns.c.spec["protocol"]["request_digest"].astext == digest)
        .order_by(turns.c.created_at.desc())
        .limit(_EQUAL_TURNS)
    )
    async with gateway.db.connection() as conn:
        rows = (await conn.execute(query)).all()
    segments = []
    for turn_id, is_stopping in rows:
        if is_stopping:
            await abort_turn(gateway.backends, turn_id)
        async with gateway.db.connection() as conn:
            with suppress(NotFound):
                segments.append(await read_segment(conn, user, turn_id, None))
    return segments


async def _note_refusal(gateway: Gateway, digest: str) -> None:
    # Without Redis a retry is taken for that of a lost answer, which never runs a tool twice.
    with suppress(Unavailable):
        async with using_redis(1), gateway.backends.redis.pipeline() as commands:
            commands.incr(_key(digest))
            commands.expire(_key(digest), _RETRY_SECONDS)
            await commands.execute()


async def _refusals(gateway: Gateway, digest: str) -> int:
    with suppress(Unavailable):
        async with using_redis(1):
            return int(await gateway.backends.redis.get(_key(digest)) or 0)
    return 0


def _key(digest: str) -> str:
    return f"anabranch:refused:{digest}"


def _retry_count(request: Request) -> int:
    count = request.headers.get("x-stainless-retry-count", "")
    return int(count[:6]) if count.isascii() and count.isdigit() else 0


async def _digest(gateway: Gateway, user: User, request: Request) -> str:
    pieces = [user.id.encode(), request.scope["path"].encode(), await request.body()]
    if len(pieces[-1]) > _HASHED_ON_THE_LOOP_BYTES:
        return await asyncio.to_thread(keyed_digest, gateway.digest_key, pieces)
    return keyed_digest(gateway.digest_key, pieces)
