"""Splits the messages of chats into chunks for search.

An answer seldom repeats what it is about, so each of its chunks begins with a line that holds the start of
its question, as a note's chunk begins with its headings.
"""

from typing import NamedTuple

from indexer.files.chunking import cut_into_chunks
from shared.notes.paths import FileType
from shared.text import estimate_tokens

QUESTION_CHARACTERS = 200


class Said(NamedTuple):
    id: int
    role: str
    content: str
    # For an answer, the start of its question.
    question: str


def chunks_of_messages(messages: list[Said], tokens: int) -> list[tuple[int, int, str]]:
    """Returns each chunk as its message's id, its position in that message, and its text."""
    chunks = []
    for message in messages:
        lead = _lead(message.question, tokens // 4) if message.role == "assistant" else ""
        # People paste logs and code, whose comments Markdown would take for headings.
        kind: FileType = "markdown" if message.role == "assistant" else "text"
        pieces = cut_into_chunks(kind, message.content, tokens - estimate_tokens(lead))
        chunks += [(message.id, position, lead + piece) for position, piece in enumerate(pieces)]
    return chunks


def question_and_passage(role: str, chunk: str) -> tuple[str | None, str]:
    """Takes a chunk apart into the start of the question, if it is of an answer, and its own text."""
    if role != "assistant":
        return None, chunk
    question, _, passage = chunk.partition("\n")
    return question, passage


def _lead(question: str, tokens: int) -> str:
    line = " ".join(question.split())
    return line[: len(line) * tokens // max(estimate_tokens(line), tokens)] + "\n"
