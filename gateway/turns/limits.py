"""The limits that a new turn must be within. They are counted in Postgres, so they hold across gateways."""

import msgspec
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.errors import TooLarge
from shared.limits.accounts import Quota, meters, spent_budget
from shared.settings import variable_for
from shared.settings.limits import Limits
from shared.turns.first_token.accepting import Admission, read_admission


def check_json_size(what: str, value: object, limits: Limits, limit: str) -> None:
    """Refuses a value whose JSON is larger than the setting that `limit` names."""
    if len(msgspec.json.encode(value)) > (most := getattr(limits, limit)):
        raise TooLarge(
            "too_large", f"{what} may have at most {most:,} bytes. Send less.", setting=variable_for(limit)
        )


async def check_activity(
    conn: AsyncConnection, user_id: str, chat_id: int, limits: Limits, *, interrupting: bool
) -> None:
    """Refuses ahead of slow work what `accept` would refuse after it. It counts no turn."""
    check_admission(await read_admission(conn, user_id, chat_id), limits, interrupting=interrupting)


def check_admission(admission: Admission, settings: Limits, *, interrupting: bool) -> None:
    """Refuses a turn if its user or their organisation is at a limit."""
    if spent := spent_budget(admission.accounts, settings):
        raise spent.refusal()
    makes_room = interrupting and admission.live_turn_id is not None
    for meter in meters(admission.accounts, Quota.of(settings), "turns_per_minute", "live_turns"):
        if meter.used - (makes_room and meter.name == "live_turns") >= meter.limit:
            raise meter.refusal()
