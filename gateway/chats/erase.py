"""Erasing chats at once, with everything that holds their text."""

from sqlalchemy import text

from gateway.turns.abort import abort_turn
from shared.backends import Backends
from shared.bus.turn_log import erase_logs
from shared.turns.lock import IS_LIVE

_ERASE_SECONDS = 120

_LOCK = text("SELECT FROM chats WHERE id = :id FOR UPDATE")
# Only turns that may still have a log.
_RECENT_TURNS = text(f"""
    SELECT id, {IS_LIVE} AS live FROM turns
    WHERE chat_id = :id AND (ended_at IS NULL OR ended_at > now() - make_interval(secs => :log_seconds))
""")
_ERASE = text("DELETE FROM chats WHERE id = :id")


async def erase_chat(backends: Backends, chat_id: int) -> None:
    values = {"id": chat_id, "log_seconds": 2 * backends.settings.replay_seconds}
    while True:
        async with backends.db.connection() as conn:
            turns = (await conn.execute(_RECENT_TURNS, values)).all()
        for turn in turns:
            if turn.live:
                await abort_turn(backends, turn.id)
        # The logs first: if Redis is away the request fails, and can be repeated while the rows name them.
        await erase_logs(backends.redis, [turn.id for turn in turns])
        async with backends.db.transaction(seconds=_ERASE_SECONDS) as conn:
            await conn.execute(_LOCK, values)
            if set(await conn.scalars(_RECENT_TURNS, values)) <= {turn.id for turn in turns}:
                await conn.execute(_ERASE, values)
                return
