"""The tables of notes. The vector store mirrors `note_chunks`, and `note_tasks` is the indexer's queue.

Locks are taken in this order: the owner, notes by id, then their chunks and tasks.
"""

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Computed,
    Date,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    UniqueConstraint,
    Uuid,
    false,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY

from shared.db.columns import Time, metadata, serial_id, stamp
from shared.db.owner_columns import tenant_column
from shared.db.tables import chat_messages, chats, turns

note_owners = Table(
    "note_owners",
    metadata,
    # A user's id, or the empty string for `common/`.
    Column("owner", Text, primary_key=True),
    tenant_column(),
    Column("stored_bytes", BigInteger, nullable=False, server_default="0"),
    # How many rebuilds of the index the user asked for on that UTC day.
    Column("rebuild_day", Date),
    Column("rebuilds", Integer, nullable=False, server_default="0"),
    Index("note_owners_by_tenant", "tenant"),
)

notes = Table(
    "notes",
    metadata,
    serial_id(),
    Column("owner", ForeignKey("note_owners.owner"), nullable=False),
    Column("path", Text(collation="C"), nullable=False),
    Column("revision", Integer, nullable=False, server_default="0"),
    # These three stay with the path, whatever its revision, until they are given again or the note is purged.
    # The groups that may read the note. If there are none, all who see its owner's notes may.
    Column("readers", ARRAY(Text), nullable=False, server_default="{}"),
    Column("given_url", Text),
    Column("given_title", Text),
    # An edition is one chunking of the note. Search uses the served edition while the next is indexed.
    Column("edition", Integer, nullable=False, server_default="0"),
    Column("served_edition", Integer, nullable=False, server_default="0"),
    Column("served_chunks", Integer, nullable=False, server_default="0"),
    # When the newest edition takes over even without its vectors.
    Column("serve_by", Time),
    # The next edition reuses no vectors.
    Column("rebuild", Boolean, nullable=False, server_default=false()),
    # Set by a migration if this release indexes the note otherwise. The leading indexer then queues it.
    Column("outdated", Boolean, nullable=False, server_default=false()),
    Column("error", Text),
    stamp("updated_at"),
    Column("deleted_at", Time),
    UniqueConstraint("owner", "path"),
    Index("outdated_notes", "id", postgresql_where=text("outdated")),
    Index("notes_by_serve_by", "serve_by", postgresql_where=text("serve_by IS NOT NULL")),
)

note_revisions = Table(
    "note_revisions",
    metadata,
    Column("id", Uuid, primary_key=True),
    Column("note_id", ForeignKey("notes.id", ondelete="CASCADE"), nullable=False),
    Column("revision", Integer, nullable=False),
    Column("deleted", Boolean, nullable=False, server_default=false()),
    Column("author", Text, nullable=False),
    Column("sha256", Text, nullable=False),
    Column("size", Integer, nullable=False),
    # What this row adds to its owner's `stored_bytes`.
    Column("stored_bytes", Integer, nullable=False),
    # Kept for the types that the indexer reads. Their text is null until it has.
    Column("file", LargeBinary),
    # A revision that was restored has neither. It has passed its content on to the revision that restored it.
    Column("text", Text),
    # A plain-text file's bytes, if they are not simply its text in UTF-8.
    Column("original", LargeBinary),
    # A long text again, as UTF-8 that is not compressed. Postgres can cut a piece out of this without reading
    # all that comes before. (`convert_to` is not allowed in a generated column.)
    Column(
        "long_text",
        LargeBinary,
        Computed(
            "CASE WHEN octet_length(text) > 131072 "
            "THEN decode(replace(text, chr(92), repeat(chr(92), 2)), 'escape'::text) ELSE NULL::bytea END",
            persisted=True,
        ),
    ),
    # Which parts of the file are not in its text, and why.
    Column("unread", Text),
    # As the file itself has them. The note's given ones come first.
    Column("url", Text),
    Column("title", Text),
    Column("given_tags", ARRAY(Text), nullable=False),
    # The given ones and the note's own, as written and as compared. The keys end with nested tags' parents.
    Column("tags", ARRAY(Text), nullable=False),
    Column("tag_keys", ARRAY(Text), nullable=False),
    stamp("created_at"),
    UniqueConstraint("note_id", "revision"),
    CheckConstraint("author IN ('user', 'agent')", name="author"),
)

