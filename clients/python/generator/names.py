"""Gives each route of the native API its group and its method's name in the client."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Method:
    operation: str
    """The route's `operationId`."""
    fixed: dict[str, object] = field(default_factory=dict)
    """Parameters and body fields that the method always sends, and so does not take."""
    without: tuple[str, ...] = ()
    """Parameters and body fields that the method neither takes nor sends."""
    required: tuple[str, ...] = ()
    """Parameters that are optional in the route, and required in the method."""
    returns: str | None = None
    """The model of the reply, or of a list's items, where the route's schema has a choice of several."""
    repeatable: bool = False
    """Marks a route other than GET and PUT that is harmless to repeat."""
    wait: int = 0
    """How many seconds longer than usual the gateway may take to reply."""
    backwards: bool = False
    """The list's first page is its end."""
    chunked: bool = False
    """The file may be too large for memory."""
    doc: str | None = None
    """Replaces the route's description, where the method does only a part of what that says."""


def _starts_turn(operation: str, doc: str | None = None) -> Method:
    return Method(operation, fixed={"stream": False}, without=("wait",), doc=doc)


def _csv(operation: str) -> Method:
    doc = "Returns the same report as CSV."
    return Method(operation, fixed={"format": "csv"}, without=("limit", "cursor"), returns="bytes", doc=doc)


# The tags of other protocols, which have clients of their own, and of the probes.
OTHER_TAGS = {"dialects", "openai", "health"}
# `streams.py` reads these.
STREAMS = {"read_events", "read_feed"}
MODEL_NAMES = {"Found_Hit_": "NoteHits", "Found_ChatHit_": "ChatHits"}

# By class name and docstring. `groups.py` extends the classes whose names end in "Routes".
GROUPS: dict[tuple[str, str], dict[str, Method | str]] = {
    ("TurnRoutes", "The routes of turns."): {
        "send": _starts_turn(
            "send_message", "Sends a message, and returns its turn without waiting for the answer."
        ),
        "get": Method("get_turn", without=("wait",), doc="Returns the turn as it is now."),
        "list": Method(
            "list_turns",
            without=("all", "org"),
            returns="TurnState",
            doc="Lists the caller's turns that have this status.",
        ),
        "list_all": Method(
            "list_turns",
            fixed={"all": True},
            returns="TurnIds",
            doc="Lists the ids of all members' turns that have this status. For admins.",
        ),
        "resume": Method("resume_turn", repeatable=True),
        "abort": Method("abort_turn", repeatable=True),
        "undo": Method("undo_turn", wait=60),
        "requests": "list_model_requests",
    },
    ("Chats", "Lists, reads and manages the caller's chats."): {
        "create": "create_chat",
        "list": "list_chats",
        "get": "get_chat",
        "rename": Method("rename_chat", repeatable=True),
        "delete": "delete_chat",
        "restore": "restore_chat",
        "messages": Method(
            "list_messages",
            backwards=True,
            doc="Lists the active branch's messages, oldest first. `page()` starts with the newest page.",
        ),
        "tree": "get_tree",
        "deleted_messages": "list_deleted_messages",
        "held_turns": "list_held_turns",
        "context_use": "get_memory",
        "search": Method(
            "search_notes",
            fixed={"in": "chats"},
            without=("tag",),
            returns="ChatHits",
            doc="Searches the caller's chats, by keywords and meaning.",
        ),
    },
    ("Messages", "Edits messages, and moves between their versions. `turns.events` streams a new turn."): {
        "edit": _starts_turn("edit_message"),
        "regenerate": _starts_turn("regenerate_message"),
        "versions": "list_versions",
        "activate": "activate_message",
        "delete": "delete_message",
        "restore": "restore_message",
    },
    ("Attachments", "Stores the files that go with a message."): {
        "upload": Method("add_attachment", wait=120),
        "download": "get_attachment",
    },
    ("NoteRoutes", "The routes of notes."): {
        "put": "put_note",
        "list": "list_notes",
        "get": "get_note",
        "delete": "delete_note",
        "search": Method(
            "search_notes",
            fixed={"in": "notes"},
            returns="NoteHits",
            doc="Searches the notes that the caller may read, by keywords and meaning.",
        ),
        "tags": "list_note_tags",
        "revisions": "list_note_revisions",
        "get_revision": "get_note_revision",
        "download_revision": "get_note_revision_file",
        "restore_revision": "restore_note_revision",
        "index_status": "get_index",
        "rebuild_index": "rebuild_index",
    },
    ("Memories", "Manages the facts that agents remember about the caller."): {
        "create": "create_memory",
        "list": "list_memories",
        "delete": "delete_memory",
    },
    ("Schedules", "Sends messages at set times."): {
        "create": "create_schedule",
        "list": "list_schedules",
        "get": "get_schedule",
        "update": "change_schedule",
        "delete": "delete_schedule",
        "runs": "list_schedule_runs",
    },
    ("Shares", "Manages links to chats."): {
        "create": "create_share",
        "list": Method(
            "list_shares", without=("all", "org"), returns="Share", doc="Lists the caller's links."
        ),
        "list_all": Method(
            "list_shares",
            fixed={"all": True},
            returns="MemberShare",
            doc="Lists the organisation's links, without their tokens. For admins.",
        ),
        "revoke": "revoke_share",
        "read": "read_share",
    },
    ("Feedback", "Rates answers, and reports the ratings."): {
        "put": "put_feedback",
        "delete": "delete_feedback",
        "list": Method(
            "list_feedback",
            without=("group_by", "format"),
            returns="RatedAnswer",
            doc="Lists rated answers. For admins.",
        ),
        "totals": Method(
            "list_feedback",
            without=("format",),
            required=("group_by",),
            returns="RatingGroup",
            doc="Counts the ratings in each group. For admins.",
        ),
        "csv": _csv("list_feedback"),
    },
    ("JobRoutes", "The routes of jobs."): {
        "start_export": "start_export",
        "start_import": "start_import",
        "start_replay": "start_replay",
        "list": "list_jobs",
        "get": "get_job",
        "delete": "delete_job",
        "download": Method("get_job_file", chunked=True),
    },
    ("Agents", "Lists agents, and publishes an organisation's own."): {
        "list": "list_agents",
        "put": "put_agent",
        "publish": "publish_agent",
        "versions": "list_agent_versions",
        "delete": "delete_agent",
    },
    ("Models", "Lists models, and stores an organisation's own."): {
        "list": "list_models",
        "put": "put_model",
        "delete": "delete_model",
    },
    ("Orgs", "Manages organisations."): {
        "list": "list_orgs",
        "get": "get_org",
        "update": "change_org",
        "erase": "erase_org",
        "get_limits": "get_org_limits",
        "set_limits": "set_org_limits",
    },
    ("Users", "Tells who the caller is, and manages users."): {
        "me": "get_me",
        "list": "list_users",
        "update": Method("change_user", repeatable=True),
        "erase": "erase_user",
        "get_limits": "get_user_limits",
        "set_limits": "set_user_limits",
    },
    ("Keys", "Manages API keys."): {"create": "create_key", "list": "list_keys", "revoke": "revoke_key"},
    ("Usage", "Reports tokens and cost."): {
        "list": Method("get_usage", without=("format",)),
        "csv": _csv("get_usage"),
    },
    ("Audit", "Reads the audit log."): {
        "list": Method("list_audit", without=("format",)),
        "csv": _csv("list_audit"),
    },
    ("Webhooks", "Lists and retries the deliveries of webhooks."): {
        "deliveries": "list_webhook_deliveries",
        "retry": "retry_webhook_delivery",
    },
}
