"""The routes that show and set the limits of an organisation or of a user.

A member must be within both their own limits and their organisation's, which all members share. A user's
defaults are the `ANABRANCH_USER_…` settings, and an organisation has no limits until the operator sets some.
For the notes in `@org/`, the organisation's limits apply or, where it has none, those of one user.

| Limit | When it is reached |
|---|---|
| `tokens_per_day` | 429 `token_limit` |
| `cost_per_month` | 429 `cost_limit` |
| `live_turns` | 429 `live_turn_limit` |
| `turns_per_minute` | 429 `rate_limit` |
| `note_bytes` | 413 `notes_full` |
| `models` | 403 `model_not_allowed`. The list also binds fallbacks and handoffs |

A 429 has the fields `limit`, `used`, `resets_at`, `scope` and `set_by`, and the header `Retry-After` unless
the limit is 0.

The first two limits are budgets. A budget is checked before each model call, against the calls that have
ended, so it can be exceeded by the calls in flight, which `live_turns` bounds. The other limits are exact. To
keep them so, an organisation with a limit on turns has its turns accepted one at a time, and one with
`note_bytes` has its files stored one at a time.

When a budget is spent, a running turn ends with an `error` before its next model call. Search goes by
keywords if the embedder is a remote API, and skips a reranker that has a price. Remote embedding of notes
already stops at 80% of a budget, so that a large upload leaves room for turns: the notes are stored, are
found by keywords and stay `pending`. The local embedder, chat titles and the notes in `common/` use no
budget.

Under a cost budget, a model without `prices` cannot be used, even as a default or a fallback (403
`model_unpriced`). Give a free model prices of 0. An embedder or a reranker without a price counts as free.
"""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema
from sqlalchemy import select
from sqlalchemy.dialects.postgresql import insert

from gateway.auth.authenticator import User
from gateway.bodies import JsonObject
from gateway.limits.remaining import LimitsInForce, read_limits_in_force
from gateway.routing import (
    CurrentGateway,
    CurrentUser,
    NamedOrg,
    api_router,
    org_in_reach,
    require_admin,
    require_operator,
)
from gateway.state import Gateway
from shared import audit
from shared.db.limit_tables import allowances
from shared.db.owner_check import is_known
from shared.errors import Invalid
from shared.limits.quotas import has_prices
from shared.notes.tasks import end_wait_for_budget, wake_indexer
from shared.outbox import emit, emit_to_members
from shared.owners import name_of, org_key, org_of, owner_key
from shared.settings.models import ModelSettings
from shared.text import to_json

router = api_router("limits")

# The largest whole number that every JSON client holds exactly.
_MOST = 2**53 - 1
_Count = Annotated[int, Field(ge=0, le=_MOST, strict=True)]


class NewLimits(JsonObject):
    """Replaces the limits that were set before. A field that is null or left out sets none."""

    tokens_per_day: _Count | None = None
    """The tokens of answers, summaries and embeddings in a UTC day."""
    cost_per_month: Annotated[float, Field(ge=0, le=_MOST, strict=True)] | None = None
    """Their cost in a UTC month, by the prices in the settings. A model without prices is then refused."""
    live_turns: _Count | None = None
    """The turns that are queued or running."""
    turns_per_minute: _Count | None = None
    """The turns that may start in any minute."""
    note_bytes: _Count | None = None
    """The bytes of notes, their revisions and attachments."""
    models: Annotated[list[str], Field(max_length=1000)] | None = None
    """The models that may be called."""
    # Ignored, so that what was read can be changed and sent back.
    in_force: SkipJsonSchema[Any] = Field(None, exclude=True)
    known: SkipJsonSchema[Any] = Field(None, exclude=True)


@dataclass(frozen=True, slots=True, kw_only=True)
class SetLimits:
    """The limits that the caller's PUT would replace, and `in_force`, the result of all that apply."""

    tokens_per_day: int | None = None
    cost_per_month: float | None = None
    live_turns: int | None = None
    turns_per_minute: int | None = None
    note_bytes: int | None = None
    models: list[str] | None = None
    in_force: LimitsInForce
    known: bool
    """False for a user or an organisation that was never seen, whose id may be misspelt."""


