"""Splits the bytes of a server-sent event stream into events."""

from typing import NamedTuple

from anabranch_client.errors import AnabranchError

# A `reset` holds a whole answer with its tool results.
_LONGEST_EVENT = 64 * 2**20


class Frame(NamedTuple):
    id: str | None
    data: bytes


class FrameReader:
    """Reads one response. An event counts only once its blank line has come, so a cut one is never seen."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data = bytearray()
        self._id: str | None = None

    def feed(self, chunk: bytes) -> list[Frame]:
        frames = []
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            line, self._line = (self._line + end).removesuffix(b"\r"), bytearray()
            if line.startswith(b"data:"):
                self._data += line[5:] + b"\n"
            elif line.startswith(b"id:"):
                self._id = line[3:].strip().decode(errors="replace")
            elif not line and self._data:
                frames.append(Frame(self._id, bytes(self._data)))
                self._data.clear()
        self._line += rest
        if len(self._line) + len(self._data) > _LONGEST_EVENT:
            raise AnabranchError("bad_response", f"An event is longer than {_LONGEST_EVENT:,} bytes.")
        return frames
