"""Caches each organisation's catalogue, and the stored versions that turns have pinned.

Nothing announces a change. A gateway gives `accept_turn_v1` the revision of its cached catalogue, and reloads
that if the function refuses it. The turn's spec has the revision, which the worker compares with its own.
"""

from collections.abc import Sequence
from typing import Self
from uuid import UUID

from anyio import to_thread
from cachetools import LRUCache
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.catalogue import store
from shared.catalogue.catalogue import Catalogue, joined_prompt
from shared.catalogue.store import StoredVersion
from shared.db.engine import Database
from shared.org_models import StoredModel, read_org_models
from shared.settings import Settings
from shared.settings.named_agents import AgentPin, AgentProfile

_CATALOGUES_KEPT = 10_000
_VERSIONS_KEPT = 1_000


class Catalogues:
    """A process's catalogues. In each method, the organisation None stands for the users who are in none."""

    def __init__(self, db: Database, settings: Settings, file_versions: dict[str, StoredVersion]) -> None:
        self._db = db
        self._models = settings.model_catalogue()
        self._file_agents = [(each, file_versions[name]) for name, each in settings.agent_catalogue().items()]
        self._catalogues: LRUCache[str | None, Catalogue] = LRUCache(_CATALOGUES_KEPT)
        self._versions: LRUCache[int, StoredVersion] = LRUCache(_VERSIONS_KEPT)

    @classmethod
    async def open(cls, db: Database, settings: Settings) -> Self:
        """Stores the versions of the settings file's agents, and returns an empty cache."""
        async with db.transaction() as conn:
            return cls(db, settings, await store.store_file_versions(conn, settings))

    def cached(self, org: str | None) -> Catalogue:
        """Returns the catalogue without a query, so it may be stale. At first it has the operator's alone."""
        if (catalogue := self._catalogues.get(org)) is None:
            catalogue = self._catalogues[org] = self._build(org, None, {}, {})
        return catalogue

    async def current(self, org: str | None) -> Catalogue:
        """Returns the catalogue as it is now. If the cached one is up to date, that takes one query."""
        async with self._db.connection() as conn:
            # The revision is read first, so a change during the load makes the catalogue stale and not wrong.
            revision = await store.read_revision(conn, org)
            if (catalogue := self.cached(org)).revision != revision:
                catalogue = self._catalogues[org] = await self.load(conn, org, revision)
        return catalogue

    async def at(self, org: str | None, revision: UUID | None) -> Catalogue:
        """Returns the cached catalogue if it has this revision, and otherwise the current one."""
        catalogue = self.cached(org)
        return catalogue if catalogue.revision == revision else await self.current(org)

    async def knowing(self, org: str | None, name: str | None) -> Catalogue:
        """Returns the cached catalogue, or the current one if that has no agent or model of this name."""
        catalogue = self.cached(org)
        is_known = not name or name in catalogue.agents or name in catalogue.models
        return catalogue if is_known else await self.current(org)

    async def load(self, conn: AsyncConnection, org: str | None, revision: UUID | None = None) -> Catalogue:
        """Reads the catalogue as this connection sees it, and does not cache it."""
        published = await store.read_published(conn, org)
        own_models = await read_org_models(conn, org)
        return await to_thread.run_sync(self._build, org, revision, published, own_models)

    async def pinned(self, catalogue: Catalogue, pin: AgentPin) -> AgentProfile | None:
        """Returns a pinned version's profile, or None if the operator has withdrawn the agent at its root."""
        if (published := catalogue.agents.get(pin.agent)) and published.pin.ids == pin.ids:
            return published
        chain = await self._read_chain(pin.ids)
        return catalogue.profile_from(chain) if chain else None

    async def version(self, catalogue: Catalogue, name: str, number: int) -> AgentProfile | None:
        """Returns the profile of any version, such as a draft: the organisation's own, or else the file's."""
        async with self._db.connection() as conn:
            stored = await store.read_version(conn, store.catalogue_owner(catalogue.org), name, number)
            if stored is None and name not in catalogue.published:
                stored = await store.read_version(conn, None, name, number)
        return catalogue.profile_of(stored) if stored else None

    async def prompt_of(self, pin: AgentPin) -> str | None:
        """Returns the prompt that a pinned version had, even if its agent no longer exists."""
        return joined_prompt(await self._read_chain(pin.ids))

    async def _read_chain(self, ids: Sequence[int]) -> list[StoredVersion]:
        """Returns these versions in order, or none of them if one was erased."""
        found = {id_: self._versions[id_] for id_ in ids if id_ in self._versions}
        if missing := set(ids) - found.keys():
            async with self._db.connection() as conn:
                found |= {each.id: each for each in await store.read_by_ids(conn, missing)}
            self._versions.update(found)
        return [found[id_] for id_ in ids] if len(found) == len(ids) else []

    def _build(
        self,
        org: str | None,
        revision: UUID | None,
        published: dict[str, StoredVersion],
        own_models: dict[str, StoredModel],
    ) -> Catalogue:
        operators = {name: model for name, model in self._models.items() if model.is_open_to(org)}
        return Catalogue(
            org,
            revision,
            file_agents=self._file_agents,
            published=published,
            models=operators | {name: model.settings() for name, model in own_models.items()},
            own_models=list(own_models),
        )
