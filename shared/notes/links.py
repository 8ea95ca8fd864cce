"""Checks a note's `url` and `title`, which front ends show as a link."""

from urllib.parse import urlsplit

from shared.errors import Invalid
from shared.notes.tags import front_matter
from shared.text import clean

MAX_URL = 2000
MAX_TITLE = 500


def usable_url(value: object) -> str | None:
    """Returns an absolute http or https URL, and None for anything else, which a link might run as code."""
    if not isinstance(value, str):
        return None
    url = value.strip().replace(" ", "%20")
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    is_link = parts.scheme in ("http", "https") and parts.hostname
    return url if is_link and url.isprintable() and len(url) <= MAX_URL else None


def usable_title(value: object) -> str | None:
    """Returns a title on one line, cut to the limit, or None if there is none."""
    return " ".join(clean(value).split())[:MAX_TITLE] or None if isinstance(value, str) else None


def checked_url(given: str) -> str | None:
    """Returns the URL that a caller gave, or None for an empty one. Raises `Invalid` if it is unusable."""
    if (url := usable_url(given)) or not given:
        return url
    message = f"A note's `url` begins with http:// or https://, and has at most {MAX_URL} characters."
    raise Invalid("invalid_url", message)


def link_in(markdown: str) -> tuple[str | None, str | None]:
    """Returns the `url` and the `title` of a note's front matter."""
    fields = front_matter(markdown).fields
    return usable_url(fields.get("url")), usable_title(fields.get("title"))
