"""Runs the readers of files in a child process, and words what went wrong there for the file's owner."""

from collections.abc import Callable

from indexer.child import Arguments, Child, ChildDied, ChildError, ChildTimedOut, Result
from shared.errors import Invalid


class Reader:
    def __init__(self, memory_bytes: int, seconds: float, seconds_setting: str | None = None) -> None:
        self._child = Child(memory_bytes, for_imports=True)
        self.seconds = seconds
        self._seconds_setting = f" ({seconds_setting})" if seconds_setting else ""

    async def call(self, function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """Calls the function in the child. Whatever goes wrong there is raised as an `Invalid`."""
        try:
            try:
                return await self._child.call(function, *arguments, seconds=self.seconds)
            except ChildError as error:
                if not _ran_out_or_crashed(error):
                    raise
                # A fresh child gets one more try, since the cause may have been an earlier file.
                await self._child.close()
                return await self._child.call(function, *arguments, seconds=self.seconds)
        except ChildError as error:
            await self._child.close()
            raise Invalid("unreadable", self._cause(error)) from error

    async def close(self) -> None:
        await self._child.close()

    def _cause(self, error: ChildError) -> str:
        if isinstance(error, ChildTimedOut):
            return f"Reading the file took over {self.seconds:g} s{self._seconds_setting}. Split it."
        if _ran_out_or_crashed(error):
            return "The file crashed its reader or took too much memory (ANABRANCH_NOTE_READ_MEMORY_BYTES)."
        return f"The file is damaged, or is not of the type that its name says ({error})."


def _ran_out_or_crashed(error: ChildError) -> bool:
    return isinstance(error, ChildDied) or str(error) == "MemoryError"
