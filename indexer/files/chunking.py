"""Splits a note into chunks for search. Each lies within one section and starts with its headings."""

import json
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice, zip_longest
from typing import NamedTuple, TypeVar

from semantic_text_splitter import MarkdownSplitter, TextSplitter

from indexer.files.headings import Lines, asciidoc_lines, markdown_lines, rst_lines
from shared.errors import TooLarge
from shared.notes.paths import PAGED_TYPES, FileType
from shared.notes.tags import front_matter
from shared.text import clean, estimate_tokens

MAX_CHUNKS = 100_000

_EMBEDDED_FILE = re.compile(r"(data:[\w/+.-]{1,100};base64,)[\w+/=]{100,}", re.ASCII)
# The splitter slows down with the length of its text, so a long section goes in by parts.
_PART = 50_000
_JSON_ESCAPES = re.compile(r"\\\\|(?:\\u[0-9a-fA-F]{4})+")
_TABLE = re.compile(
    r"^(?P<header>(?=.*\|).++\n(?=.*\|)(?=.*-)[-:| \t]++\n)(?P<rows>(?:(?=.*\|).++(?:\n|\Z))++)", re.MULTILINE
)

Splitter = type[TextSplitter | MarkdownSplitter]
T = TypeVar("T")


class Chunk(NamedTuple):
    text: str
    page: int | None


def paged_chunks(kind: FileType, text: str, tokens: int) -> list[Chunk]:
    """Cuts a note into chunks. If its text has pages, each chunk lies within one and has its number."""
    has_pages = kind in PAGED_TYPES and "\f" in text
    pages = enumerate(text.split("\f"), 1) if has_pages else [(None, text)]
    return _at_most_max(
        Chunk(piece, number) for number, page in pages for piece in cut_into_chunks(kind, page, tokens)
    )


def cut_into_chunks(kind: FileType, text: str, tokens: int) -> list[str]:
    text = _EMBEDDED_FILE.sub(r"\1", text)
    if kind == "json":
        # Many programs write every letter outside ASCII as an escape, which no search would find.
        text = _JSON_ESCAPES.sub(_unescaped, text)
    if kind in ("text", "json", "code"):
        pieces = _split(TextSplitter, text, tokens)
    elif kind in ("pdf", "image"):
        pieces = _split_around_tables(TextSplitter, text, tokens)
    else:
        pieces = _chunks_by_section(kind, text, tokens)
    return _at_most_max(pieces)


def _at_most_max(pieces: Iterator[T]) -> list[T]:
    chunks = list(islice(pieces, MAX_CHUNKS + 1))
    if len(chunks) > MAX_CHUNKS:
        raise TooLarge("too_large", f"The note has over {MAX_CHUNKS:,} sections and chunks. Split the file.")
    return chunks


def _unescaped(escapes: re.Match[str]) -> str:
    return escapes[0] if escapes[0] == "\\\\" else clean(json.loads(f'"{escapes[0]}"'))


def _chunks_by_section(kind: FileType, text: str, tokens: int) -> Iterator[str]:
    front = front_matter(text)
    # Front matter is metadata. Only its title is searched, as the heading above all others.
    name = _flat(front.fields.get("title"))
    room = tokens // 2
    title = [f"# {name}"] if 0 < estimate_tokens(name) < room - 1 else []
    lines = {"rst": rst_lines, "asciidoc": asciidoc_lines}.get(
        kind, partial(markdown_lines, is_mdx=kind == "mdx")
    )
    sections = list(islice(_sections(lines(text[front.length :]), room), MAX_CHUNKS + 1))
    for headings, body in sections or [([], "")]:
        trail = list(dict.fromkeys(title + headings))
        while estimate_tokens("\n".join(trail)) > room:
            del trail[0]
        head = "\n".join(trail) + "\n\n" if trail else ""
        if trail and not body:
            yield head.rstrip()
        for piece in _split_around_tables(MarkdownSplitter, body, tokens - estimate_tokens(head)):
            yield head + piece


def _sections(lines: Lines, heading_tokens: int) -> Iterator[tuple[list[str], str]]:
    """Yields each section's enclosing headings and body. An empty section without subsections is included."""
    trail: dict[int, str] = {}
    body: list[str] = []
    for level, line in lines:
        if not level or estimate_tokens(line) > heading_tokens:
            body.append(line)
            continue
        if (found := _joined(body)) or level <= max(trail, default=0):
            yield list(trail.values()), found
        trail = {above: heading for above, heading in trail.items() if above < level} | {level: line.strip()}
        body = []
    if (found := _joined(body)) or trail:
        yield list(trail.values()), found


def _split_around_tables(splitter: Splitter, text: str, tokens: int) -> Iterator[str]:
    """Splits text into chunks. Tables too long for one chunk are split between rows."""
    start = 0
    for table in _TABLE.finditer(text):
        if estimate_tokens(table[0]) > tokens:
            yield from _split(splitter, text[start : table.start()], tokens)
            yield from _split_table(table["header"], table["rows"].rstrip("\n").split("\n"), tokens)
            start = table.end()
    yield from _split(splitter, text[start:], tokens)


def _split_table(header: str, rows: list[str], tokens: int) -> Iterator[str]:
    """Splits a table into chunks that repeat its header. Oversized rows become `column: value` lines."""
    names = _cells(header.partition("\n")[0])
    # Padding that lines up a table's columns would take the room of its rows.
    header = f"| {' | '.join(names)} |\n|{' --- |' * len(names)}"
    chunk, is_header_told = header, False
    for row in (re.sub("  +", " ", row) for row in rows):
        if chunk != header and estimate_tokens(f"{chunk}\n{row}") > tokens:
            yield chunk
            chunk = header
        if estimate_tokens(f"{chunk}\n{row}") <= tokens:
            chunk += f"\n{row}"
            continue
        pairs = zip_longest(names, _cells(row), fillvalue="")
        # The first such row names even its empty columns, so that no word of the header is lost.
        record = "\n".join(f"{name}: {value}" for name, value in pairs if value or not is_header_told)
        is_header_told = True
        yield from _split(TextSplitter, record, tokens)
    if chunk != header:
        yield chunk


def _cells(row: str) -> list[str]:
    return [cell.strip() for cell in re.split(r"(?<!\\)\|", row.strip().removeprefix("|").removesuffix("|"))]


def _split(splitter: Splitter, text: str, tokens: int) -> Iterator[str]:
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
    """Formats a front matter value, ignoring nested items, which YAML aliases could make very large."""
    items = value if isinstance(value, list) else [value]
    return ", ".join(dict.fromkeys(" ".join(item.split()) for item in items if isinstance(item, str)))
