"""Cuts a note into chunks. Each lies within one section and begins with the headings above it."""

import re
from collections.abc import Iterator
from itertools import islice

from semantic_text_splitter import MarkdownSplitter, TextSplitter

from shared.errors import TooLarge
from shared.notes.paths import FileType
from shared.notes.tags import front_matter
from shared.text import estimate_tokens

MAX_CHUNKS = 100_000

_FENCE = re.compile(r" {0,3}(`{3,}+(?!.*`)|~{3,})")
_HEADING = re.compile(r" {0,3}(#{1,6})[ \t\u3000\xa0]+\S")
_UNDERLINE = re.compile(r" {0,3}(=+|-+)[ \t]*$")
_EMBEDDED_FILE = re.compile(r"(data:[\w/+.-]{1,100};base64,)[\w+/=]{100,}", re.ASCII)
# The splitter slows down with the length of its text, so a long section goes in by parts.
_PART = 50_000


def cut_into_chunks(kind: FileType, text: str, tokens: int) -> list[str]:
    text = _EMBEDDED_FILE.sub(r"\1", text)
    has_headings = kind not in ("text", "pdf")
    pieces = _markdown_chunks(text, tokens) if has_headings else _split(TextSplitter, text, tokens)
    chunks = list(islice(pieces, MAX_CHUNKS + 1))
    if len(chunks) > MAX_CHUNKS:
        raise TooLarge("too_large", f"The note has over {MAX_CHUNKS:,} sections and chunks. Split the file.")
    return chunks


def _markdown_chunks(text: str, tokens: int) -> Iterator[str]:
    front = front_matter(text)
    fields = {key: _flat(value) for key, value in front.fields.items() if key not in ("tags", "tag")}
    room = tokens // 2
    title = [f"# {fields.pop('title')}"] if 0 < estimate_tokens(fields.get("title", "")) < room - 1 else []
    sections = list(islice(_sections(text[front.length :], room), MAX_CHUNKS + 1))
    properties = "\n".join(f"{key}: {value}" for key, value in fields.items() if value)
    if properties or not sections:
        sections.append(([], properties))
    for headings, body in sections:
        trail = list(dict.fromkeys(title + headings))
        while estimate_tokens("\n".join(trail)) > room:
            del trail[0]
        head = "\n".join(trail) + "\n\n" if trail else ""
        if trail and not body:
            yield head.rstrip()
        for piece in _split(MarkdownSplitter, body, tokens - estimate_tokens(head)):
            yield head + piece


def _sections(text: str, heading_tokens: int) -> Iterator[tuple[list[str], str]]:
    """The text under each heading. One with neither text nor subheading is a section too."""
    trail: dict[int, str] = {}
    body: list[str] = []
    for level, line in _lines(text):
        if not level or estimate_tokens(line) > heading_tokens:
            body.append(line)
            continue
        if (found := _joined(body)) or level <= max(trail, default=0):
            yield list(trail.values()), found
        trail = {above: heading for above, heading in trail.items() if above < level} | {level: line.strip()}
        body = []
    if (found := _joined(body)) or trail:
        yield list(trail.values()), found


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line with its level as a heading, or 0. An underlined heading becomes a `#` one."""
    lines, fence, underlined = text.split("\n"), "", False
    for before, line, after in zip(["", *lines], lines, [*lines[1:], ""], strict=False):
        if underlined:
            underlined = False
        elif fence:
            if line.strip().startswith(fence) and not line.strip().strip(fence[0]):
                fence = ""
            yield 0, line
        elif opening := _FENCE.match(line):
            fence = opening[1]
            yield 0, line
        elif heading := _HEADING.match(line):
            yield len(heading[1]), line
        elif line[:1].isalnum() and not before.strip() and (underline := _UNDERLINE.match(after)):
            underlined, level = True, 1 if "=" in underline[1] else 2
            yield level, f"{'#' * level} {line}"
        else:
            yield 0, line


def _split(splitter: type[TextSplitter | MarkdownSplitter], text: str, tokens: int) -> Iterator[str]:
    if estimate_tokens(text) <= tokens:
        yield from filter(None, [text.strip()])
        return
    chunker = splitter.from_callback(estimate_tokens, tokens)
    start = 0
    while start < len(text):
        part = text[start : start + _PART]
        found = chunker.chunk_indices(part)
        # The part's last chunk may be cut short, so the next part begins with it.
        is_cut = start + _PART < len(text) and len(found) > 1
        start += found.pop()[0] if is_cut else _PART
        yield from (chunk for _, chunk in found)


def _joined(lines: list[str]) -> str:
    return "\n".join(lines).strip("\n").rstrip()


def _flat(value: object) -> str:
    """One level only: through aliases, a small YAML block can nest to any size."""
    items = value if isinstance(value, list) else [value]
    return ", ".join(dict.fromkeys(" ".join(item.split()) for item in items if isinstance(item, str)))
