"""Syncs a local folder to a user's notes: uploads changed files, prunes, and waits for indexing."""

import hashlib
import math
import time
from collections import Counter
from http import HTTPStatus
from pathlib import Path
from urllib.parse import quote

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from anabranch import terminal
from anabranch.client.note_folder import NoteFolder
from anabranch.errors import CommandError
from anabranch_client import Anabranch, ApiError
from anabranch_client.models import IndexStatus, NoteSummary
from shared.notes.links import usable_url
from shared.notes.paths import COMMON_FOLDER, ORG_FOLDER, normal

_STALL_SECONDS = 600
_EMBEDDER_SECONDS = 2
_POLL_SECONDS = 0.2
_NAMES_SHOWN = 8


class StillIndexing(CommandError):
    def __init__(self, index: IndexStatus) -> None:
        pending = terminal.counted(index.pending, "note")
        super().__init__(
            f"Only keywords find {pending} until the embedder works. {index.embedder_error}"
            if _only_the_embedder_is_missing(index)
            else f"The indexer still has {pending} to go, and goes on by itself. If it is stuck, see its log."
        )


class NoteSync:
    """A file's path in the folder follows `prefix` in the note's path, and `url_base` in its URL."""

    def __init__(
        self,
        client: Anabranch,
        folder: Path,
        *,
        prefix: str = "",
        url_base: str | None = None,
        readers: list[str] | None = None,
    ) -> None:
        self._client = client
        self._prefix = f"{normal(prefix).strip('/')}/".lstrip("/")
        self._url_base = url_base and usable_url(f"{url_base.rstrip('/')}/")
        if url_base and not self._url_base:
            raise CommandError("--url-base must begin with http:// or https://.")
        self._readers = None if readers is None else sorted(set(filter(None, readers)))
        self._folder = NoteFolder(folder)
        self._stored = self._notes()
        self._counts = Counter({"uploaded": 0, "unchanged": 0})
        self.problems = dict(self._folder.problems)
        self._partly_read: dict[str, str] = {}

    @property
    def has_stored_notes(self) -> bool:
        return bool(self._stored)

    def upload(self) -> None:
        with _progress_bar() as bar:
            for path, file in bar.track(self._folder.files.items(), description="Uploading"):
                try:
                    self._counts["uploaded" if self._upload_if_changed(path, file) else "unchanged"] += 1
                except OSError as error:
                    self.problems[path] = f"{error.strerror}."
                except ApiError as error:
                    if error.status == HTTPStatus.UNAUTHORIZED:
                        raise
                    self.problems[path] = str(error)

    def prune(self) -> None:
        if not self._folder.files:
            # Most likely the wrong folder, or a disk that is not mounted.
            raise CommandError(f"{self._folder.root} holds no notes, so nothing was pruned.")
        # The list includes shared notes. Prune those only if the folder has a common/ or @org/ of its own.
        shared = (COMMON_FOLDER, ORG_FOLDER) if self._client.users.me().org else (COMMON_FOLDER,)
        left_alone = tuple(
            name for name in shared if not (self._prefix or (self._folder.root / name).is_dir())
        )
        for path in filter(self._folder.lacks, self._stored):
            if path.startswith(left_alone):
                continue
            try:
                self._client.notes.delete(self._prefix + path)
                self._counts["deleted"] += 1
                terminal.remark(f"Deleted {self._prefix}{path}")
            except ApiError as error:
                not_ours = path.startswith(shared) and error.status == HTTPStatus.FORBIDDEN
                if not not_ours and error.status != HTTPStatus.NOT_FOUND:
                    self.problems[path] = str(error)

    def wait_for_keywords(self, total_seconds: float) -> None:
        """Waits until keyword search finds every note, without waiting for embeddings."""
        self._watch_index(time.monotonic() + total_seconds, with_vectors=False)

    def wait_for_index(self, total_seconds: float = math.inf) -> None:
        """Waits until indexing ends or stalls, then records files that failed or were only partly read."""
        index = self._watch_index(time.monotonic() + total_seconds)
        for path, note in self._notes().items():
            if note.status == "failed" and path in self._folder.files:
                self.problems.setdefault(path, note.error or "It could not be read.")
            elif note.unread and path in self._folder.files:
                self._partly_read[path] = note.unread
        if index.pending:
            raise StillIndexing(index)

    def report(self) -> None:
        terminal.show(f"Notes: {', '.join(f'{count} {what}' for what, count in self._counts.items())}.")
        self._report_left_out()
        if self._partly_read:
            terminal.warn(f"{terminal.counted(len(self._partly_read), 'file')} only partly read:")
        for path, unread in sorted(self._partly_read.items()):
            terminal.warn(f"  {path}: {unread}")
        if self.problems:
            terminal.warn(f"{terminal.counted(len(self.problems), 'problem')}:")
        for path, cause in sorted(self.problems.items()):
            terminal.warn(f"  {path}: {cause}")

    def _report_left_out(self) -> None:
        folder = self._folder
        if types := folder.unknown_types:
            counts = ", ".join(
                f"{count} {ending or 'with no ending'}" for ending, count in types.most_common()
            )
            terminal.show(
                f"Left out {terminal.counted(types.total(), 'file')} that no reader takes: {counts}."
            )
        for what, paths in (("what .gitignore names", folder.ignored), ("what is hidden", folder.hidden)):
            if paths:
                more = f" and {len(paths) - _NAMES_SHOWN} more" if len(paths) > _NAMES_SHOWN else ""
                terminal.show(f"Left out {what}: {', '.join(paths[:_NAMES_SHOWN])}{more}.")
        for path in folder.linked_folders:
            terminal.remark(f"Left out {path}, which is a link to a folder.")

    def _watch_index(self, end: float, *, with_vectors: bool = True) -> IndexStatus:
        with _progress_bar() as bar:
            task = bar.add_task("Indexing", total=None)
            last_seen, deadline, most = None, 0.0, 0
            while (index := self._client.notes.index_status()).pending:
                if index != last_seen:
                    patience = _EMBEDDER_SECONDS if _only_the_embedder_is_missing(index) else _STALL_SECONDS
                    last_seen, deadline = index, min(end, time.monotonic() + patience)
                if time.monotonic() > deadline or (index.keywords_only == index.pending and not with_vectors):
                    break
                most = max(most, index.pending)
                bar.update(task, total=most, completed=most - index.pending)
                time.sleep(_POLL_SECONDS)
        return index

    def _upload_if_changed(self, path: str, file: Path) -> bool:
        """Uploads the file if it, its URL or its readers differ, or it failed. Returns whether it did."""
        url = self._url_base + quote(path) if self._url_base else None
        stored = self._stored.get(path)
        with file.open("rb") as content:
            if (
                stored
                and stored.status != "failed"
                and url in (None, stored.url)
                and self._readers in (None, stored.readers)
                and hashlib.file_digest(content, "sha256").hexdigest() == stored.sha256
            ):
                return False
            content.seek(0)
            self._client.notes.put(self._prefix + path, content, url=url, readers=self._readers)
        return True

    def _notes(self) -> dict[str, NoteSummary]:
        """Returns the stored notes under the prefix, by their paths without it."""
        under = (note for note in self._client.notes.list() if note.path.startswith(self._prefix))
        return {note.path.removeprefix(self._prefix): note for note in under}


def _only_the_embedder_is_missing(index: IndexStatus) -> bool:
    return bool(index.embedder_error) and index.keywords_only == index.pending


def _progress_bar() -> Progress:
    console = Console(stderr=True)
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