@router.get("/v1/orgs/{org:path}/limits")
async def get_org_limits(gateway: CurrentGateway, user: CurrentUser, org: str) -> SetLimits:
    """Returns the limits that an organisation's members share. For its admins and the operator."""
    require_admin(user, "read an organisation's limits")
    org_in_reach(user, org)
    return await _read(gateway, user, org_key(org))


@router.put("/v1/orgs/{org:path}/limits")
async def set_org_limits(gateway: CurrentGateway, user: CurrentUser, org: str, body: NewLimits) -> SetLimits:
    """Sets the limits that an organisation's members share. For the operator.

    The body replaces what was set before, so `{}` clears the limits. They apply from the next model call on,
    on every gateway. A cost budget gets 422 `model_unpriced` if a model in `models` has no prices, or if no
    model at all has any.
    """
    require_operator(user, "set an organisation's limits")
    return await _set(gateway, user, org_key(org), body)


@router.get("/v1/users/{user_id:path}/limits")
async def get_user_limits(
    gateway: CurrentGateway, user: CurrentUser, user_id: str, org: NamedOrg = None
) -> SetLimits:
    """Returns a user's limits. For admins."""
    require_admin(user, "read a user's limits")
    return await _read(gateway, user, owner_key(user_id, org_in_reach(user, org)))


@router.put("/v1/users/{user_id:path}/limits")
async def set_user_limits(
    gateway: CurrentGateway, user: CurrentUser, user_id: str, body: NewLimits, org: NamedOrg = None
) -> SetLimits:
    """Sets a user's limits. The operator can replace the defaults, and an admin can only lower a limit.

    The organisation's limits apply as well.

    The body replaces what the same role set before, so `{}` clears it. Limits can be set before a user is
    first seen; the reply then has `known: false`.
    """
    require_admin(user, "set a user's limits")
    return await _set(gateway, user, owner_key(user_id, org_in_reach(user, org)), body)


async def _read(gateway: Gateway, user: User, owner: str) -> SetLimits:
    column = allowances.c.by_operator if user.operator or not name_of(owner) else allowances.c.by_admin
    async with gateway.db.connection() as conn:
        chosen = await conn.scalar(select(column).where(allowances.c.owner == owner))
        in_force = await read_limits_in_force(conn, owner, gateway.settings)
        return SetLimits(**chosen or {}, in_force=in_force, known=await is_known(conn, owner))


async def _set(gateway: Gateway, user: User, owner: str, body: NewLimits) -> SetLimits:
    models = (await gateway.catalogues.current(org_of(owner))).models
    if unknown := [name for name in body.models or () if name not in models]:
        message = f"There is no model {unknown[0][:200]}. Choose from: {', '.join(models)}."
        raise Invalid("unknown_model", message)
    if body.cost_per_month is not None:
        _check_prices(models, body.models)
    limits, name, org = body.model_dump(exclude_none=True), name_of(owner), org_of(owner)
    layer = {"by_operator" if user.operator else "by_admin": limits}
    async with gateway.db.transaction() as conn:
        await end_wait_for_budget(conn, owner)
        row = insert(allowances).values(owner=owner, **layer)
        await conn.execute(row.on_conflict_do_update(index_elements=["owner"], set_=layer))
        action = "user.limits" if name else "org.limits"
        await audit.record(conn, user.id, action, f"{name or org} {to_json(limits)}", org=org)
        if name:
            await emit(conn, "account.changed", owner)
        else:
            await emit_to_members(conn, "account.changed", org)
    await wake_indexer(gateway.backends)
    return await _read(gateway, user, owner)


def _check_prices(models: dict[str, ModelSettings], listed: list[str] | None) -> None:
    """Rejects a cost budget if a listed model has no prices, or if no model at all has any."""
    unpriced = {name for name, model in models.items() if not has_prices(name, model)}
    needed = listed or (models if unpriced.issuperset(models) else ())
    if names := [name for name in needed if name in unpriced]:
        message = (
            f"A cost budget cannot count calls to {', '.join(names)}. Set `prices` for each model first."
        )
        raise Invalid("model_unpriced", message)
