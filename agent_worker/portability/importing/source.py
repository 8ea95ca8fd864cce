"""Opens the file of an import, tells what it is, and gives its chats and notes.

All of this blocks, so it runs in a thread of anyio's, which asks the event loop for the file's pieces.
"""

import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from io import SEEK_CUR, SEEK_END, SEEK_SET, BufferedReader, RawIOBase
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import msgspec
from anyio import from_thread

from agent_worker.portability import layout
from agent_worker.portability.importing import chatgpt, claude
from agent_worker.portability.importing.json_items import Item, json_items
from agent_worker.portability.importing.memories import MEMORY_NAME
from agent_worker.portability.importing.schedules import SCHEDULE_NAME
from agent_worker.portability.job import Job
from shared.errors import Invalid, TooLarge
from shared.jobs import PIECE_BYTES, Skipped, read_file
from shared.settings.base import KIB, MIB
from shared.sizes import readable_size

_VENDORS_CHATS = re.compile(r"(.*/)?conversations([-_]\d+)?\.json")
_VENDORS_OTHER_DATA = re.compile(r"(.*/)?(projects|memories)\.json")
_MANIFEST = re.compile(r"([^/]+/)?manifest\.json")
# `zipfile` reads the list of a ZIP's files at one go, and then holds it at up to ten times its size.
_MAX_DIRECTORY_BYTES = 24 * MIB
_MOST_UNKNOWN_AT_THE_START = 100
_DAMAGED = "A part of it is missing or malformed."


@dataclass(slots=True)
class Entry:
    """One chat, note, memory or schedule read from the import file, or the reason why it was skipped."""

    record: layout.ChatRecord | layout.NoteRecord | layout.MemoryRecord | layout.ScheduleRecord | Skipped
    size: int = 0
    # Why parts of it are not in the record.
    left_out: list[str] = field(default_factory=list)


