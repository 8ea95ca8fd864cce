"""Reports the tokens, cost and response times of model calls, from the `ledger` table."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Literal
from uuid import UUID

from fastapi import Query, Request, Response
from pydantic import AfterValidator
from sqlalchemy import ColumnElement, Double, Text, case, exists, func, literal_column, select

from gateway.paging import Cursor, Limit, Page, encode_cursor
from gateway.reports.grouping import GroupBy, Key, after_group, dimensions_for
from gateway.reports.spreadsheets import ALSO_CSV, MAX_ROWS, Format, csv_file
from gateway.routing import CurrentGateway, CurrentUser, NamedOrg, api_router, org_in_reach, require_admin
from shared.accepting.agents import VersionNumber
from shared.chats import Usage
from shared.db.owner_columns import name_in
from shared.db.tables import chats, ledger
from shared.errors import NotFound
from shared.ledger import USAGE_COLUMNS

router = api_router("usage")

Dimension = Literal[
    "day", "hour", "org", "user", "agent", "agent_version", "agent_source", "model", "model_source", "chat"
]

_TIME_IN_UTC = func.timezone("UTC", ledger.c.created_at)
_KEYS: dict[str, ColumnElement[Any]] = {
    "day": func.to_char(_TIME_IN_UTC, "YYYY-MM-DD", type_=Text),
    "hour": func.to_char(_TIME_IN_UTC, 'YYYY-MM-DD"T"HH24":00:00Z"', type_=Text),
    "model": ledger.c.model,
    "model_source": case((ledger.c.own_model, literal_column("'org'")), else_=literal_column("'file'")),
    "chat": ledger.c.chat_uid.cast(Text),
    "user": name_in(ledger.c.user_id),
    "org": ledger.c.org,
    "agent": ledger.c.agent,
    "agent_version": ledger.c.agent_version,
    "agent_source": ledger.c.agent_source,
}
_mean_first_token = func.avg(ledger.c.first_token_ms).filter(ledger.c.status != "failed")
_FIGURES = (
    *USAGE_COLUMNS,
    func.count().label("calls"),
    func.round(func.avg(ledger.c.response_time_ms), 1).cast(Double).label("mean_response_time_ms"),
    func.round(_mean_first_token, 1).cast(Double).label("mean_first_token_ms"),
)


def _in_utc(moment: datetime) -> datetime:
    if not 1970 <= moment.year < 9999:
        raise ValueError("must be between the years 1970 and 9998")
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


Moment = Annotated[datetime, AfterValidator(_in_utc)]


@dataclass(slots=True, kw_only=True)
class UsageGroup(Usage):
    keys: dict[str, Key]
    """The group's value for each `group_by`. One is null where the calls have none, such as `chat` outside a
    chat or `user` after an erasure.
    """
    key: Key
    """The first of `keys`."""
    calls: int
    mean_response_time_ms: float | None
    mean_first_token_ms: float | None


@router.get("/v1/usage", response_model=Page[UsageGroup], responses=ALSO_CSV)
async def get_usage(
    request: Request,
    gateway: CurrentGateway,
    user: CurrentUser,
    group_by: GroupBy[Dimension] = ["day"],  # noqa: B006  (FastAPI copies it)
    since: Moment | None = None,
    until: Moment | None = None,
    chat_id: UUID | None = None,
    agent: str | None = None,
    agent_version: VersionNumber | None = None,
    model: str | None = None,
    everyone: Annotated[bool, Query(alias="all", description="Every user's calls. For admins.")] = False,
    org: NamedOrg = None,
    format: Format = "json",
    limit: Limit = 1000,
    cursor: Cursor = None,
) -> Page[UsageGroup] | Response:
    """Sums the tokens, cost and times of model calls, for each group.

    `since` is included and `until` is not, so January is `since=2026-01-01&until=2026-02-01`. Days are in
    UTC. Aborted, failed and deleted answers count, and so do summaries. `mean_first_token_ms` leaves out
    failed calls.

    With `all=true`, an admin's report covers their organisation. The operator's covers everyone, or with
    `org` one organisation. Grouping everyone by `user` also groups by `org`, since one name in two
    organisations is two users.

    With `format=csv` the report is one UTF-8 file with a byte-order mark, whatever `limit` is. Over 100,000
    rows get 413. Text that begins with `=`, `+`, `-` or `@` has a `'` put before it, so that a spreadsheet
    does not run it.
    """
    if everyone := everyone or org is not None:
        require_admin(user, "see every user's usage")
        org = org_in_reach(user, org)
    dimensions = dimensions_for(group_by, across_orgs=everyone and org is None)

    equal = {
        "user_id": None if everyone else user.id,
        "org": org,
        "chat_uid": chat_id,
        "agent": agent,
        "agent_version": agent_version,
        "model": model,
    }
    chosen = [ledger.c[name] == value for name, value in equal.items() if value is not None]
    if since:
        chosen.append(ledger.c.created_at >= since)
    if until:
        chosen.append(ledger.c.created_at < until)
    if cursor:
        chosen.append(after_group(cursor, [_KEYS[name] for name in dimensions]))
    keys = [_KEYS[name].label(name) for name in dimensions]
    query = select(*keys, *_FIGURES).where(*chosen).group_by(*keys).order_by(*keys)
    async with gateway.fair_share.connection(request, user.id) as conn:
        if chat_id and not everyone and not await conn.scalar(select(_owns_chat(user.id, chat_id))):
            raise NotFound("chat")
        found = await conn.execute(query.limit(1 + (MAX_ROWS if format == "csv" else limit)))
    rows = found.mappings().all()
    if format == "csv":
        return await csv_file("usage", list(found.keys()), rows)
    groups = [
        UsageGroup(
            keys={name: row[name] for name in dimensions},
            key=row[dimensions[0]],
            **{figure.name: row[figure.name] for figure in _FIGURES},
        )
        for row in rows[:limit]
    ]
    return Page(groups, encode_cursor(list(groups[-1].keys.values())) if len(rows) > limit else None)


def _owns_chat(user_id: str, chat_id: UUID) -> ColumnElement[bool]:
    """Tests in SQL whether the user owns the chat, or did before it was erased, as the ledger shows."""
    stored = exists().where(chats.c.uid == chat_id, chats.c.user_id == user_id)
    return stored | exists().where(ledger.c.chat_uid == chat_id, ledger.c.user_id == user_id)
