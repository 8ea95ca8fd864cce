"""Says which limits hold for a user or an organisation, and refuses what would pass one.

A member has two accounts, their own and their organisation's, and must be within both.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal, Self

from shared import metrics
from shared.errors import ApiError, Forbidden, OverLimit, TooLarge
from shared.settings import Settings
from shared.settings.agent import OFFLINE
from shared.settings.limits import Limits

Amount = Literal["tokens_per_day", "cost_per_month", "live_turns", "turns_per_minute", "note_bytes"]

_BUDGETS: tuple[Amount, ...] = ("tokens_per_day", "cost_per_month")
# For each limit: the error's code, and what it says. `who` is "You" or "Your organisation".
_REFUSALS: dict[Amount, tuple[str, str]] = {
    "tokens_per_day": ("token_limit", "{who} may use {limit:,} tokens a day. Try again after midnight UTC."),
    "cost_per_month": (
        "cost_limit",
        "{who} may spend {limit:,.10g} a month. Try again on {resets_at:%Y-%m-%d} (UTC).",
    ),
    "live_turns": (
        "live_turn_limit",
        "{who} may have {limit:,} answers under way at once. Try again when one has ended.",
    ),
    "turns_per_minute": ("rate_limit", "{who} may send {limit:,} messages a minute. Try again in {wait} s."),
    "note_bytes": (
        "notes_full",
        "{who} may store {limit:,} bytes of notes, their revisions and attachments. "
        "Purge some notes or chats to make room, and try again. A deleted note keeps its space.",
    ),
}


@dataclass(frozen=True, slots=True)
class Quota:
    """A set of limits. None sets no limit."""

    tokens_per_day: int | None = None
    cost_per_month: float | None = None
    live_turns: int | None = None
    turns_per_minute: int | None = None
    note_bytes: int | None = None
    models: list[str] | None = None

    @classmethod
    def of(cls, settings: Limits) -> Self:
        """Gives the turns and tokens of a user for whom the operator has set nothing else."""
        return cls(
            tokens_per_day=settings.user_tokens_per_day,
            live_turns=settings.user_live_turns,
            turns_per_minute=settings.user_turns_per_minute,
        )


@dataclass(frozen=True, slots=True)
class QuotaUsage:
    """One limit of one account, and how much of it is used."""

    name: Amount
    limit: float
    used: float
    whole_org: bool
    # The variable of the setting that the limit comes from, unless it was set through the API.
    setting: str | None
    # When time alone gives some of it back, if it does.
    resets_at: datetime | None
    now: datetime

    @property
    def left(self) -> float:
        return max(self.limit - self.used, 0)

    def refusal(self) -> ApiError:
        code, template = _REFUSALS[self.name]
        wait = max(1, math.ceil(((self.resets_at or self.now) - self.now).total_seconds()))
        who = "Your organisation" if self.whole_org else "You"
        message = template.format(who=who, limit=self.limit, resets_at=self.resets_at, wait=wait)
        scope = "org" if self.whole_org else "user"
        if self.name == "note_bytes":
            return TooLarge(code, message, setting=self.setting, scope=scope)
        resets_at = self.resets_at and self.resets_at.isoformat().replace("+00:00", "Z")
        return OverLimit(
            code, message, retry_after=wait, setting=self.setting, scope=scope, resets_at=resets_at
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Account:
    """The limits that were set for an owner or for a whole organisation, and what it has used of each."""

    whole_org: bool
    by_operator: Quota
    by_admin: Quota
    # By the database's clock, as the counters are.
    now: datetime
    tokens_per_day: int
    cost_per_month: float
    # These are counted only by those who check them.
    live_turns: int = 0
    turns_per_minute: int = 0
    oldest_start: datetime | None = None
    note_bytes: int = 0

    def meter(self, name: Amount, defaults: Quota) -> QuotaUsage | None:
        """Gives the limit in force. The operator's replaces the setting, and an admin's only lowers it."""
        limit, setting = getattr(self.by_operator, name), None
        if limit is None and not self.whole_org:
            limit, setting = getattr(defaults, name), f"ANABRANCH_USER_{name.upper()}"
        if (lowered := getattr(self.by_admin, name)) is not None and (limit is None or lowered < limit):
            limit, setting = lowered, None
        if limit is None:
            return None
        return QuotaUsage(
            name, limit, getattr(self, name), self.whole_org, setting, self._reset(name), self.now
        )

    def _reset(self, name: Amount) -> datetime | None:
        now = self.now.astimezone(UTC)
        midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
        oldest = self.oldest_start and self.oldest_start.astimezone(UTC)
        resets: dict[Amount, datetime | None] = {
            "tokens_per_day": midnight + timedelta(days=1),
            "cost_per_month": (midnight.replace(day=1) + timedelta(days=31)).replace(day=1),
            "turns_per_minute": oldest and oldest + timedelta(minutes=1),
        }
        return resets.get(name)


def meters(accounts: Iterable[Account], defaults: Quota, *names: Amount) -> Iterator[QuotaUsage]:
    found = (account.meter(name, defaults) for account in accounts for name in names)
    return (meter for meter in found if meter)


def spent_budget(accounts: Iterable[Account], settings: Limits, share: float = 1) -> QuotaUsage | None:
    """Finds a budget of which this share is used. Of several it gives the one that resets last."""
    budgets = meters(accounts, Quota.of(settings), *_BUDGETS)
    spent = (meter for meter in budgets if meter.used >= share * meter.limit)
    return max(spent, key=lambda meter: meter.resets_at or meter.now, default=None)


def allowed_models(accounts: Sequence[Account], settings: Settings) -> list[str] | None:
    """Gives the models that the accounts may call, or None for all.

    A model must be on each of their lists and, under a cost budget, have prices.
    """
    lists = [set(each.models) for each in _allowances(accounts) if each.models is not None]
    if _has_cost_budget(accounts) and (unpriced := unpriced_models(settings)):
        lists.append({settings.model or "", *settings.models} - {"", *unpriced})
    return sorted(set.intersection(*lists)) if lists else None


def unpriced_models(settings: Settings) -> set[str]:
    """Gives the models whose cost is unknown. The offline model costs nothing."""
    priced = {name for name, model in settings.models.items() if model.prices}
    return {settings.model or OFFLINE, *settings.models} - priced - {OFFLINE}


def refusal_of_call(accounts: Sequence[Account], model: str, settings: Settings) -> ApiError | None:
    """Says why a live turn may not call this model now, if it may not."""
    if spent := spent_budget(accounts, settings):
        metrics.BUDGET_STOPS.labels("turn").inc()
        return spent.refusal()
    return refusal_of_model(accounts, model, settings)


def refusal_of_model(accounts: Sequence[Account], model: str, settings: Settings) -> ApiError | None:
    """Says why the accounts may not use this model, if they may not."""
    allowed = allowed_models(accounts, settings)
    if allowed_among([model], allowed):
        return None
    if _has_cost_budget(accounts) and model in unpriced_models(settings):
        cause = f"The model {model} has no prices, so your cost budget could not count its calls."
        return Forbidden("model_unpriced", f"{cause} {_what_to_choose(allowed)}")
    return _not_allowed(model, allowed)


def allowed_among(models: Iterable[str], allowed: list[str] | None) -> list[str]:
    return [name for name in models if allowed is None or name in allowed]


def choose_model(choices: list[str], allowed: list[str] | None) -> str:
    """Gives the first of the choices that is allowed, and refuses if none is."""
    if usable := allowed_among(choices, allowed):
        return usable[0]
    raise _not_allowed(choices[0], allowed)


def _not_allowed(model: str, allowed: list[str] | None) -> Forbidden:
    return Forbidden("model_not_allowed", f"You may not use the model {model}. {_what_to_choose(allowed)}")


def _what_to_choose(allowed: list[str] | None) -> str:
    return f"Choose from: {', '.join(allowed)}." if allowed else "Ask an admin for a model."


def _allowances(accounts: Iterable[Account]) -> list[Quota]:
    return [each for account in accounts for each in (account.by_operator, account.by_admin)]


def _has_cost_budget(accounts: Iterable[Account]) -> bool:
    return any(each.cost_per_month is not None for each in _allowances(accounts))
