"""The layout of an export. An import checks what it reads against it.
A field with the name of a column holds that column. Any change but a new field needs a new `VERSION`.

An export is a ZIP. Its JSON is UTF-8, and its times are ISO 8601. A later release may add files and fields,
and any other change raises the manifest's `version`.

| Path | Holds |
|---|---|
| `manifest.json` | A `Manifest` |
| `chats/ID.json` | A `ChatRecord` with every branch, also if it or its messages are in the bin |
| `chats/sub-agents/ID.json` | A sub-agent's chat |
| `markdown/DATE TITLE ID.md` | A chat's active path, to read. Chats in the bin are in `markdown/bin/` |
| `notes.json` | A `NoteRecord` for each note, oldest revision first |
| `notes/PATH` | A note's present file, as it was uploaded |
| `revisions/PATH/N.EXT` | An earlier revision's file, if it differs from all later ones |
| `memories.json` | A `MemoryRecord` for each memory that came from no message |
| `schedules.json` | A `ScheduleRecord` for each schedule |
| `attachments/ID/NAME` | An attachment, as it was uploaded |
| `for-model/ID` | What a model is given of it: the scaled image, or the document's text |

A chat's first message is its root, whose `content` is the chat's system prompt, and each parent comes before
its children. The active path follows `is_active` down from the root.

An export holds the messages and notes that its user had when it began; a later change to one of those may be
in it too. It has no turns, summaries, encrypted reasoning, usage, shares or keys, no notes from `common/` or
`@org/`, and nothing of a request with `store: false`.
"""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from shared.chats import Failure, Outcome, Role, Source, ToolCall
from shared.chats.messages import TaggedPart
from shared.notes.reading import Author
from shared.settings.named_agents import AgentSource

FORMAT, VERSION = "anabranch", 1
MANIFEST, CHATS, NOTES, MEMORIES = "manifest.json", "chats/", "notes.json", "memories.json"
SCHEDULES = "schedules.json"
CHILD_CHATS = CHATS + "sub-agents/"

# Every table whose rows have an owner, directly or by a foreign key, is in one of these two.
EXPORTED_TABLES = {
    "chats",
    "chat_messages",
    "feedback",
    "attachments",
    "memories",
    "notes",
    "note_revisions",
    "schedules",
}
LEFT_OUT_TABLES = {
    "agent_versions": "They are the organisation's. `GET /v1/agents/{name}/versions` has their definitions.",
    "allowances": "Limits belong to this deployment.",
    "api_keys": "Only hashes are stored, and they sign in here alone.",
    "call_states": "Only a live turn needs them.",
    "catalogue_revisions": "They serve the services' caches.",
    "feeds": "They are open connections.",
    "chat_quotes": "They serve to erase what a turn has quoted, and turns are not exported.",
    "job_pieces": "They are the files of other exports and imports.",
    "jobs": "They are other exports and imports.",
    "ledger": "It is this deployment's bill, which `GET /v1/usage` reports.",
    "note_changes": "They serve to undo a turn, and turns are not exported.",
    "note_chunks": "The indexer makes them again from the notes and chats.",
    "note_owners": "It counts bytes, which an import counts again.",
    "note_tasks": "They are the indexer's queue.",
    "org_agents": "They are the organisation's.",
    "org_models": "They are the organisation's, and hold its providers' keys.",
    "orgs": "An export is one user's, and holds nothing of their organisation's.",
    "replay_cases": "They are the files of replays, which hold other users' turns.",
    "request_recipes": "They serve to inspect a turn, and turns are not exported.",
    "request_texts": "They serve to inspect a turn, and turns are not exported.",
    "schedule_runs": "They name turns, and turns are not exported.",
    "shares": "A link leads to this deployment alone.",
    "spending": "It sums the ledger.",
    "summaries": "They are a cache, which the next turn fills again.",
    "turn_starts": "They serve the rate limit.",
    "turns": "Their questions and answers are messages.",
    "undone_changes": "They serve to undo a turn, and turns are not exported.",
    "users": "The manifest names the user. The rest is what this deployment knows of their account.",
    "webhook_deliveries": "They are messages to this deployment's host application, and hold only ids.",
}

# The columns that an export does not have, and why.
LEFT_OUT_OF_MESSAGES = {
    "uid": "It is the record's `id`.",
    "chat_id": "A chat's messages are in its file.",
    "turn_id": "Turns are not exported.",
    "deleted_with": "It follows from `deleted_at`, which all messages of one deletion share.",
    "provider_state": "It is sealed for this deployment's account with a provider.",
    "broken_calls": "Only a live turn needs it.",
    "results_shown": "Only a live turn needs it.",
}
LEFT_OUT_OF_CHATS = {
    "uid": "It is the record's `id`.",
    "user_id": "The manifest names the user.",
    "leaf_id": "It follows from the messages' `is_active`.",
    "parent_id": "It is in the record's `parent`.",
    "parent_message_id": "It is in the record's `parent`.",
    "memory": "The next turn measures it again.",
}

