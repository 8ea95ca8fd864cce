"""Tells which limits are in force, and what is left of each."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal, get_args

from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.state import Gateway
from shared.limits.accounts import Account, Allowance, Amount, Meter, allowed_among, allowed_models, meters
from shared.limits.reading import read_accounts
from shared.limits.storage import with_stored_bytes
from shared.settings import Settings


@dataclass(slots=True)
class Remaining:
    limit: int | float
    used: int | float
    left: int | float
    # Null for a limit that time alone does not give back.
    resets_at: datetime | None
    scope: Literal["user", "org"]


@dataclass(slots=True)
class LimitsInForce:
    """Where a user and their organisation both have a limit, the one with less left. Null is no limit."""

    tokens_per_day: Remaining | None
    cost_per_month: Remaining | None
    live_turns: Remaining | None
    turns_per_minute: Remaining | None
    note_bytes: Remaining | None
    models: list[str] | None


async def read_whole_accounts(conn: AsyncConnection, owner: str) -> list[Account]:
    """Reads the owner's account and then that of their organisation, if any, with all that they have used."""
    return await with_stored_bytes(conn, owner, await read_accounts(conn, owner, with_turns=True))


def limits_in_force(accounts: list[Account], settings: Settings) -> LimitsInForce:
    defaults = replace(Allowance.of(settings), note_bytes=settings.user_note_bytes)
    tightest = {
        name: min(meters(accounts, defaults, name), key=lambda meter: meter.left, default=None)
        for name in get_args(Amount)
    }
    remaining = {name: _remaining(meter) if meter else None for name, meter in tightest.items()}
    return LimitsInForce(**remaining, models=allowed_models(accounts, settings))


async def models_for(gateway: Gateway, user_id: str) -> list[str]:
    """Gives those of the deployment's models that the user may use."""
    async with gateway.db.connection() as conn:
        allowed = allowed_models(await read_accounts(conn, user_id), gateway.settings)
    return allowed_among(gateway.models, allowed)


def _remaining(meter: Meter) -> Remaining:
    # The difference of two costs has noise in its last digits.
    left = round(meter.left, 10)
    return Remaining(meter.limit, meter.used, left, meter.resets_at, "org" if meter.whole_org else "user")
