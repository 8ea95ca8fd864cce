"""The tools that reach a user's notes."""

from typing import Any

from agent_worker.tools.notes.reading import list_notes, read_note, search_notes
from agent_worker.tools.notes.writing import delete_note, edit_note, write_note
from shared.plugins.api import ToolFunction

TOOLS: list[ToolFunction[..., Any]] = [
    search_notes,
    list_notes,
    read_note,
    write_note,
    edit_note,
    delete_note,
]
