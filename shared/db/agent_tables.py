"""The tables of agents' versions, and of which version each organisation has published.

Their `owner` is an organisation's own key, or the empty key for the users who are in no organisation.
"""

from sqlalchemy import Column, ForeignKey, Integer, Table, Text, UniqueConstraint, Uuid

from shared.db.columns import Json, metadata, serial_id, stamp

# A row never changes and its id is never used again, so services may cache it by id for as long as they like.
agent_versions = Table(
    "agent_versions",
    metadata,
    serial_id(),
    # Null for an agent from the settings file.
    Column("owner", Text),
    Column("name", Text, nullable=False),
    Column("version", Integer, nullable=False),
    Column("definition", Json, nullable=False),
    # The name of the admin who made it. As in the audit log, it outlives that user.
    Column("author", Text),
    stamp("created_at"),
    UniqueConstraint("owner", "name", "version"),
)

org_agents = Table(
    "org_agents",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    # Null until a version is published, and again once the agent is deleted.
    Column("published_id", ForeignKey("agent_versions.id"), index=True),
    # The number of the newest version, if that has not been published.
    Column("draft", Integer),
    # Once the agent is deleted, the name of its base, with which its chats go on.
    Column("successor", Text),
)

# The revision changes with each change to the owner's agents or models. An owner who made none has no row.
catalogue_revisions = Table(
    "catalogue_revisions",
    metadata,
    Column("owner", Text, primary_key=True),
    # Random and not a counter, which would repeat for an organisation that was erased and made again.
    Column("revision", Uuid, nullable=False),
)
