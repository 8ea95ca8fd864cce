"""Finds the places where an answer cites a source, as in `[source: manual.pdf, page 3]`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from shared.chats.messages import Message, Source, ToolResult

# Models vary the form that the prompt asks for, and put several names in one pair of brackets.
_LABEL = r"(?i:sources?|来源) ?[:：] ?"
_SEPARATOR = r"[,;，；、]| and "
_PAGE = r",? (?i:page|p\.) ?(?P<page>\d{1,6})(?: of \d+)?"


@dataclass(slots=True, frozen=True)
class Citation:
    """A place where an answer cites a source, as in `[source: manual.pdf, page 3]`."""

    start: int
    """Where the opening bracket is, in Unicode code points. In JavaScript, slice `[...answer]`."""
    end: int
    """Just past the closing bracket."""
    source: Source


def citation_of(source: Source) -> str:
    """Returns the text by which a model should cite the source."""
    return f"[source: {source.name}, page {source.page}]" if source.page else f"[source: {source.name}]"


def citations_in_answer(messages: Iterable[Message]) -> list[Citation]:
    """Lists the citations in the joined text of a turn's messages, of what its tools had returned by then."""
    citations: list[Citation] = []
    seen: list[Source] = []
    offset = 0
    for message in messages:
        if message.role == "assistant":
            citations += citations_in(message.text, seen, offset)
            offset += len(message.text)
        seen += (each for part in message.parts if isinstance(part, ToolResult) for each in part.sources)
    return citations


def citations_in(text: str, seen: Sequence[Source], offset: int = 0) -> Iterator[Citation]:
    """Yields the citations of the sources in `seen`, with `offset` added to their places in the text."""
    if not (named := {name for name in {each.name for each in seen} if name and name in text}):
        return
    # Known names are matched whole, the longest first, since a path may hold brackets and commas.
    names = "|".join(map(re.escape, sorted(named, key=len, reverse=True)))
    brackets = re.compile(rf"\[{_LABEL}(?P<list>(?:{names}|[^][\n])++)]")
    item = re.compile(
        rf"(?:^|{_SEPARATOR}) *+(?:{_LABEL})?[`\"]?(?P<name>{names})[`\"]?(?:{_PAGE})? *(?={_SEPARATOR}|$)"
    )
    for found in brackets.finditer(text):
        cited = (_cited(seen, each["name"], int(each["page"] or 0)) for each in item.finditer(found["list"]))
        for source in dict.fromkeys(filter(None, cited)):
            yield Citation(offset + found.start(), offset + found.end(), source)


def _cited(seen: Sequence[Source], name: str, page: int) -> Source | None:
    """Returns the first source with this name that is on this page, or that may be."""
    named = [source for source in seen if source.name == name]
    on_page = (source for source in named if not page or source.page == page)
    # What `read_note` returns has a span, and runs over any number of pages.
    may_be_on_page = (source for source in named if source.page is None or source.span)
    return next(on_page, None) or next(may_be_on_page, None)
