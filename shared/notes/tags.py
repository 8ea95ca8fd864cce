"""Tags, and the front matter that gives them."""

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
    """A block that is not a YAML mapping is no front matter, and so stays text."""
    if block := _FRONT_MATTER.match(markdown, endpos=_MAX_FRONT_MATTER):
        try:
            fields = yaml.load(block[1], _TextLoader)
        except (yaml.YAMLError, RecursionError, ValueError, OverflowError):
            return FrontMatter()
        if isinstance(fields, dict):
            return FrontMatter(block.end(), {key.lower(): value for key, value in fields.items()})
    return FrontMatter()


def tag_key(tag: str) -> str:
    return _trimmed(tag).casefold()


def checked_tags(tags: Iterable[str]) -> list[str]:
    by_key: dict[str, str] = {}
    for tag in filter(None, map(_trimmed, tags)):
        by_key.setdefault(tag_key(tag), tag)
    if len(by_key) > _MAX_TAGS or any(len(tag) > _MAX_TAG_LENGTH for tag in by_key.values()):
        raise Invalid(
            "invalid_tags", f"A note has at most {_MAX_TAGS} tags, of up to {_MAX_TAG_LENGTH} characters."
        )
    return list(by_key.values())


def _trimmed(tag: str) -> str:
    return normal(tag).strip().lstrip("#")
