"""Reads the quotas of a user and their organisation, and builds the API error for one that is reached.

Which limit is in force, and whether it is reached, is decided by `quota_usage_v1` and its callers in
`shared/turns/sql/`. A member must be within both their own limits and their organisation's.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.engine import fetch
from shared.errors import ApiError, Forbidden, OverLimit, TooLarge
from shared.settings import Settings
from shared.settings.agent import OFFLINE, ModelSettings
from shared.sizes import readable_size
from shared.text import to_json

# The settings of a default model that has no table in the file.
_UNLISTED_MODEL = ModelSettings()

Amount = Literal["tokens_per_day", "cost_per_month", "live_turns", "turns_per_minute", "note_bytes"]

# Who set a limit: the deployment's settings, or the operator or an admin through the API.
SetBy = Literal["default", "operator", "admin"]

# For each limit: the error's code, and what it says. `who` is "You" or "Your organisation".
_QUOTA_ERRORS: dict[Amount, tuple[str, str]] = {
    "tokens_per_day": (
        "token_limit",
        "{whose} token budget for today is spent: {used:,} of {limit:,} tokens are used. "
        "It resets at midnight UTC. For more, ask {whom}.",
    ),
    "cost_per_month": (
        "cost_limit",
        "{whose} budget for this month is spent: {used:,.10g} of {limit:,.10g} is used. "
        "It resets on {resets_at:%Y-%m-%d} (UTC). For more, ask {whom}.",
    ),
    "live_turns": (
        "live_turn_limit",
        "{who} may have {limit:,} answers under way at once. Try again when one has ended.",
    ),
    "turns_per_minute": ("rate_limit", "{who} may send {limit:,} messages a minute. Try again in {wait} s."),
    "note_bytes": (
        "notes_full",
        "{who} may store {size} of notes, their revisions and attachments. "
        "Purge some notes or chats to make room, and try again. A deleted note keeps its space.",
    ),
}
_ZERO_LIMIT = "{whose} limit `{name}` is 0, so waiting will not help. Ask {whom} to raise it."


@dataclass(frozen=True, slots=True)
class QuotaUsage:
    """One limit of a user or of an organisation, and how much of it is used."""

    name: Amount
    whole_org: bool
    limit: int | float
    used: int | float
    set_by: SetBy
    # When some of the usage expires, if it ever does. Both times go by the database's clock.
    resets_at: datetime | None
    read_at: datetime

    @property
    def left(self) -> float:
        return max(self.limit - self.used, 0)

    def api_error(self) -> ApiError:
        code, template = _QUOTA_ERRORS[self.name]
        resets_at = self.resets_at and self.resets_at.astimezone(UTC)
        wait = max(1, math.ceil(((resets_at or self.read_at) - self.read_at).total_seconds()))
        message = (template if self.limit else _ZERO_LIMIT).format(
            who="Your organisation" if self.whole_org else "You",
            whose="Your organisation's" if self.whole_org else "Your",
            whom="your admin" if self.set_by == "admin" else "the operator of this service",
            name=self.name,
            limit=self.limit,
            size=readable_size(self.limit),
            used=self.used,
            resets_at=resets_at,
            wait=wait,
        )
        scope = "org" if self.whole_org else "user"
        setting = f"ANABRANCH_USER_{self.name.upper()}" if self.set_by == "default" else None
        details: dict[str, Any] = {
            "scope": scope,
            "limit": self.limit,
            "used": self.used,
            "set_by": self.set_by,
        }
        if self.name == "note_bytes":
            return TooLarge(code, message, setting=setting, **details)
        if not self.limit:
            return OverLimit(code, message, setting=setting, resets_at=None, **details)
        shown_time = resets_at and resets_at.isoformat().replace("+00:00", "Z")
        return OverLimit(code, message, retry_after=wait, setting=setting, resets_at=shown_time, **details)


def rules_json(settings: Settings) -> str:
    """Returns the SQL quota functions' JSON: the default limits, and each model's `has_prices` and `orgs`."""
    defaults = {
        "tokens_per_day": settings.user_tokens_per_day,
        "live_turns": settings.user_live_turns,
        "turns_per_minute": settings.user_turns_per_minute,
        "note_bytes": settings.user_note_bytes,
    }
    configured = ({settings.model: _UNLISTED_MODEL} if settings.model else {}) | settings.models
    models = {
        name: {"has_prices": has_prices(name, model), "orgs": model.orgs}
        for name, model in configured.items()
    }
    return to_json({"defaults": defaults, "models": models})


def has_prices(name: str, model: ModelSettings) -> bool:
    """Tells whether a model's cost is known. The offline model costs nothing."""
    return model.prices is not None or name == OFFLINE


async def read_quota_usage(conn: AsyncConnection, owner: str, rules: str, *names: Amount) -> list[QuotaUsage]:
    """Returns the usage of each named quota that is in force: the owner's own, then their organisation's."""
    rows = await fetch(
        conn, "SELECT to_jsonb(quota) FROM quota_usage_v1($1, $2, $3) quota", owner, names, rules
    )
    return [msgspec.convert(quota, QuotaUsage) for (quota,) in rows]


async def read_spent_budget(conn: AsyncConnection, owner: str, rules: str, share: float) -> QuotaUsage | None:
    """Returns a token or cost budget of which at least the fraction `share` is used, or None."""
    [[quota]] = await fetch(conn, "SELECT spent_budget_v1($1, $2::float8::numeric, $3)", owner, share, rules)
    return msgspec.convert(quota, QuotaUsage) if quota else None


async def read_allowed_models(conn: AsyncConnection, owner: str, rules: str) -> list[str] | None:
    """Returns the models that the owner may call, or None for all."""
    [row] = await fetch(conn, "SELECT allowed FROM allowed_models_v1($1, $2)", owner, rules)
    allowed: list[str] | None = row["allowed"]
    return allowed


def quota_error_from(refused: dict[str, Any]) -> ApiError:
    """Builds the API error for an SQL function's rejection: a used-up `quota`, or a forbidden `model`."""
    if "quota" in refused:
        return msgspec.convert(refused["quota"], QuotaUsage).api_error()
    model, allowed = refused["model"], refused["allowed"]
    choice = f"Choose from: {', '.join(allowed)}." if allowed else "Ask an admin for a model."
    if refused.get("is_unpriced"):
        cause = f"The model {model} has no prices, so your cost budget could not count its calls."
        return Forbidden("model_unpriced", f"{cause} {choice}")
    return Forbidden("model_not_allowed", f"You may not use the model {model}. {choice}")


def allowed_among(models: Iterable[str], allowed: list[str] | None) -> list[str]:
    return [name for name in models if allowed is None or name in allowed]


def choose_model(choices: list[str], allowed: list[str] | None) -> str:
    """Returns the first of the models in `choices` that is allowed. Raises `Forbidden` if none is."""
    if usable := allowed_among(choices, allowed):
        return usable[0]
    raise quota_error_from({"model": choices[0], "allowed": allowed})