MAX_TITLE = 500
_EARLIEST, _LATEST = datetime(1970, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)

Time = Annotated[datetime, Meta(tz=True)]
Name = Annotated[str, Meta(min_length=1, max_length=300)]


def is_plausible(time: datetime) -> bool:
    return _EARLIEST <= time <= _LATEST


def _check_times(*times: datetime | None) -> None:
    if not all(is_plausible(time) for time in times if time):
        raise ValueError("A time is out of range")


class Manifest(Struct):
    format: str
    version: int
    user: str = ""
    exported_at: Time | None = None


class AttachmentRecord(Struct, kw_only=True):
    id: Name
    name: Name
    media_type: Name
    for_model_type: Name
    tokens: Annotated[int, Meta(ge=0, lt=2**31)]
    unread: str | None = None
    file: str | None = None
    """Where the ZIP has the file."""
    for_model: str | None = None
    """Where the ZIP has what a model is given of it."""
    text: str | None = None
    """In place of `file` and `for_model`, if another product kept only the file's text."""


class FeedbackRecord(Struct):
    rating: Literal["up", "down"]
    comment: Annotated[str, Meta(max_length=4000)] | None
    rated_at: Time

    def __post_init__(self) -> None:
        _check_times(self.rated_at)


class MemoryRecord(Struct):
    text: str
    created_at: Time

    def __post_init__(self) -> None:
        _check_times(self.created_at)


class MessageRecord(Struct, kw_only=True):
    id: str
    parent_id: str | None
    session_id: str
    role: Role
    content: str
    reasoning: str | None = None
    parts: list[TaggedPart] | None = None
    agent: Name | None = None
    agent_version: Annotated[int, Meta(ge=1, lt=2**31)] | None = None
    agent_source: AgentSource | None = None
    model_id: Name | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    sources: list[Source] = []
    attachments: list[AttachmentRecord] = []
    feedback: FeedbackRecord | None = None
    memories: list[MemoryRecord] = []
    """Those that came from this message. `memories.json` has the ones that came from none."""
    metadata: dict[str, Any] = {}
    status: Outcome = "done"
    error: Failure | None = None
    rolled_back: bool = False
    """True if later turns do not send it to the model, as after an abort or a failure."""
    is_active: bool = True
    client_id: str | None = None
    editor_id: str | None = None
    created_at: Time
    updated_at: Time
    deleted_at: Time | None = None

    def __post_init__(self) -> None:
        _check_times(self.created_at, self.updated_at, self.deleted_at)


class ParentRecord(Struct):
    """Names the message that gave a sub-agent its task, by what an import keeps of it."""

    chat: Name
    """The chat's `origin`, or its `id` if it has none."""
    message_created_at: Time

    def __post_init__(self) -> None:
        _check_times(self.message_created_at)


class ChatRecord(Struct, kw_only=True):
    id: Name
    origin: Name | None = None
    """The id that the chat had where it began, if it was imported."""
    title: Annotated[str, Meta(max_length=MAX_TITLE)] | None
    title_is_given: bool = True
    key: str | None = None
    list_had_history: bool = False
    private: bool = False
    timezone: str = "UTC"
    agent: Name | None = None
    created_at: Time
    updated_at: Time
    deleted_at: Time | None = None
    parent: ParentRecord | None = None
    """Set for a sub-agent's chat."""
    messages: list[MessageRecord] = []
    """The root first, and each parent before its children. It must stay the last field, to be streamed."""

    def __post_init__(self) -> None:
        _check_times(self.created_at, self.updated_at, self.deleted_at)


class ScheduleRecord(Struct, kw_only=True):
    message: Annotated[str, Meta(pattern=r"\S")]
    cron: Name | None = None
    at: Time | None = None
    timezone: Name
    agent: Name | None = None
    chat_origin: Name | None = None
    """The `origin` of the chat that it continues, or that chat's `id` if it has none."""
    created_at: Time

    def __post_init__(self) -> None:
        _check_times(self.at, self.created_at)
        if (self.cron is None) == (self.at is None):
            raise ValueError("It needs either `cron` or `at`")


class RevisionRecord(Struct, kw_only=True):
    author: Author
    given_tags: list[str]
    created_at: Time
    file: str | None
    """Where the ZIP has the revision's file. A deletion has none."""

    def __post_init__(self) -> None:
        _check_times(self.created_at)


class NoteRecord(Struct):
    path: str
    revisions: Annotated[list[RevisionRecord], Meta(min_length=1)]
    """Oldest first."""
    given_url: str | None = None
    given_title: str | None = None
