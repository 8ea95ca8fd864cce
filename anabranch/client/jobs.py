"""Runs a job from the terminal: starts it, transfers its file and shows progress."""

import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rich.console import Console
from rich.progress import Progress

from anabranch import terminal
from anabranch.client.api import Api, Json, ResponseError, Unreachable, describe_error
from anabranch.errors import CommandError

_POLL_SECONDS = 0.3
_OUTAGE_SECONDS = 120
_NAMES_SHOWN = 10


def export_to(api: Api, path: Path) -> None:
    job = run_and_download(api, path, "Exporting", "/v1/exports")
    terminal.show(f"Exported {_counted(job)} to {path}.")


def run_and_download(api: Api, path: Path, description: str, route: str, **request: Any) -> Json:
    """Starts a job at `route`, saves its file at `path`, and removes the job from the server."""
    if not path.parent.is_dir():
        raise CommandError(f"There is no folder {path.parent}.")
    # Download next to the target, so an unwritable folder fails early and no partial file is left.
    with TemporaryDirectory(dir=path.parent, prefix=".anabranch-") as folder, _progress_bars() as bars:
        job = _follow(api, api.call("POST", route, **request), bars, description)
        _raise_if_failed(job)
        partial, bar = Path(folder, "download"), bars.add_task("Downloading", total=job["size"])
        with api.stream("GET", f"/v1/jobs/{job['id']}/file") as response, partial.open("wb") as file:
            for chunk in response.iter_bytes():
                bars.advance(bar, file.write(chunk))
        partial.replace(path)
    api.call("DELETE", f"/v1/jobs/{job['id']}")
    return job


def import_from(api: Api, path: Path) -> None:
    with _progress_bars() as bars:
        with bars.open(path, "rb", description="Uploading") as file:
            headers = {"Content-Length": str(path.stat().st_size)}
            job = api.call(
                "POST", "/v1/imports", content=iter(lambda: file.read(2**18), b""), headers=headers
            )
        job = _follow(api, job, bars, "Importing")
    names = defaultdict(list)
    for skipped in job["skipped"]:
        names[skipped["why"]].append(skipped["name"])
    for why, count in job["skipped_counts"].items():
        terminal.remark(f"{why} ({count:,})")
        for name in names[why][:_NAMES_SHOWN]:
            terminal.remark(f"  {terminal.one_line(name)}")
        if count > _NAMES_SHOWN:
            terminal.remark(f"  and more: see GET /v1/jobs/{job['id']}")
    if job["status"] == "done" or any(job["counts"].values()):
        terminal.show(f"Imported {_counted(job)}.")
    _raise_if_failed(job)


def _follow(api: Api, job: Json, bars: Progress, description: str) -> Json:
    """Polls the job until it ends, tolerating short gateway outages. Ctrl-C cancels the job."""
    bar, path = bars.add_task(description, total=None), f"/v1/jobs/{job['id']}"
    answered_at = time.monotonic()
    try:
        while job["status"] not in ("done", "failed"):
            time.sleep(_POLL_SECONDS)
            try:
                job, answered_at = api.call("GET", path), time.monotonic()
            except (ResponseError, Unreachable) as error:
                is_outage = isinstance(error, Unreachable) or error.status >= 500
                if not is_outage or time.monotonic() - answered_at > _OUTAGE_SECONDS:
                    raise
            waiting = "Waiting for a worker" if job["status"] == "queued" else description
            bars.update(bar, description=waiting, completed=job["done"], total=job["total"] or None)
    except KeyboardInterrupt:
        api.call("DELETE", path)
        raise
    return job


def _progress_bars() -> Progress:
    console = Console(stderr=True)
    return Progress(console=console, transient=True, disable=not console.is_terminal)


def _raise_if_failed(job: Json) -> None:
    if job["error"]:
        raise CommandError(describe_error(job["error"]))


def _counted(job: Json) -> str:
    chats, messages, notes, attachments = (
        terminal.counted(job["counts"][f"{noun}s"], noun)
        for noun in ("chat", "message", "note", "attachment")
    )
    return f"{chats} with {messages}, {notes} and {attachments}"
