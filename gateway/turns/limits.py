"""The limits that a new turn must be within. They are counted in Postgres, so they hold across gateways."""

import math
from uuid import UUID

import msgspec
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.errors import OverLimit, TooLarge
from shared.ledger import check_daily_tokens
from shared.settings import variable_for
from shared.settings.limits import Limits
from shared.turns.first_token import read_activity


def check_json_size(what: str, value: object, limits: Limits, limit: str) -> None:
    """Refuses a value whose JSON is larger than the setting that `limit` names."""
    if len(msgspec.json.encode(value)) > (most := getattr(limits, limit)):
        raise TooLarge(
            "too_large", f"{what} may have at most {most:,} bytes. Send less.", setting=variable_for(limit)
        )


async def check_activity(
    conn: AsyncConnection, user_id: str, chat_id: int, limits: Limits, *, interrupting: bool
) -> UUID | None:
    """Refuses a user who is over a limit, or gives the chat's live turn. Hold the user's lock."""
    use = await read_activity(conn, user_id, chat_id, limits.user_turns_per_minute)
    check_daily_tokens(use.tokens_today, limits.user_tokens_per_day)
    if use.seconds_to_wait is not None:
        wait = min(60, max(1, math.ceil(use.seconds_to_wait)))
        raise OverLimit(
            "rate_limit",
            f"You may send {limits.user_turns_per_minute} messages a minute. Try again in {wait} s.",
            retry_after=wait,
            setting="ANABRANCH_USER_TURNS_PER_MINUTE",
        )
    if use.live_turns - bool(interrupting and use.live_turn_id) >= limits.user_live_turns:
        raise OverLimit(
            "live_turn_limit",
            f"You may have {limits.user_live_turns} answers under way at once. Try again when one has ended.",
            retry_after=1,
            setting="ANABRANCH_USER_LIVE_TURNS",
        )
    return use.live_turn_id
