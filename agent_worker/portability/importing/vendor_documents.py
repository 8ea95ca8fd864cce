"""Writes into an imported answer the documents that it made in ChatGPT's canvas or as Claude's artifacts."""

from shared.text import fenced


def document_text(title: object, kind: object, content: object) -> str:
    """Returns a document under its title, with anything but prose as a block of code. Fields may be junk."""
    if not isinstance(content, str) or not content.strip():
        return ""
    is_prose = kind in ("document", "text/markdown", "text/plain")
    heading = f"**{title}**\n\n" if title and isinstance(title, str) else ""
    return heading + (content if is_prose else fenced(content))
