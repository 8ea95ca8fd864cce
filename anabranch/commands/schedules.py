"""The commands with which a user manages their own schedules."""

from contextlib import closing
from typing import Annotated, Any
from uuid import UUID

import typer

from anabranch import terminal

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
    body = {"message": message, "timezone": timezone, "cron": cron, "at": at, "agent": agent}
    _show(_call("POST", json=body | {"chat_id": chat and str(chat)}))


@app.command("list")
def list_() -> None:
    """Print each schedule's id, next run (UTC) or reason for its pause, times and message."""
    for schedule in _all_items(""):
        _show(schedule)


@app.command()
def runs(schedule_id: _Id) -> None:
    """Print each run's due time (UTC), status, turn and reason, newest first."""
    for run in _all_items(f"/{schedule_id}/runs"):
        reason = run["reason"] and terminal.one_line(run["reason"]["message"], 200)
        terminal.show("  ".join(filter(None, [run["due_at"], run["status"], run["turn_id"], reason])))


@app.command()
def pause(schedule_id: _Id) -> None:
    """Stop a schedule until it is resumed."""
    _show(_call("PATCH", f"/{schedule_id}", json={"paused": True}))


@app.command()
def resume(schedule_id: _Id) -> None:
    """Let a paused schedule run again, from its next due time."""
    _show(_call("PATCH", f"/{schedule_id}", json={"paused": False}))


@app.command()
def delete(schedule_id: _Id) -> None:
    """Delete a schedule. Its chats stay."""
    _call("DELETE", f"/{schedule_id}")
    terminal.remark("Deleted.")


def _call(method: str, path: str = "", **options: Any) -> Any:
    from anabranch.client.api import connect

    with closing(connect()) as api:
        return api.call(method, f"/v1/schedules{path}", **options)


def _all_items(path: str) -> list[Any]:
    from anabranch.client.api import connect

    with closing(connect()) as api:
        return list(api.items(f"/v1/schedules{path}"))


def _show(schedule: dict[str, Any]) -> None:
    reason = schedule["pause_reason"]
    state = f"paused ({reason['code']})" if reason else schedule["next_at"] or "finished"
    times = f"{schedule['cron']} {schedule['timezone']}" if schedule["cron"] else "once"
    message = terminal.one_line(schedule["message"], 60)
    terminal.show(f"{schedule['id']}  {state}  {terminal.one_line(times, 60)}  {message}")
