"""Reads agents' stored versions, stores those of the settings file, and keeps each catalogue's revision."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from typing import Any
from uuid import UUID, uuid4

from sqlalchemy import ColumnElement, Select, Text, Uuid, bindparam, func, select
from sqlalchemy.dialects.postgresql import aggregate_order_by, insert
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.agent_tables import agent_versions, catalogue_revisions, org_agents
from shared.db.columns import Json
from shared.db.model_tables import org_models
from shared.db.rows import from_row
from shared.org_models import StoredModel
from shared.owners import org_key
from shared.settings import Settings
from shared.settings.named_agents import AgentProfile, NamedAgentSettings

_VERSIONS = select(*agent_versions.c["id", "owner", "name", "version", "definition"])
# Who may use an agent is checked as it is now, so it is no part of a version.
_FILE_KEYS = ({each.name for each in fields(AgentProfile)} & NamedAgentSettings.model_fields.keys()) - {
    "orgs"
}


@dataclass(frozen=True, slots=True)
class StoredVersion:
    id: int
    # None for an agent from the settings file.
    owner: str | None
    name: str
    version: int
    # An organisation's has the keys that were given, and `base`. The file's has the effective values.
    definition: dict[str, Any]


@dataclass(frozen=True, slots=True)
class StoredCatalogue:
    """An organisation's published agents and its own models, each in the order of their names."""

    revision: UUID | None = None
    published: Sequence[StoredVersion] = ()
    own_models: Sequence[StoredModel] = ()


def _as_json_list(query: Select[*tuple[Any, ...]]) -> ColumnElement[Any]:
    rows = query.subquery()
    listed = select(func.jsonb_agg(aggregate_order_by(rows.table_valued(), rows.c.name)))
    return func.coalesce(listed.scalar_subquery(), func.jsonb_build_array(), type_=Json)


_OWNER = bindparam("owner", type_=Text)
_PUBLISHED = _VERSIONS.where(
    agent_versions.c.id.in_(select(org_agents.c.published_id).where(org_agents.c.owner == _OWNER))
)
_REVISION = (
    select(catalogue_revisions.c.revision).where(catalogue_revisions.c.owner == _OWNER).scalar_subquery()
)
_CATALOGUE_IF_CHANGED = select(
    _REVISION.label("revision"),
    _as_json_list(_PUBLISHED).label("published"),
    _as_json_list(select(org_models).where(org_models.c.owner == _OWNER)).label("own_models"),
).where(_REVISION.is_distinct_from(bindparam("known", type_=Uuid)))


def catalogue_owner(org: str | None) -> str:
    """Returns the owner key under which an organisation's agents are stored."""
    return "" if org is None else org_key(org)


async def mark_changed(conn: AsyncConnection, org: str | None) -> None:
    """Makes every service reload the organisation's catalogue once this transaction has committed.

    Call it first in a transaction that changes agents or models: it also waits for any other such change.
    """
    revision = uuid4()
    row = insert(catalogue_revisions).values(owner=catalogue_owner(org), revision=revision)
    await conn.execute(row.on_conflict_do_update(index_elements=["owner"], set_={"revision": revision}))


async def read_catalogue(
    conn: AsyncConnection, org: str | None, known: UUID | None
) -> StoredCatalogue | None:
    """Reads an organisation's agents and models in one query. Returns None if their revision is `known`."""
    row = (await conn.execute(_CATALOGUE_IF_CHANGED, {"owner": catalogue_owner(org), "known": known})).first()
    return from_row(row, StoredCatalogue) if row else None


async def read_published(conn: AsyncConnection, org: str | None) -> dict[str, StoredVersion]:
    rows = await conn.execute(_PUBLISHED, {"owner": catalogue_owner(org)})
    return {row.name: from_row(row, StoredVersion) for row in rows}


async def read_draft_numbers(conn: AsyncConnection, org: str | None) -> dict[str, int]:
    """Returns the number of each agent's newest version, where that has not been published."""
    rows = await conn.execute(select(org_agents).where(org_agents.c.owner == catalogue_owner(org)))
    return {row.name: row.draft for row in rows if row.draft}


async def has_published_prompt(conn: AsyncConnection, org: str | None) -> bool:
    return any(each.definition.get("prompt") for each in (await read_published(conn, org)).values())


async def read_by_ids(conn: AsyncConnection, ids: Collection[int]) -> list[StoredVersion]:
    return await _read(conn, agent_versions.c.id.in_(ids))


async def read_version(
    conn: AsyncConnection, owner: str | None, name: str, version: int
) -> StoredVersion | None:
    found = await _read(conn, versions_of(owner, name) & (agent_versions.c.version == version))
    return found[0] if found else None


def versions_of(owner: str | None, name: str) -> ColumnElement[bool]:
    """Matches all versions of one agent. The owner None is the settings file."""
    return (agent_versions.c.owner == owner) & (agent_versions.c.name == name)


async def add_version(
    conn: AsyncConnection, owner: str | None, name: str, definition: dict[str, Any], author: str | None
) -> StoredVersion:
    """Stores a definition under the agent's next number. The caller must have locked the owner's agents."""
    next_number = select(func.coalesce(func.max(agent_versions.c.version), 0) + 1).where(
        versions_of(owner, name)
    )
    row = insert(agent_versions).values(
        owner=owner, name=name, version=next_number.scalar_subquery(), definition=definition, author=author
    )
    return from_row((await conn.execute(row.returning(*_VERSIONS.selected_columns))).one(), StoredVersion)


async def store_file_versions(conn: AsyncConnection, settings: Settings) -> dict[str, StoredVersion]:
    """Returns the version of each agent in the settings file, and stores those that are new.

    A definition that was seen before keeps its number, so replicas that restart during a rollout add none.
    """
    await conn.execute(select(func.pg_advisory_xact_lock(func.hashtextextended(agent_versions.name, 3))))
    stored = {}
    for name, profile in settings.agent_catalogue().items():
        definition = file_definition(settings, profile)
        same = await _read(conn, versions_of(None, name) & (agent_versions.c.definition == definition))
        stored[name] = same[0] if same else await add_version(conn, None, name, definition, None)
    return stored


def file_definition(settings: Settings, profile: AgentProfile) -> dict[str, Any]:
    """Returns what is stored of an agent from the settings file: its effective values."""
    # The models are as written, since without a list the agent has all that its user's organisation has.
    models = settings.agents.get(profile.name, NamedAgentSettings()).models
    return {key: getattr(profile, key) for key in _FILE_KEYS} | {"models": models}


async def _read(conn: AsyncConnection, which: ColumnElement[bool]) -> list[StoredVersion]:
    rows = await conn.execute(_VERSIONS.where(which).order_by(agent_versions.c.name))
    return [from_row(row, StoredVersion) for row in rows]