class ImportFile:
    def __init__(self, job: Job) -> None:
        self._settings, self._stored = job.settings, _StoredFile(job)
        self._zip: ZipFile | None = None
        self._chats: list[ZipInfo] = []
        self._notes: ZipInfo | None = None
        self._memories: ZipInfo | None = None
        # The folder that holds our own export, which is not empty if a user has zipped it again.
        self._folder = ""
        self._chats_known = self._unknown = 0
        # In bytes of JSON.
        self.done, self.total = 0, self._stored.size
        if self._stored.read(2) == b"PK":
            self._open_zip()

    def entries(self) -> Iterator[Entry]:
        if self._zip is None:
            self._stored.seek(0)
            yield from map(self._chat_from, self._items(BufferedReader(self._stored)))
        else:
            yield from self._entries_of_zip(self._zip)
        if self._unknown and not self._chats_known:
            raise _unknown_format()

    def read(self, name: str, max_bytes: int, setting: str) -> bytes:
        """Returns the bytes of a file inside an Anabranch export's ZIP, if it is within `max_bytes`."""
        entry = self._find(name)
        if self._zip is None or entry is None:
            raise Invalid("missing_file", "One of its files is missing. Import the whole ZIP.")
        if entry.file_size > max_bytes:
            raise TooLarge(
                "too_large", f"A file is over the limit of {readable_size(max_bytes)}.", setting=setting
            )
        with _reading_zip(), self._zip.open(entry) as file:
            # With a length, so that a file which understates its size is not unpacked beyond it.
            return file.read(entry.file_size + 1)

    def _open_zip(self) -> None:
        self._stored.longest_read = _MAX_DIRECTORY_BYTES
        with _reading_zip():
            self._zip = ZipFile(self._stored)
        self._stored.longest_read = self._stored.size
        entries = [entry for entry in self._zip.infolist() if not entry.filename.startswith("__MACOSX/")]
        if sum(entry.file_size for entry in entries) > (most := self._settings.max_import_unpacked_bytes):
            message = f"The ZIP unpacks to over {readable_size(most)}. Import its files one by one."
            raise TooLarge("too_large", message, setting="ANABRANCH_MAX_IMPORT_UNPACKED_BYTES")
        # `zipfile` unpacks the other methods without a bound on memory.
        if any(
            each.compress_type not in (ZIP_STORED, ZIP_DEFLATED) or each.flag_bits & 1 for each in entries
        ):
            raise Invalid("unsupported_zip", "The ZIP has a password, or is not compressed with Deflate.")
        manifests = sorted((each.filename for each in entries if _MANIFEST.fullmatch(each.filename)), key=len)
        if manifests and self._is_our_manifest(manifests[0]):
            self._folder = manifests[0].removesuffix(layout.MANIFEST)
            # Parents come before their sub-agents' chats, in whatever order the ZIP has them.
            self._chats = [
                entry
                for folder in (layout.CHATS, layout.CHILD_CHATS)
                for entry in entries
                if re.fullmatch(re.escape(self._folder + folder) + r"[^/]+\.json", entry.filename)
            ]
            self._notes, self._memories = self._find(layout.NOTES), self._find(layout.MEMORIES)
        else:
            self._chats = [entry for entry in entries if _VENDORS_CHATS.fullmatch(entry.filename)]
            if not self._chats:
                message = (
                    "The ZIP has no conversations.json. If it holds other ZIPs, import each of those. "
                    "Of Claude's downloads, the chats are in conversations-000.zip."
                )
                raise Invalid("unknown_format", message)
        self.total = sum(entry.file_size for entry in [*self._chats, self._memories, self._notes] if entry)

    def _is_our_manifest(self, name: str) -> bool:
        try:
            manifest = msgspec.json.decode(self.read(name, 64 * KIB, ""), type=layout.Manifest)
        except (msgspec.DecodeError, TooLarge):
            return False
        if manifest.format == layout.FORMAT and manifest.version > layout.VERSION:
            raise Invalid("newer_format", "A later release made this export. Upgrade, and import it then.")
        return manifest.format == layout.FORMAT

    def _find(self, name: str) -> ZipInfo | None:
        try:
            return self._zip.getinfo(self._folder + name) if self._zip else None
        except KeyError:
            return None

    def _entries_of_zip(self, archive: ZipFile) -> Iterator[Entry]:
        with _reading_zip():
            for entry in self._chats:
                yield from map(self._chat_from, self._items(archive.open(entry)))
            if self._memories:
                yield from map(self._memory_from, self._items(archive.open(self._memories)))
            if self._notes:
                yield from map(self._note_from, self._items(archive.open(self._notes)))
            else:
                for name in filter(_VENDORS_OTHER_DATA.fullmatch, archive.namelist()):
                    yield Entry(Skipped(name, "Only chats are imported from another product."))
            # After the chats, which they may name.
            if schedules := self._find(layout.SCHEDULES):
                yield from map(self._schedule_from, self._items(archive.open(schedules)))

    def _items(self, file: IO[bytes]) -> Iterator[Item]:
        before = self.done
        with file:
            for item in json_items(file, self._settings.max_import_chat_bytes):
                self.done = before + file.tell()
                yield item

    def _chat_from(self, item: Item) -> Entry:
        fields = item.value if isinstance(item.value, dict) else {}
        name = _name_in(fields, "title", "name", "id", "uuid")
        if not item.is_whole:
            return self._too_large(name)
        if not fields.keys() & {"mapping", "chat_messages", "messages"}:
            if isinstance(fields.get("data_files"), list) and not self._chats_known:
                raise Invalid("unknown_format", claude.describe_manifest(fields["data_files"]))
            self._unknown += 1
            if self._unknown > _MOST_UNKNOWN_AT_THE_START and not self._chats_known:
                raise _unknown_format()
            return Entry(Skipped(name, "It is not a chat from here, ChatGPT or Claude."))
        self._chats_known += 1
        try:
            if "mapping" in fields:
                chat, left_out = chatgpt.read_chat(fields)
            elif "chat_messages" in fields:
                chat, left_out = claude.read_chat(fields)
            else:
                chat, left_out = msgspec.convert(fields, layout.ChatRecord), []
        except msgspec.ValidationError:
            return Entry(Skipped(name, _DAMAGED))
        return Entry(chat, item.size, left_out)

    def _note_from(self, item: Item) -> Entry:
        name = _name_in(item.value if isinstance(item.value, dict) else {}, "path")
        return self._record_from(item, name, layout.NoteRecord)

    def _memory_from(self, item: Item) -> Entry:
        return self._record_from(item, MEMORY_NAME, layout.MemoryRecord)

    def _schedule_from(self, item: Item) -> Entry:
        return self._record_from(item, SCHEDULE_NAME, layout.ScheduleRecord)

    def _record_from(self, item: Item, name: str, shape: Any) -> Entry:
        if not item.is_whole:
            return self._too_large(name)
        try:
            return Entry(msgspec.convert(item.value, shape), item.size)
        except msgspec.ValidationError:
            return Entry(Skipped(name, _DAMAGED))

    def _too_large(self, name: str) -> Entry:
        most = self._settings.max_import_chat_bytes
        return Entry(
            Skipped(name, f"It is over the limit of {readable_size(most)} (ANABRANCH_MAX_IMPORT_CHAT_BYTES).")
        )


class _StoredFile(RawIOBase):
    """A seekable, read-only file over an upload that is stored in pieces in Postgres."""

    def __init__(self, job: Job) -> None:
        async def fetch(position: int) -> bytes:
            async with job.db.connection() as conn:
                return await read_file(conn, job.id, position * PIECE_BYTES, PIECE_BYTES)

        self.size, self._offset = job.claim.size or 0, 0
        self.longest_read = self.size
        # A ZIP is read in two places at once: its list of notes, and their files.
        self._piece = lru_cache(maxsize=4)(lambda position: from_thread.run(fetch, position))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = SEEK_SET) -> int:
        self._offset = max(0, offset + {SEEK_SET: 0, SEEK_CUR: self._offset, SEEK_END: self.size}[whence])
        return self._offset

    def read(self, size: int = -1) -> bytes:
        end = self.size if size < 0 else min(self._offset + size, self.size)
        if end - self._offset > self.longest_read:
            raise TooLarge("too_large", "The ZIP has too many files. Import its files one by one.")
        parts = []
        while self._offset < end:
            position, start = divmod(self._offset, PIECE_BYTES)
            parts.append(self._piece(position)[start : start + end - self._offset])
            self._offset += len(parts[-1])
        return b"".join(parts)

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


@contextmanager
def _reading_zip() -> Iterator[None]:
    try:
        yield
    except (BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError):
        raise Invalid("invalid_zip", "The ZIP is damaged or cut short. Download it again.") from None


def _unknown_format() -> Invalid:
    return Invalid("unknown_format", "The file holds no chat from here, ChatGPT or Claude.")


def _name_in(fields: dict[str, Any], *keys: str) -> str:
    return next((fields[key] for key in keys if fields.get(key) and isinstance(fields[key], str)), "Untitled")
