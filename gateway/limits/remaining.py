"""Tells which limits are in force, and what is left of each."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, get_args

from sqlalchemy.ext.asyncio import AsyncConnection

from shared.limits.quotas import (
    Amount,
    QuotaUsage,
    SetBy,
    read_allowed_models,
    read_quota_usage,
    rules_json,
)
from shared.owners import name_of
from shared.settings import Settings


@dataclass(slots=True)
class Remaining:
    limit: int | float
    used: int | float
    left: int | float
    resets_at: datetime | None
    """Null for a limit that does not reset with time."""
    scope: Literal["user", "org"]
    set_by: SetBy


@dataclass(slots=True)
class LimitsInForce:
    """For each limit, the user's or the organisation's, whichever has less left. Null is no limit."""

    tokens_per_day: Remaining | None
    cost_per_month: Remaining | None
    live_turns: Remaining | None
    turns_per_minute: Remaining | None
    note_bytes: Remaining | None
    models: list[str] | None


async def read_limits_in_force(conn: AsyncConnection, owner: str, settings: Settings) -> LimitsInForce:
    """Reads the limits of a user together with their organisation's, or those of an organisation alone."""
    rules, names = rules_json(settings), get_args(Amount)
    quotas = [
        each
        for each in await read_quota_usage(conn, owner, rules, *names)
        if each.whole_org or name_of(owner)
    ]
    tightest = {
        name: min((each for each in quotas if each.name == name), key=lambda quota: quota.left, default=None)
        for name in names
    }
    remaining = {name: _remaining(quota) if quota else None for name, quota in tightest.items()}
    return LimitsInForce(**remaining, models=await read_allowed_models(conn, owner, rules))


def _remaining(quota: QuotaUsage) -> Remaining:
    # The difference of two costs has noise in its last digits.
    left = round(quota.left, 10)
    resets_at = quota.resets_at if quota.limit else None
    return Remaining(
        quota.limit, quota.used, left, resets_at, "org" if quota.whole_org else "user", quota.set_by
    )
