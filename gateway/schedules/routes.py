"""The routes with which a user manages their schedules."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field
from sqlalchemy import func, select

from gateway.bodies import JsonObject
from gateway.chats.access import own_chat
from gateway.paging import Cursor, Limit, Page
from gateway.routing import CurrentGateway, CurrentUser, api_router
from gateway.schedules import store
from gateway.schedules.pausing import BY_USER
from gateway.schedules.store import Schedule, ScheduleRun
from gateway.schedules.times import check_cron, next_time
from gateway.state import Gateway
from gateway.turns.options import MessageText, TimeZone, known_zone
from shared.accepting.agents import named_agent
from shared.db.user_lock import user_transaction
from shared.errors import Invalid
from shared.outbox import emit
from shared.settings.named_agents import DEFAULT_AGENT
from shared.sizes import check_size
from shared.users import User

router = api_router("schedules")

# A client's clock may be behind ours, and its request takes time.
_LATE_AT = timedelta(minutes=1)


def _plausible(at: datetime) -> datetime:
    if not 1970 < at.year < 9000:
        raise ValueError("is out of range")
    return at


_Cron = Annotated[str, Field(min_length=1, max_length=300)]
_At = Annotated[datetime, AfterValidator(_plausible)]
_Agent = Annotated[str, Field(min_length=1, max_length=300)]


class ScheduleCreate(JsonObject):
    message: MessageText
    cron: _Cron | None = None
    """Minute, hour, day of month, month and day of week. Give this or `at`."""
    at: _At | None = None
    """The time of a single run. Without an offset it is in `timezone`."""
    timezone: TimeZone
    """An IANA name, such as Europe/Paris."""
    agent: _Agent | None = None
    chat_id: UUID | None = None
    """Without it, each run starts a chat."""


class ScheduleChange(JsonObject):
    """What is left out stays as it is. `cron` and `at` replace each other."""

    message: MessageText | None = None
    cron: _Cron | None = None
    at: _At | None = None
    timezone: TimeZone | None = None
    agent: _Agent | None = None
    """Null removes it."""
    chat_id: UUID | None = None
    """Null removes it."""
    paused: bool | None = None


@router.post("/v1/schedules", status_code=201)
async def create_schedule(gateway: CurrentGateway, user: CurrentUser, body: ScheduleCreate) -> Schedule:
    """Creates a schedule, which sends a message as you at set times. Each run is an ordinary turn.

    A run's messages have `schedule_id` and `due_at` in their `custom_data`. A run has your limits at that
    time, and those of your stored groups that you also had when you last changed the schedule. It has no
    token, and therefore no admin rights, no groups from a JWT and no `credentials`. `input` hooks see the
    message when it is stored, and again in each run.

    When the clocks change, a fixed time such as `30 2 * * *` runs once: at the end of a skipped hour, and in
    the first pass of a doubled one. An expression whose minute or hour starts with `*` does not run in a
    skipped hour, and runs in both passes of a doubled one.

    At `ANABRANCH_USER_SCHEDULES`, a new schedule replaces the oldest one that has had its last run. If there
    is none, the response is 429 `schedule_limit`.
    """
    columns = {
        "message": await _checked_message(gateway, user, body.message, body.agent, body.chat_id),
        "agent": body.agent,
        "chat_id": body.chat_id,
    } | _rights_of(user)
    columns |= await _timing(gateway, body.cron, body.at, body.timezone)
    async with user_transaction(gateway.db, user.id) as conn:
        if body.chat_id:
            await own_chat(conn, user.id, body.chat_id, lock=True)
        await emit(conn, "schedule.changed", user.id)
        return await store.add_schedule(conn, user.id, columns, gateway.settings.user_schedules)


@router.get("/v1/schedules")
async def list_schedules(
    gateway: CurrentGateway, user: CurrentUser, limit: Limit = 50, cursor: Cursor = None
) -> Page[Schedule]:
    """Lists your schedules, newest first."""
    async with gateway.db.connection() as conn:
        return await store.list_schedules(conn, user.id, limit, cursor)


@router.get("/v1/schedules/{schedule_id}")
async def get_schedule(gateway: CurrentGateway, user: CurrentUser, schedule_id: UUID) -> Schedule:
    """Returns a schedule. If it is paused, the `code` of its `pause_reason` says why.

    - `keeps_failing`: `ANABRANCH_MAX_SCHEDULE_FAILURES` runs failed in a row.
    - `not_found`: its chat was erased, or a run found its chat in the bin or its agent gone.
    - `key_revoked`: a run found that the API key which last saved the schedule is revoked or has expired.
    - `user_disabled`: an admin disabled its user.
    - `by_user` or `imported`: its user paused or imported it. Only these two send no `schedule.paused` event.
    """
    async with gateway.db.connection() as conn:
        return await store.own_schedule(conn, user.id, schedule_id)


@router.patch("/v1/schedules/{schedule_id}")
async def change_schedule(
    gateway: CurrentGateway, user: CurrentUser, schedule_id: UUID, body: ScheduleChange
) -> Schedule:
    """Changes, pauses or resumes a schedule.

    A paused schedule stays paused until you send `{"paused": false}`, and then continues from its next due
    time. If its chat is gone, also send another `chat_id`, or null.
    """
    async with gateway.db.connection() as conn:
        old = await store.own_schedule(conn, user.id, schedule_id)
    columns = body.model_dump(include={"agent", "chat_id"}, exclude_unset=True) | _rights_of(user)
    agent, chat_id = columns.get("agent", old.agent), columns.get("chat_id", old.chat_id)
    resumes = old.paused and body.paused is False
    if body.message:
        columns["message"] = await _checked_message(gateway, user, body.message, agent, chat_id)
    elif body.agent or resumes:
        await _checked_message(gateway, user, "", agent, chat_id)
    cron, at = (body.cron, body.at) if body.cron or body.at else (old.cron, old.at)
    timezone = body.timezone or old.timezone
    if resumes or (cron, at, timezone) != (old.cron, old.at, old.timezone):
        columns |= await _timing(gateway, cron, at, timezone)
    if resumes:
        columns |= {"pause_reason": None, "failures": 0}

    async with gateway.db.transaction() as conn:
        if chat_id and (body.chat_id or resumes):
            await own_chat(conn, user.id, chat_id, lock=True)
        stored = await store.own_schedule(conn, user.id, schedule_id, lock=True)
        if body.paused or (stored.paused and not resumes):
            columns |= {"next_at": None, "pause_reason": stored.pause_reason or BY_USER}
        await emit(conn, "schedule.changed", user.id)
        return await store.change_schedule(conn, schedule_id, columns)


@router.delete("/v1/schedules/{schedule_id}", status_code=204)
async def delete_schedule(gateway: CurrentGateway, user: CurrentUser, schedule_id: UUID) -> None:
    """Deletes a schedule and the record of its runs. Its chats stay, and a turn under way goes on.

    A run that has just come due may still start.
    """
    async with gateway.db.transaction() as conn:
        await store.delete_schedule(conn, user.id, schedule_id)
        await emit(conn, "schedule.changed", user.id)


@router.get("/v1/schedules/{schedule_id}/runs")
async def list_schedule_runs(
    gateway: CurrentGateway, user: CurrentUser, schedule_id: UUID, limit: Limit = 50, cursor: Cursor = None
) -> Page[ScheduleRun]:
    """Lists a schedule's runs, newest first.

    Each due time starts at most one turn, whichever process dies. A run's `status` is that of its turn,
    except in these cases:

    - If the previous run has not ended, as when it waits for an approval, the run is `skipped`.
    - If the turn is refused, as when a budget is spent or a hook blocks the message, the run is `failed`,
      with a `reason` and no turn.

    Runs that were missed in an outage become one, whose `due_at` is the first that was missed. A run whose
    chat is busy is queued behind the live turn. A run starts late while half of the user's or the
    organisation's `live_turns` or `turns_per_minute` is used, so that the other half stays free for people.
    It also starts late while the workers are busier than `ANABRANCH_SCHEDULE_WORKER_SHARE`; for that count,
    gateways need the workers' `ANABRANCH_WORKER_TURNS`. Organisations with runs due get equal shares.
    """
    async with gateway.db.connection() as conn:
        await store.own_schedule(conn, user.id, schedule_id)
        return await store.list_runs(conn, schedule_id, limit, cursor)


def _rights_of(user: User) -> dict[str, Any]:
    """Returns the columns that keep a schedule's runs within the rights of whoever last saved it."""
    return {"key_id": user.key_id, "groups": user.groups}


