"""Shows admins users' ratings of answers, with their comments but without any text of the chats."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from fastapi import Request, Response
from sqlalchemy import Select, func, select, tuple_

from gateway.paging import Cursor, Limit, Page, decode_cursor, page_of
from gateway.reports.grouping import GroupBy, Key, after_group, dimensions_for
from gateway.reports.spreadsheets import ALSO_CSV, MAX_ROWS, Format, csv_file
from gateway.reports.usage import Moment
from gateway.routing import CurrentGateway, CurrentUser, NamedOrg, api_router, org_in_reach, require_admin
from shared.accepting.agents import VersionNumber
from shared.chats.views import Rating
from shared.db.owner_columns import in_org, name_in, org_in
from shared.db.rows import from_row
from shared.db.tables import chat_messages, chats, feedback
from shared.settings.named_agents import AgentSource

router = api_router("usage")

Dimension = Literal["org", "agent", "agent_version", "agent_source", "model"]

_ORDER = (feedback.c.rated_at, feedback.c.message_id)
_RATINGS = (
    select(
        feedback.c.rated_at.label("at"),
        org_in(chats.c.user_id).label("org"),
        name_in(chats.c.user_id).label("user"),
        *chat_messages.c["agent", "agent_version", "agent_source"],
        chat_messages.c.model_id.label("model"),
        *feedback.c["rating", "comment"],
        chats.c.uid.label("chat_id"),
        chat_messages.c.uid.label("message_id"),
        chat_messages.c.turn_id,
        feedback.c.share,
    )
    .select_from(feedback.join(chat_messages).join(chats))
    .where(chat_messages.c.deleted_at.is_(None), chats.c.deleted_at.is_(None))
    # An answer without a turn was not given here: it was imported, or came in a client's history.
    .where(chat_messages.c.turn_id.is_not(None))
    .order_by(*(column.desc() for column in _ORDER))
)


@dataclass(slots=True)
class RatedAnswer:
    at: datetime
    org: str | None
    user: str
    agent: str | None
    agent_version: int | None
    agent_source: AgentSource | None
    model: str | None
    rating: Rating
    comment: str | None
    chat_id: UUID
    message_id: UUID
    turn_id: UUID
    share: bool
    """Whether the user lets admins inspect and replay the turn."""


@dataclass(slots=True)
class RatingGroup:
    keys: dict[str, Key]
    key: Key
    """The first of `keys`."""
    up: int
    down: int


@router.get("/v1/feedback", response_model=Page[RatedAnswer | RatingGroup], responses=ALSO_CSV)
async def list_feedback(
    request: Request,
    gateway: CurrentGateway,
    user: CurrentUser,
    org: NamedOrg = None,
    rating: Rating | None = None,
    share: bool | None = None,
    agent: str | None = None,
    agent_version: VersionNumber | None = None,
    model: str | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    group_by: GroupBy[Dimension] = [],  # noqa: B006  (FastAPI copies it)
    format: Format = "json",
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[RatedAnswer] | Page[RatingGroup] | Response:
    """Lists ratings, the newest first: in an admin's organisation, or for the operator everywhere.

    With `group_by` it counts them instead.

    Ratings of deleted messages and chats are left out. `format=csv` works as it does for `GET /v1/usage`.
    """
    require_admin(user, "read users' feedback")
    equal = {
        feedback.c.rating: rating,
        feedback.c.share: share,
        chat_messages.c.agent: agent,
        chat_messages.c.agent_version: agent_version,
        chat_messages.c.model_id: model,
    }
    query = _RATINGS.where(*(column == value for column, value in equal.items() if value is not None))
    if org := org_in_reach(user, org):
        query = query.where(in_org(chats, org))
    if since:
        query = query.where(feedback.c.rated_at >= since)
    if until:
        query = query.where(feedback.c.rated_at < until)
    if group_by:
        dimensions = dimensions_for(group_by, across_orgs=org is None)
        async with gateway.fair_share.connection(request, user.id) as conn:
            counts = _counts(query, dimensions, cursor)
            found = await conn.execute(counts.limit(1 + (MAX_ROWS if format == "csv" else limit)))
        if format == "csv":
            return await csv_file("feedback", list(found.keys()), found.mappings().all())
        groups = [
            RatingGroup(dict(zip(dimensions, keys, strict=True)), keys[0], up, down)
            for *keys, up, down in found
        ]
        return page_of(groups, limit, lambda group: list(group.keys.values()))
    if cursor:
        query = query.where(tuple_(*_ORDER) < decode_cursor(cursor, tuple[datetime, int]))
    query = query.add_columns(feedback.c.message_id.label("row_id"))
    async with gateway.fair_share.connection(request, user.id) as conn:
        found = await conn.execute(query.limit(1 + (MAX_ROWS if format == "csv" else limit)))
    if format == "csv":
        return await csv_file("feedback", _RATINGS.selected_columns.keys(), found.mappings().all())
    page = page_of(list(found), limit, lambda row: (row.at, row.row_id))
    return Page([from_row(row, RatedAnswer) for row in page.items], page.next_cursor)


def _counts(
    ratings: Select[*tuple[Any, ...]], dimensions: list[str], cursor: str | None
) -> Select[*tuple[Any, ...]]:
    """Returns a query for each group's keys, followed by its numbers of ratings up and down."""
    rated = ratings.order_by(None).subquery().c
    keys = [rated[name] for name in dimensions]
    counts = (func.count().filter(rated.rating == each).label(each) for each in ("up", "down"))
    query = select(*keys, *counts).group_by(*keys).order_by(*keys)
    return query.where(after_group(cursor, keys)) if cursor else query
