"""Writes the copy of a chat that is for people to read: the questions and answers of its active path."""

import re
from typing import IO
from urllib.parse import quote

from agent_worker.portability.layout import ChatRecord, MessageRecord

_MARKUP = re.compile(r"[\\`*_\[\]<>#&]")


class MarkdownCopy:
    def __init__(self, chat: ChatRecord, file: IO[bytes]) -> None:
        self._file = file
        self._to_the_top = "../../" if chat.deleted_at else "../"
        self._last: MessageRecord | None = None
        self._write(f"# {_as_text(chat.title or 'Untitled')}")

    def add(self, message: MessageRecord) -> None:
        """Takes each message of the tree, parents first, and writes those that are on the active path."""
        last = self._last
        if last and (message.parent_id != last.id or not message.is_active or message.deleted_at):
            return
        self._last = message
        if last and message.session_id != last.session_id:
            speaker = "You" if message.role == "user" else "Assistant"
            self._write(f"## {speaker}, {message.created_at:%Y-%m-%d %H:%M} UTC")
        if message.role in ("user", "assistant") and message.content.strip():
            self._write(message.content.strip("\n"))
        for call in message.tool_calls or ():
            self._write(f"*Used the tool {_as_text(call.function)}.*")
        for attachment in message.attachments:
            self._write(f"[{_as_text(attachment.name)}]({self._to_the_top}{quote(attachment.file or '')})")

    def _write(self, paragraph: str) -> None:
        self._file.write(f"{paragraph}\n\n".encode())


def _as_text(line: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(line.split()))
