"""Runs a job from the terminal: starts it, transfers its file and shows progress."""

import math
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.progress import Progress

from anabranch import terminal
from anabranch.errors import CommandError
from anabranch_client import Anabranch, JobFailed
from anabranch_client.models import Job

_NAMES_SHOWN = 10


def export_to(client: Anabranch, path: Path) -> None:
    job = run_and_download(client, path, "Exporting", client.jobs.start_export)
    terminal.show(f"Exported {_counted(job)} to {path}.")


def run_and_download(client: Anabranch, path: Path, description: str, start: Callable[[], Job]) -> Job:
    """Starts a job, saves its file at `path`, and removes the job from the server."""
    if not path.parent.is_dir():
        raise CommandError(f"There is no folder {path.parent}.")
    # Download next to the target, so an unwritable folder fails early and no partial file is left.
    with TemporaryDirectory(dir=path.parent, prefix=".anabranch-") as folder, _progress_bars() as bars:
        job = _follow(client, start(), bars, description)
        _raise_if_failed(job)
        partial, bar = Path(folder, "download"), bars.add_task("Downloading", total=job.size)
        with partial.open("wb") as file:
            for chunk in client.jobs.download(job.id):
                bars.advance(bar, file.write(chunk))
        partial.replace(path)
    client.jobs.delete(job.id)
    return job


def import_from(client: Anabranch, path: Path) -> None:
    with _progress_bars() as bars:
        with bars.open(path, "rb", description="Uploading") as file:
            job = client.jobs.start_import(file)
        job = _follow(client, job, bars, "Importing")
    names = defaultdict(list)
    for skipped in job.skipped:
        names[skipped.why].append(skipped.name)
    for why, count in job.skipped_counts.items():
        terminal.remark(f"{why} ({count:,})")
        for name in names[why][:_NAMES_SHOWN]:
            terminal.remark(f"  {terminal.one_line(name)}")
        if count > _NAMES_SHOWN:
            terminal.remark(f"  and more: see GET /v1/jobs/{job.id}")
    if job.status == "done" or any(job.counts.model_dump().values()):
        terminal.show(f"Imported {_counted(job)}.")
    _raise_if_failed(job)


def _follow(client: Anabranch, job: Job, bars: Progress, description: str) -> Job:
    """Polls the job until it ends, tolerating short gateway outages. Ctrl-C cancels the job."""
    bar, job_id = bars.add_task(description, total=None), job.id
    try:
        for job in client.jobs.watch(job_id, timeout=math.inf):
            waiting = "Waiting for a worker" if job.status == "queued" else description
            bars.update(bar, description=waiting, completed=job.done, total=job.total or None)
    except KeyboardInterrupt:
        client.jobs.delete(job_id)
        raise
    return job


def _progress_bars() -> Progress:
    console = Console(stderr=True)
    return Progress(console=console, transient=True, disable=not console.is_terminal)


def _raise_if_failed(job: Job) -> None:
    if job.error:
        raise JobFailed(job, job.error)


def _counted(job: Job) -> str:
    chats, messages, notes, attachments = (
        terminal.counted(getattr(job.counts, f"{noun}s"), noun)
        for noun in ("chat", "message", "note", "attachment")
    )
    return f"{chats} with {messages}, {notes} and {attachments}"
