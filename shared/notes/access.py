"""Decides who may read a note. `may_read` is the rule in SQL, and audiences are the same in the vector store.

A user reads their own notes, their organisation's and the common ones. If one of the organisation's notes has
`readers`, only its admins and the members of those groups read it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, and_, func

from shared.db.note_tables import notes
from shared.errors import Invalid
from shared.notes.paths import ORG_FOLDER, NoteLocation, owners_seen_by
from shared.owners import MAX_NAME, is_name, org_key, org_of

MAX_READERS = 100

# No group has an empty name.
_ADMINS = ""


@dataclass(frozen=True, slots=True)
class Reader:
    user_id: str
    groups: Sequence[str] = ()
    admin: bool = False


def may_read(reader: Reader) -> ColumnElement[bool]:
    """Matches the rows of `notes` that exist for this reader, deleted or not."""
    in_reach = notes.c.owner.in_(owners_seen_by(reader.user_id))
    if reader.admin:
        return in_reach
    return and_(in_reach, (func.cardinality(notes.c.readers) == 0) | notes.c.readers.overlap(reader.groups))


def audiences_of_note(owner: str, readers: Sequence[str]) -> list[str]:
    """Returns the keys under which a note's chunks are stored. A search finds them by any one."""
    return [_group_key(owner, group) for group in (_ADMINS, *readers)] if readers else [owner]


def chats_audience(user_id: str) -> str:
    """Returns the key under which the chunks of a user's chats are stored, apart from all notes."""
    return f"\0{user_id}"


def group_audiences(reader: Reader) -> list[str]:
    """Returns the keys by which a search finds the restricted notes that this reader may read."""
    if (org := org_of(reader.user_id)) is None:
        return []
    return [_group_key(org_key(org), group) for group in ([_ADMINS] if reader.admin else reader.groups)]


def checked_readers(place: NoteLocation, given: Iterable[str]) -> list[str]:
    """Sorts the groups, and drops repeated and empty ones. Raises `Invalid` if the note cannot have them."""
    groups = sorted(set(filter(None, given)))
    if groups and not place.path.startswith(ORG_FOLDER):
        raise Invalid("invalid_readers", "Only an organisation's notes, in @org/, can have `readers`.")
    if groups and org_of(place.owner) is None:
        raise Invalid(
            "invalid_readers",
            "You are in no organisation, so your @org/ is private and takes no `readers`. "
            "Use the key of an organisation's admin, from `anabranch keys create NAME --org ORG --admin`.",
        )
    if len(groups) > MAX_READERS or not all(map(is_name, groups)):
        message = f"A note's `readers` are at most {MAX_READERS} groups, of up to {MAX_NAME} characters."
        raise Invalid("invalid_readers", message)
    return groups


def _group_key(owner: str, group: str) -> str:
    # No owner key holds a NUL, so no user's name can pass for a group.
    return f"{owner}\0{group}"
