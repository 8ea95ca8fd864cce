"""The embedded vector store: Qdrant Edge in a local folder, with one child process per collection."""

import asyncio
import fcntl
import shutil
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import structlog

from indexer.store import shard
from indexer.store.interface import Point, Scope, Scores, Values
from shared.errors import StartupError, Unavailable
from shared.process import Arguments, Caps, Child, ChildError, Result

log = structlog.get_logger()

# Any call may be the first, which loads the shard.
_CAPS = Caps(seconds=600)
# A search waits for the call before it, and so many points take about a millisecond to write.
_POINTS_IN_A_CALL = 8


class EmbeddedStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._children: defaultdict[str, Child] = defaultdict(lambda: Child(_CAPS))
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = (folder / "lock").open("w")
        except OSError as error:
            raise StartupError(f"Cannot write to {folder} (ANABRANCH_DATA_DIR): {error.strerror}.") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise StartupError(
                f"Another indexer is using {folder}. To run several, set ANABRANCH_QDRANT_URL."
            ) from None

    async def check_version(self) -> None:
        return

    async def names(self) -> list[str]:
        on_disk = await asyncio.to_thread(lambda: [each.name for each in self.folder.glob("*/")])
        return sorted({*on_disk, *self._children})

    async def holds(self, name: str) -> bool:
        if not await asyncio.to_thread((self.folder / name / "segments").is_dir):
            return False
        try:
            await self._children[name].call(shard.load, self.folder / name)
        except ChildError:
            log.warning("shard_unreadable", collection=name)
            return False
        return True

    async def create(self, name: str, size: int | None) -> None:
        await asyncio.to_thread(self.folder.mkdir, mode=0o700, parents=True, exist_ok=True)
        self._children.setdefault(name, Child(_CAPS))
        await self._call(name, shard.create, size)

    async def remove(self, name: str) -> None:
        if child := self._children.pop(name, None):
            await child.close()
        if await asyncio.to_thread((self.folder / name).exists):
            await asyncio.to_thread(shutil.rmtree, self.folder / name)

    async def upsert(self, name: str, points: list[Point]) -> None:
        for start in range(0, len(points), _POINTS_IN_A_CALL):
            await self._call(name, shard.upsert, points[start : start + _POINTS_IN_A_CALL])

    async def delete(self, name: str, ids: list[int]) -> None:
        await self._call(name, shard.delete, ids)

    async def query(self, name: str, values: Values, scope: Scope, limit: int) -> Scores:
        return await self._call(name, shard.query, values, scope, limit)

    async def ids(self, name: str, after: int, limit: int) -> list[int]:
        return await self._call(name, shard.ids, after, limit)

    async def compact(self, name: str) -> None:
        await self._call(name, shard.compact)

    async def close(self) -> None:
        for child in self._children.values():
            await child.close()
        self._lock.close()

    async def _call(
        self, name: str, function: Callable[[Path, *Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """Runs `function` in the collection's child process. Raises `Unavailable` if there is none."""
        if name not in self._children:
            raise Unavailable("The vector store")
        child = self._children[name]
        try:
            return await child.call(function, self.folder / name, *arguments)
        except ChildError as error:
            log.warning("shard_failed", call=function.__name__, kind=type(error).__name__, cause=str(error))
            raise Unavailable("The vector store") from error
