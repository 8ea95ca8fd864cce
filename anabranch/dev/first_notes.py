"""Loads the initial notes for `anabranch dev`: the user's folder, or a few samples on the first run."""

from pathlib import Path

from anabranch import terminal
from anabranch.client.connection import connect_to
from anabranch.client.note_sync import NoteSync, StillIndexing
from anabranch.local.state import DevState

SAMPLES = Path(__file__).parent.parent / "samples"
# Startup waits at most this long for a large folder or a slow download of the embedding model.
_INDEX_SECONDS = 30


def load_notes(dev: DevState, folder: Path | None, *, first_run: bool) -> None:
    if not (folder or first_run):
        return
    terminal.remark(f"Indexing {folder or 'a few sample notes'}")
    with connect_to(dev.url, dev.key) as client:
        job = NoteSync(client, folder or SAMPLES)
        if not folder and job.has_stored_notes:
            return
        job.upload()
        try:
            (job.wait_for_index if folder else job.wait_for_keywords)(_INDEX_SECONDS)
        except StillIndexing as error:
            terminal.remark(str(error))
        if folder or job.problems:
            job.report()
