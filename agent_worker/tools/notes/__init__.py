"""The tools that reach a user's notes."""

from agent_worker.tools.notes.delete import delete_note
from agent_worker.tools.notes.listing import list_notes
from agent_worker.tools.notes.read import read_note
from agent_worker.tools.notes.search import search_notes
from agent_worker.tools.notes.write import write_note

TOOLS = [search_notes, list_notes, read_note, write_note, delete_note]
