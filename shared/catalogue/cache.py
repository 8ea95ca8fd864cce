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
from shared.catalogue.catalogue import Catalogue
from shared.catalogue.store import StoredCatalogue, StoredVersion
from shared.db.engine import Database
from shared.settings import Settings
from shared.settings.named_agents import AgentPin, AgentProfile

_CATALOGUES_KEPT = 10_000
# A catalogue with long prompts counts as several, which bounds the memory that the cache takes.
_CHARACTERS_PER_PLACE = 16 * 1024
_VERSIONS_KEPT = 1_000


class Catalogues:
    """A process's catalogues. In each method, the organisation None stands for the users who are in none."""

    def __init__(self, db: Database, settings: Settings, file_versions: dict[str, StoredVersion]) -> None:
        self._db = db
        self._models = settings.model_catalogue()
        self._file_agents = [(each, file_versions[name]) for name, each in settings.agent_catalogue().items()]
        self._catalogues: LRUCache[str | None, Catalogue] = LRUCache(_CATALOGUES_KEPT, _places_taken)
        self._versions: LRUCache[int, StoredVersion] = LRUCache(_VERSIONS_KEPT)

    @classmethod
    async def open(cls, db: Database, settings: Settings) -> Self:
        """Stores the versions of the settings file's agents, and returns an empty cache."""
        async with db.transaction() as conn:
            return cls(db, settings, await store.store_file_versions(conn, settings))

    def cached(self, org: str | None) -> Catalogue:
        """Returns the catalogue without a query, so it may be stale. At first it has the operator's alone."""
        if (catalogue := self._catalogues.get(org)) is None:
            catalogue = self._catalogues[org] = self._build(org, StoredCatalogue())
        return catalogue

    async def current(self, org: str | None) -> Catalogue:
        """Returns the catalogue as it is now, which takes one query."""
        known = self._catalogues.get(org)
        async with self._db.connection() as conn:
            changed = await store.read_catalogue(conn, org, known.revision if known else None)
        if changed is None:
            return known or self.cached(org)
        catalogue = self._catalogues[org] = await to_thread.run_sync(self._build, org, changed)
        return catalogue

    async def at(self, org: str | None, revision: UUID | None) -> Catalogue:
        """Returns the cached catalogue if it has this revision, and otherwise the current one."""
        known = self._catalogues.get(org)
        is_cached = revision == (known.revision if known else None)
        return self.cached(org) if is_cached else await self.current(org)

    async def knowing(self, org: str | None, name: str | None) -> Catalogue:
        """Returns the cached catalogue, or the current one if that has no agent or model of this name."""
        catalogue = self.cached(org)
        is_known = not name or name in catalogue.agents or name in catalogue.models
        return catalogue if is_known else await self.current(org)

    async def load(self, conn: AsyncConnection, org: str | None) -> Catalogue:
        """Reads the catalogue as this connection sees it, and does not cache it."""
        stored = await store.read_catalogue(conn, org, None)
        return await to_thread.run_sync(self._build, org, stored or StoredCatalogue())

    async def pinned(self, catalogue: Catalogue, pin: AgentPin) -> AgentProfile | None:
        """Returns a pinned version's profile, or None if the organisation may no longer use it.

        That is so if the operator has withdrawn the agent at its root, or if the version is another
        organisation's, from which the turn's user was moved.
        """
        if (published := catalogue.agents.get(pin.agent)) and published.pin.ids == pin.ids:
            return published
        chain = await self._read_chain(pin.ids)
        if not chain or any(each.owner not in (None, store.catalogue_owner(catalogue.org)) for each in chain):
            return None
        return catalogue.profile_from(chain)

    async def version(self, catalogue: Catalogue, name: str, number: int) -> AgentProfile | None:
        """Returns the profile of any version, such as a draft: the organisation's own, or else the file's."""
        async with self._db.connection() as conn:
            stored = await store.read_version(conn, store.catalogue_owner(catalogue.org), name, number)
            if stored is None and name not in catalogue.published:
                stored = await store.read_version(conn, None, name, number)
        return catalogue.profile_of(stored) if stored else None

    async def _read_chain(self, ids: Sequence[int]) -> list[StoredVersion]:
        """Returns these versions in order, or none of them if one was erased."""
        found = {id_: self._versions[id_] for id_ in ids if id_ in self._versions}
        if missing := set(ids) - found.keys():
            async with self._db.connection() as conn:
                found |= {each.id: each for each in await store.read_by_ids(conn, missing)}
            self._versions.update(found)
        return [found[id_] for id_ in ids] if len(found) == len(ids) else []

    def _build(self, org: str | None, stored: StoredCatalogue) -> Catalogue:
        operators = {name: model for name, model in self._models.items() if model.is_open_to(org)}
        own = {model.name: model.settings() for model in stored.own_models}
        return Catalogue(
            org,
            stored.revision,
            file_agents=self._file_agents,
            published={each.name: each for each in stored.published},
            models=operators | own,
            own_models=list(own),
        )


def _places_taken(catalogue: Catalogue) -> int:
    characters = sum(len(agent.prompt or "") for agent in catalogue.agents.values() if agent.base)
    return min(1 + characters // _CHARACTERS_PER_PLACE, _CATALOGUES_KEPT)
