"""Saves, publishes and deletes one organisation's agents. Each change is one transaction, and is audited."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.agents.checks import check_version
from gateway.auth.authenticator import User
from gateway.etags import names_version
from gateway.state import Gateway
from shared import audit
from shared.catalogue import Catalogue, store
from shared.catalogue.store import StoredVersion
from shared.db.agent_tables import agent_versions, org_agents
from shared.errors import Conflict, NotFound, PreconditionFailed
from shared.outbox import emit_to_members
from shared.settings import Settings
from shared.settings.named_agents import DEFAULT_AGENT


@dataclass(slots=True)
class SavedAgent:
    name: str
    version: int
    published: bool
    changed: bool
    """False if the request found the agent as it would have left it."""


@dataclass(slots=True, kw_only=True)
class AgentChange:
    """One agent, within a transaction that holds the lock on its organisation's catalogue."""

    conn: AsyncConnection
    settings: Settings
    actor: User
    catalogue: Catalogue
    name: str
    published: StoredVersion | None
    draft: StoredVersion | None

    @property
    def owner(self) -> str:
        return store.catalogue_owner(self.catalogue.org)

    async def save(self, definition: dict[str, Any], *, as_draft: bool) -> SavedAgent:
        """Stores a version, unless the published one or the draft has this definition already."""
        default_base = self.name if self.catalogue.has_file_agent(self.name) else DEFAULT_AGENT
        definition = {"base": default_base} | definition
        stored = next(
            (each for each in (self.published, self.draft) if each and each.definition == definition), None
        )
        is_new = stored is None
        if stored is None:
            await self._check_room_for_version()
            stored = await store.add_version(self.conn, self.owner, self.name, definition, self.actor.name)
        if not as_draft:
            return await self._publish(stored)
        check_version(self.catalogue, stored, self.settings)
        if is_new:
            await self._set("agent.draft", stored, draft=stored.version, successor=None)
        return SavedAgent(self.name, stored.version, published=stored == self.published, changed=is_new)

    async def publish(self, number: int) -> SavedAgent:
        if (stored := await store.read_version(self.conn, self.owner, self.name, number)) is None:
            raise NotFound("version")
        return await self._publish(stored)

    async def delete(self) -> None:
        """Withdraws the agent. Its versions stay, since turns and their inspection refer to them."""
        if (last := self.published or self.draft) is None:
            raise NotFound("agent")
        others = (each for each in self.catalogue.published.values() if each.name != self.name)
        based_on_it = [each.name for each in others if each.definition["base"] == self.name]
        # Where it hides its own base, that takes its place below the others.
        if self.published and based_on_it and last.definition["base"] != self.name:
            message = f"{self.name} is the base of: {', '.join(based_on_it)}. Change or delete those first."
            raise Conflict("agent_in_use", message)
        await self._set(
            "agent.delete", last, published_id=None, draft=None, successor=last.definition["base"]
        )

    async def _publish(self, stored: StoredVersion) -> SavedAgent:
        check_version(self.catalogue, stored, self.settings)
        if changed := stored != self.published:
            draft = self.draft.version if self.draft and self.draft.version > stored.version else None
            await self._set("agent.publish", stored, published_id=stored.id, draft=draft, successor=None)
        return SavedAgent(self.name, stored.version, published=True, changed=changed)

    async def _set(self, action: str, stored: StoredVersion, **columns: Any) -> None:
        if not (self.published or self.draft):
            await self._check_room_for_agent()
        row = insert(org_agents).values(owner=self.owner, name=self.name, **columns)
        await self.conn.execute(row.on_conflict_do_update(index_elements=["owner", "name"], set_=columns))
        target = f"{self.name}@{stored.version}"
        await audit.record(self.conn, self.actor.id, action, target, org=self.catalogue.org)
        if "published_id" in columns:
            await emit_to_members(self.conn, "account.changed", self.catalogue.org)

    async def _check_room_for_agent(self) -> None:
        count = select(func.count()).where(org_agents.c.owner == self.owner, org_agents.c.successor.is_(None))
        if (await self.conn.execute(count)).scalar_one() >= (most := self.settings.max_org_agents):
            message = f"An organisation may have {most:,} agents. Delete one first."
            raise Conflict("too_many_agents", message, setting="ANABRANCH_MAX_ORG_AGENTS")

    async def _check_room_for_version(self) -> None:
        count = select(func.count()).where(agent_versions.c.owner == self.owner)
        if (await self.conn.execute(count)).scalar_one() >= (most := self.settings.max_agent_versions):
            message = (
                f"An organisation's agents may have {most:,} versions in all. Ask the operator for more."
            )
            raise Conflict("too_many_versions", message, setting="ANABRANCH_MAX_AGENT_VERSIONS")


@asynccontextmanager
async def changing_agent(
    gateway: Gateway, actor: User, org: str | None, name: str, if_match: str | None
) -> AsyncIterator[AgentChange]:
    """Begins a transaction that locks the organisation's catalogue, and yields the agent to change in it.

    If `if_match` is given, it must be the number of the published version or of the draft, or 0 for an agent
    that has neither. Otherwise this raises `PreconditionFailed`.
    """
    owner = store.catalogue_owner(org)
    async with gateway.db.transaction() as conn:
        await store.mark_changed(conn, org)
        catalogue = await gateway.catalogues.load(conn, org)
        published = catalogue.published.get(name)
        number = (await store.read_draft_numbers(conn, org)).get(name)
        draft = await store.read_version(conn, owner, name, number) if number else None
        _check_match(if_match, name, published, draft)
        yield AgentChange(
            conn=conn,
            settings=gateway.settings,
            actor=actor,
            catalogue=catalogue,
            name=name,
            published=published,
            draft=draft,
        )


def _check_match(
    if_match: str | None, name: str, published: StoredVersion | None, draft: StoredVersion | None
) -> None:
    numbers = [each.version for each in (published, draft) if each]
    if if_match is None or any(names_version(if_match, each) for each in numbers):
        return
    if not numbers and if_match.strip(' "') == "0":
        return
    state = f"{name} is at version {numbers[0]}" if numbers else f"There is no version of {name}"
    message = f"{state}, which is not what this change expected. Load it again, and redo the change."
    raise PreconditionFailed("precondition_failed", message, version=numbers[0] if numbers else None)
