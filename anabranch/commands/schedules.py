"""The commands with which a user manages their own schedules."""

from contextlib import AbstractContextManager
from datetime import datetime
from typing import TYPE_CHECKING, Annotated
from uuid import UUID

import typer

from anabranch import terminal

if TYPE_CHECKING:
    from anabranch_client import Anabranch
    from anabranch_client.models import Schedule

app = typer.Typer(help="Send messages at set times.", no_args_is_help=True)

_Id = Annotated[UUID, typer.Argument(metavar="ID", help="Its id from `list`.")]


@app.command()
def create(
    message: Annotated[str, typer.Argument(metavar="MESSAGE")],
    timezone: Annotated[str, typer.Option(help="An IANA name, such as Europe/Paris.")],
    cron: Annotated[str | None, typer.Option(help="When it repeats, such as '0 9 * * MON-FRI'.")] = None,
    at: Annotated[str | None, typer.Option(help="When it runs once, such as 2030-01-31T09:00.")] = None,
    agent: Annotated[str | None, typer.Option(help="The agent that answers.")] = None,
    chat: Annotated[UUID | None, typer.Option(help="Continue this chat. Else each run starts one.")] = None,
) -> None:
    """Add a schedule, and print it as `list` does."""
    with _connect() as client:
        _show(client.schedules.create(message, timezone, cron=cron, at=at, agent=agent, chat_id=chat))


@app.command("list")
def list_() -> None:
    """Print each schedule's id, next run (UTC) or reason for its pause, times and message."""
    with _connect() as client:
        for schedule in client.schedules.list():
            _show(schedule)


@app.command()
def runs(schedule_id: _Id) -> None:
    """Print each run's due time (UTC), status, turn and reason, newest first."""
    with _connect() as client:
        for run in client.schedules.runs(schedule_id):
            reason = terminal.one_line(run.reason.message, 200) if run.reason else None
            terminal.show("  ".join(filter(None, [_time(run.due_at), run.status, run.turn_id, reason])))


@app.command()
def pause(schedule_id: _Id) -> None:
    """Stop a schedule until it is resumed."""
    with _connect() as client:
        _show(client.schedules.update(schedule_id, paused=True))


@app.command()
def resume(schedule_id: _Id) -> None:
    """Let a paused schedule run again, from its next due time."""
    with _connect() as client:
        _show(client.schedules.update(schedule_id, paused=False))


@app.command()
def delete(schedule_id: _Id) -> None:
    """Delete a schedule. Its chats stay."""
    with _connect() as client:
        client.schedules.delete(schedule_id)
    terminal.remark("Deleted.")


def _connect() -> AbstractContextManager["Anabranch"]:
    from anabranch.client.connection import connect

    return connect()


def _show(schedule: "Schedule") -> None:
    if schedule.pause_reason:
        state = f"paused ({schedule.pause_reason.code})"
    else:
        state = _time(schedule.next_at) if schedule.next_at else "finished"
    times = f"{schedule.cron} {schedule.timezone}" if schedule.cron else "once"
    message = terminal.one_line(schedule.message, 60)
    terminal.show(f"{schedule.id}  {state}  {terminal.one_line(times, 60)}  {message}")


def _time(moment: datetime) -> str:
    return moment.isoformat().replace("+00:00", "Z")
