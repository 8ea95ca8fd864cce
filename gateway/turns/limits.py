"""The limits that a new turn must be within. They are counted in Postgres, so they hold across gateways."""

import math
from uuid import UUID

import msgspec
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.errors import OverLimit, TooLarge
from shared.ledger import TOKENS_TODAY, check_daily_tokens
from shared.settings.limits import Limits
from shared.turns.lock import IS_LIVE

# Erasing a chat takes its turns with it, so those are counted from the ledger.
_USE = text(f"""
    SELECT ({TOKENS_TODAY}) AS tokens_today,
        (
            SELECT count(*) FROM turns
            WHERE user_id = :user_id AND {IS_LIVE} AND id IS DISTINCT FROM :replaced
        ) AS live_turns,
        (
            SELECT date_part('epoch', created_at + interval '1 min' - now()) FROM (
                SELECT created_at FROM turns
                WHERE user_id = :user_id AND created_at > now() - interval '1 min'
                UNION ALL
                SELECT min(created_at) FROM ledger
                WHERE user_id = :user_id AND created_at > now() - interval '1 min' AND round = 1
                    AND (SELECT id FROM turns WHERE id = turn_id) IS NULL
                GROUP BY turn_id
            ) started
            ORDER BY created_at DESC OFFSET :per_minute - 1 LIMIT 1
        ) AS seconds_to_wait
""")


def check_size(what: str, value: str, limits: Limits) -> None:
    if len(value.encode()) > limits.max_message_bytes:
        message = f"{what} may have at most {limits.max_message_bytes:,} bytes. Send a shorter one."
        raise TooLarge("too_large", message, setting="ANABRANCH_MAX_MESSAGE_BYTES")


def check_metadata(metadata: object, limits: Limits) -> None:
    if len(msgspec.json.encode(metadata)) > limits.max_metadata_bytes:
        message = f"Metadata may have at most {limits.max_metadata_bytes:,} bytes. Send less."
        raise TooLarge("too_large", message, setting="ANABRANCH_MAX_METADATA_BYTES")


async def check_user(conn: AsyncConnection, user_id: str, limits: Limits, replaced: UUID | None) -> None:
    """The caller holds the user's lock. `replaced` is a live turn that the new one will interrupt."""
    values = {"user_id": user_id, "per_minute": limits.user_turns_per_minute, "replaced": replaced}
    use = (await conn.execute(_USE, values)).one()
    check_daily_tokens(use.tokens_today, limits.user_tokens_per_day)
    if use.seconds_to_wait is not None:
        wait = min(60, max(1, math.ceil(use.seconds_to_wait)))
        raise OverLimit(
            "rate_limit",
            f"You may send {limits.user_turns_per_minute} messages a minute. Try again in {wait} s.",
            retry_after=wait,
            setting="ANABRANCH_USER_TURNS_PER_MINUTE",
        )
    if use.live_turns >= limits.user_live_turns:
        raise OverLimit(
            "live_turn_limit",
            f"You may have {limits.user_live_turns} answers under way at once. Try again when one has ended.",
            retry_after=1,
            setting="ANABRANCH_USER_LIVE_TURNS",
        )
