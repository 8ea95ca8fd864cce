"""The tools that reach a user's notes.

The note tools reach only the folders in the agent's `notes` setting, and the user can undo what a turn
changed with them.

Overwriting a note, deleting one or replacing text in one needs approval, except in the first
`ANABRANCH_UNASKED_NOTE_CHANGES` existing notes that a turn changes, and in notes that it created. Appending
never needs approval, but its note counts towards that number.

An agent with `search_first` searches for the question before its first model call. Readers see an ordinary
`search_notes` call, which counts as a round.
"""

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
