"""Parses a note's tags from its front matter and inline `#tags`, following Obsidian's rules."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import yaml

from shared.errors import Invalid
from shared.notes.paths import normal
from shared.text import clean

_MAX_TAGS = 100
_MAX_TAG_LENGTH = 100
_MAX_FRONT_MATTER = 16_384
_FRONT_MATTER = re.compile(r"\s*+---[ \t]*\n(.*?\n)(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.DOTALL)
# Code, links and HTML are matched too, so that what looks like a tag inside them is passed over.
_INLINE_TAG_OR_CODE = re.compile(
    r"""
      ^[ \t>]*+ (?P<fence>`{3,}+(?![^\n]*`)|~{3,}+) (?s:.*?) (?:^[ \t>]*+(?P=fence)|\Z)
    | ^\n (?:(?:[ ]{4}|\t) (?![ \t]*+(?:[-*+]|\d+[.)])[ ]) .*+ \n?)++
    | ``[^\n]{1,500}?`` | `[^`\n]*+` | \[\[[^][\n]*+]] | <[a-zA-Z][^<>\n]*+>
    | (?<!\S) \# (?P<tag>[-\w/\u0300-\u036f\u0900-\u0e7f\u2600-\u27bf\U0001f300-\U0001faff]++)
    """,
    re.MULTILINE | re.VERBOSE,
)
_NUMBER = re.compile(r"[-\d/_]*")


class _TextLoader(yaml.BaseLoader):
    """Leaves every value a string, so that the tags `no` and `1.10` stay as they are written."""

    def construct_scalar(self, node: yaml.ScalarNode) -> str:
        # An escape can spell NUL, or an emoji as two surrogates.
        return clean(str(super().construct_scalar(node)))


@dataclass(frozen=True, slots=True)
class FrontMatter:
    length: int = 0
    fields: dict[str, object] = field(default_factory=dict)

    @property
    def tags(self) -> list[str]:
        value = self.fields.get("tags") or self.fields.get("tag")
        if isinstance(value, str):
            return re.split(r"[,，、]|\s+(?=#)", value)
        return [tag for tag in value if isinstance(tag, str)] if isinstance(value, list) else []


def front_matter(markdown: str) -> FrontMatter:
    """Parses a note's YAML front matter. A block that is not a YAML mapping is treated as ordinary text."""
    if block := _FRONT_MATTER.match(markdown, endpos=_MAX_FRONT_MATTER):
        try:
            fields = yaml.load(block[1], _TextLoader)
        except (yaml.YAMLError, RecursionError, ValueError, OverflowError):
            return FrontMatter()
        if isinstance(fields, dict):
            return FrontMatter(block.end(), {key.lower(): value for key, value in fields.items()})
    return FrontMatter()


def tags_in(markdown: str) -> list[str]:
    """Returns the tags of the front matter, and then as many of the text's `#tags` as a note may have."""
    front = front_matter(markdown)
    inline = (match["tag"] or "" for match in _INLINE_TAG_OR_CODE.finditer(markdown, front.length))
    usable = (
        tag for tag in dict.fromkeys(inline) if len(tag) <= _MAX_TAG_LENGTH and not _NUMBER.fullmatch(tag)
    )
    return distinct_tags([*checked_tags(front.tags), *(tag.rstrip("/") for tag in usable)])[:_MAX_TAGS]


def tag_key(tag: str) -> str:
    """Returns the form in which tags are compared."""
    return _trimmed(tag).casefold()


def tag_keys(tags: list[str]) -> list[str]:
    """Returns the normalised tags to index a note under, including parents: `work` for `work/plans`."""
    keys = [tag_key(tag) for tag in tags]
    parents = [key[: slash.start()] for key in keys for slash in re.finditer("(?<=[^/])/", key)]
    return list(dict.fromkeys(keys + parents))


def distinct_tags(tags: Iterable[str]) -> list[str]:
    """Removes empty tags and case-insensitive duplicates, keeping the first spelling of each."""
    by_key: dict[str, str] = {}
    for tag in filter(None, map(_trimmed, tags)):
        by_key.setdefault(tag_key(tag), tag)
    return list(by_key.values())


def checked_tags(tags: Iterable[str]) -> list[str]:
    distinct = distinct_tags(tags)
    if len(distinct) > _MAX_TAGS or any(len(tag) > _MAX_TAG_LENGTH for tag in distinct):
        raise Invalid(
            "invalid_tags", f"A note has at most {_MAX_TAGS} tags, of up to {_MAX_TAG_LENGTH} characters."
        )
    return distinct


def _trimmed(tag: str) -> str:
    return normal(tag).strip().lstrip("#")
