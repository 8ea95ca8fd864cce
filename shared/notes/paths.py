"""Validates note paths, and derives a note's owner and file type from its path."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from shared.errors import Forbidden, Invalid
from shared.owners import org_key, org_of
from shared.text import clean

COMMON_FOLDER = "common/"
# The owner of what is in that folder. No user's id is empty.
COMMON = ""
# This folder is the organisation's. For a user in none it is a folder like any other.
ORG_FOLDER = "@org/"

FileType = Literal[
    "markdown", "mdx", "rst", "asciidoc", "text", "json", "code",
    "html", "pdf", "docx", "pptx", "epub", "xlsx", "csv", "image",
    "office", "eml", "msg", "notebook", "subtitles",
]  # fmt: skip
_ENDINGS: dict[FileType, str] = {
    "markdown": ".md .markdown",
    "mdx": ".mdx",
    "rst": ".rst",
    "asciidoc": ".adoc .asciidoc",
    "text": ".txt .text .log",
    "json": ".json .jsonl .ndjson",
    "code": ".yaml .yml .toml .ini .cfg .xml .sql .graphql .proto .tf .sh .bash .zsh .ps1 .bat .py .pyi .js "
    ".mjs .cjs .jsx .ts .tsx .vue .svelte .css .scss .go .rs .java .kt .scala .swift .c .h .cc .cpp .hpp .cs "
    ".rb .php .pl .lua .r .dart .ex .exs .erl .hs .clj .zig .tex",
    "html": ".html .htm .xhtml",
    "pdf": ".pdf",
    "docx": ".docx",
    "pptx": ".pptx",
    "epub": ".epub",
    "xlsx": ".xlsx .xlsm",
    "csv": ".csv .tsv",
    "image": ".png .jpg .jpeg .tif .tiff .webp .gif .bmp .heic .heif",
    "office": ".doc .xls .ppt .rtf .odt .ods .odp",
    "eml": ".eml",
    "msg": ".msg",
    "notebook": ".ipynb",
    "subtitles": ".vtt .srt",
}
FILE_TYPES = {ending: kind for kind, endings in _ENDINGS.items() for ending in endings.split()}
# Plain-text types, which need only decoding. The indexer extracts the text of the others.
PLAIN_TYPES = ("markdown", "mdx", "rst", "asciidoc", "text", "json", "code")
MARKDOWN_TYPES = ("markdown", "mdx")
# In the text of these, each page or slide ends with a form feed, unless release 0.2.0 or earlier read it.
PAGED_TYPES = ("pdf", "pptx", "odp")

_MAX_PATH_BYTES = 1024
_FORBIDDEN = re.compile(r"[\x00-\x1f\x7f-\x9f\\]")


@dataclass(frozen=True, slots=True)
class NoteLocation:
    owner: str
    path: str


def locate_for_read(user_id: str, path: str) -> NoteLocation:
    path = normal(path)
    if len(path.encode()) > _MAX_PATH_BYTES:
        raise Invalid("invalid_path", f"A note's path is at most {_MAX_PATH_BYTES} bytes long.")
    if _FORBIDDEN.search(path) or {"", ".", ".."} & set(path.split("/")):
        raise Invalid(
            "invalid_path",
            "A note's path is names with `/` between them, such as `work/plan.md`. "
            "It has no `.` or `..` part, no leading `/`, no backslash and no control character.",
        )
    if path.startswith(COMMON_FOLDER):
        return NoteLocation(COMMON, path)
    org = org_of(user_id)
    return NoteLocation(org_key(org) if org and path.startswith(ORG_FOLDER) else user_id, path)


def locate_for_write(user_id: str, path: str, *, admin: bool) -> NoteLocation:
    place = locate_for_read(user_id, path)
    if place.owner not in owners_changed_by(user_id, admin=admin):
        who, folder = ("the operator", COMMON_FOLDER) if place.owner == COMMON else ("an admin", ORG_FOLDER)
        raise Forbidden("forbidden", f"Only {who} may change the notes in {folder}.")
    return place


def owners_seen_by(user_id: str) -> list[str]:
    org = org_of(user_id)
    return [user_id, org_key(org), COMMON] if org else [user_id, COMMON]


def owners_changed_by(user_id: str, *, admin: bool) -> list[str]:
    """Lists the owners whose notes the user may change.

    That is the user and, for an admin, their organisation, or the common notes if they have none.
    """
    if not admin:
        return [user_id]
    org = org_of(user_id)
    return [user_id, org_key_or_common(org)]


def file_type(path: str) -> FileType:
    if found := FILE_TYPES.get(PurePosixPath(path).suffix.lower()):
        return found
    raise Invalid("unsupported_type", f"A note's path must end in one of {', '.join(FILE_TYPES)}.")


def normal(name: str) -> str:
    """Normalises a name to Unicode NFC, since macOS stores accents in decomposed form."""
    return unicodedata.normalize("NFC", clean(name))


def org_key_or_common(org: str | None) -> str:
    """Returns an organisation's owner key, or everyone's for the operator and others who are in none."""
    return org_key(org) if org else COMMON