# The revisions that turns have made, until they are undone.
note_changes = Table(
    "note_changes",
    metadata,
    Column("note_id", ForeignKey("notes.id", ondelete="CASCADE"), primary_key=True),
    Column("revision", Integer, primary_key=True),
    Column("turn_id", ForeignKey(turns.c.id, ondelete="CASCADE"), nullable=False, index=True),
)

# The notes that an undo has restored, until a turn of that chat changes them again. The model is told of it.
undone_changes = Table(
    "undone_changes",
    metadata,
    Column("chat_id", ForeignKey(chats.c.id, ondelete="CASCADE"), primary_key=True),
    Column("note_id", ForeignKey("notes.id", ondelete="CASCADE"), primary_key=True, index=True),
)

# Where a large upload is put together. Its transaction deletes its rows again, so no other ever sees them.
upload_pieces = Table(
    "upload_pieces",
    metadata,
    # The column of `note_revisions` that the piece is for.
    Column("target", Text, nullable=False),
    Column("position", Integer, nullable=False),
    Column("bytes", LargeBinary, nullable=False),
    prefixes=["UNLOGGED"],
)

note_chunks = Table(
    "note_chunks",
    metadata,
    # Also its point's id. A chunk's text never changes, so a late write to the store does no harm.
    serial_id(),
    # A chunk is cut from a note or from a chat's message. A message's has edition and revision 0.
    Column("note_id", ForeignKey("notes.id")),
    Column("message_id", ForeignKey(chat_messages.c.id, ondelete="CASCADE")),
    Column("edition", Integer, nullable=False),
    Column("revision", Integer, nullable=False),
    Column("position", Integer, nullable=False),
    Column("text", Text, nullable=False),
    # The page of a PDF, or the slide, that holds the text.
    Column("page", Integer),
    # The embedding model. If it is set and `vector` is null, the model rejected this text.
    Column("model", Text),
    Column("vector", LargeBinary),
    UniqueConstraint("note_id", "edition", "position"),
    Index(
        "chunks_by_message",
        "message_id",
        "position",
        unique=True,
        postgresql_where=text("message_id IS NOT NULL"),
    ),
)

note_tasks = Table(
    "note_tasks",
    metadata,
    Column("kind", Text, primary_key=True),
    # A note's id for `read` and `chunk`, a chat's for `chat`, else a chunk's.
    Column("subject_id", BigInteger, primary_key=True),
    # Null for a chat and its chunks, and for `drop`, which outlives its note and names nobody.
    Column("note_id", ForeignKey("notes.id", ondelete="CASCADE")),
    Column("owner", Text, nullable=False),
    tenant_column(),
    # Also the lease's end, once claimed. A future time with no claim means that the task waits for budget.
    stamp("due_at"),
    Column("claim", Uuid),
    # How often the task has been begun since it was set. A try that met an outage is not counted.
    Column("tries", Integer, nullable=False, server_default="0"),
    CheckConstraint("kind IN ('read', 'chunk', 'chat', 'keywords', 'vector', 'drop')", name="kind"),
    Index("note_tasks_in_turn", "kind", "owner", "due_at", "subject_id"),
    Index("note_tasks_by_tenant", "kind", "tenant", "owner", "due_at"),
    Index("note_tasks_by_note", "note_id", "kind"),
)

note_collections = Table(
    "note_collections",
    metadata,
    Column("kind", Text, primary_key=True),
    # Holds a generation id. A store that lacks the name has been wiped.
    Column("name", Text, nullable=False),
    Column("model", Text),
    # Null for keywords, and until the model has given its first vector.
    Column("size", Integer),
    Column("audited_at", Time),
    # Why the embedder is not working, if it is not.
    Column("error", Text),
    # The previous model's vectors serve until the present model's are complete.
    CheckConstraint("kind IN ('keywords', 'vector', 'previous')", name="kind"),
)

index_leader = Table(
    "index_leader",
    metadata,
    Column("id", Boolean, primary_key=True),
    Column("holder", Text, nullable=False),
    Column("lease_until", Time, nullable=False),
    CheckConstraint("id", name="one_row"),
)