async def _checked_message(
    gateway: Gateway, user: User, message: str, agent: str | None, chat_id: UUID | None
) -> str:
    """Returns the message as the agent's `input` hooks leave it. Raises if a run could not use the agent."""
    check_size("A schedule's message", message, gateway.settings, "max_schedule_message_bytes")
    catalogue = await gateway.catalogues.current(user.org)
    profile = await named_agent(
        gateway.catalogues, catalogue, replace(user, admin=False), agent or DEFAULT_AGENT
    )
    return await gateway.screen_for(user, profile, chat_id).text("input", message)


async def _timing(gateway: Gateway, cron: str | None, at: datetime | None, timezone: str) -> dict[str, Any]:
    """Checks when a schedule is to run, and returns the columns that say so."""
    if (cron is None) == (at is None):
        raise Invalid("invalid_request", "Give either `cron` or `at`.")
    try:
        # That of an imported schedule has not been checked yet.
        known_zone(timezone)
    except ValueError as error:
        raise Invalid("invalid_request", f"`timezone` {error}.") from None
    async with gateway.db.connection() as conn:
        now: datetime = (await conn.execute(select(func.now()))).scalar_one()
    if at:
        at = at.replace(tzinfo=at.tzinfo or ZoneInfo(timezone)).astimezone(UTC)
        if at < now - _LATE_AT:
            raise Invalid("invalid_request", "`at` has passed. Give a time in the future.")
    if cron:
        # The search for a rare date goes through centuries.
        await asyncio.to_thread(check_cron, cron, now, gateway.settings.min_schedule_interval_seconds)
    next_at = next_time(cron, timezone, now) if cron else at
    return {"cron": cron, "at": at, "timezone": timezone, "next_at": next_at, "claimed_until": None}
