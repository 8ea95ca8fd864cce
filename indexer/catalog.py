"""Tracks the vector store's current collections: one for keywords and one for embeddings.

Their names are recorded in Postgres and never reused, so a missing collection means the store was wiped.
"""

import asyncio
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from typing import Literal
from uuid import uuid4

import structlog
from sqlalchemy import delete, select, update
from sqlalchemy.dialects.postgresql import insert

from indexer.keywords import KEYWORDS_VERSION
from indexer.store.interface import VectorStore
from shared.db.engine import Database
from shared.db.note_tables import note_collections
from shared.db.rows import from_row
from shared.errors import Unavailable

log = structlog.get_logger()

# The previous model's vectors serve until those of the present model are complete.
Kind = Literal["keywords", "vector", "previous"]

_ALL = select(note_collections)


@dataclass(frozen=True, slots=True)
class Collection:
    kind: Kind
    name: str
    # For keywords, this is the version of the rules that made them.
    model: str | None
    size: int | None
    audited_at: datetime | None = None

    @property
    def is_created(self) -> bool:
        """Whether the collection was created in the store, which for vectors needs their size."""
        return self.kind == "keywords" or self.size is not None

    @property
    def family(self) -> str:
        """The name prefix shared with this collection's predecessors, and unique to this deployment."""
        return self.name.rpartition("_")[0]


class Catalog:
    def __init__(self, db: Database, store: VectorStore, model: str) -> None:
        self._db = db
        self._store = store
        self.model = model
        self.known: dict[Kind, Collection] = {}
        # A collection that is made but not yet named in Postgres looks like a replaced one.
        self._changing = asyncio.Lock()

    async def refresh(self) -> dict[Kind, Collection]:
        async with self._db.connection() as conn:
            rows = await conn.execute(_ALL)
        self.known = {row.kind: from_row(row, Collection) for row in rows}
        return self.known

    async def current(self, kind: Kind) -> Collection:
        """Returns the current collection of this kind, read afresh from Postgres.

        Call it after claiming tasks: replacing a collection requeues only tasks that are already claimed.
        """
        if collection := (await self.refresh()).get(kind):
            return collection
        raise Unavailable("The vector store")

    async def repair(self) -> None:
        """Replaces collections that are missing or built by another model. The audit refills them."""
        known = await self.refresh()
        wanted: dict[Kind, str] = {"keywords": KEYWORDS_VERSION, "vector": self.model}
        for kind, model in wanted.items():
            old = known.get(kind)
            if old is None:
                await self._replace(kind, old, model, None)
            elif old.is_created and not await self._store.holds(old.name):
                await self._replace(kind, old, model, old.size if old.model == model else None)
            elif old.model != model:
                await self._change_model(old, model)
        if (previous := self.known.get("previous")) and not await self._store.holds(previous.name):
            await self.retire_previous()

    async def retire_previous(self) -> None:
        async with self._db.connection() as conn:
            await conn.execute(delete(note_collections).where(note_collections.c.kind == "previous"))
        await self.remove_replaced()

    async def sized(self, collection: Collection, size: int) -> Collection:
        """Returns the collection for vectors of `size` dimensions, replacing `collection` if needed."""
        if collection.size != size:
            await self._replace("vector", collection, self.model, size)
            collection = self.known["vector"]
        if (collection.model, collection.size) != (self.model, size):
            raise Unavailable("The vector store")
        return collection

    async def remove_replaced(self) -> None:
        async with self._changing:
            names = await self._store.names()
        known = (await self.refresh()).values()
        for name in set(names) - {collection.name for collection in known}:
            if name.startswith(tuple(collection.family for collection in known)):
                await self._store.remove(name)

    async def _change_model(self, old: Collection, model: str) -> None:
        async with self._db.connection() as conn:
            if old.kind == "keywords":
                # Old and new keyword weights can coexist, so the audit recomputes them in place.
                outdated = update(note_collections).where(note_collections.c.name == old.name)
                await conn.execute(outdated.values(model=model, audited_at=None))
            elif old.is_created:
                # If there is a previous collection already, it is complete and this one is not.
                keep = insert(note_collections).values(asdict(replace(old, kind="previous")))
                await conn.execute(keep.on_conflict_do_nothing())
        if old.kind == "vector":
            await self._replace("vector", old, model, None)

    async def _replace(self, kind: Kind, old: Collection | None, model: str | None, size: int | None) -> None:
        family = old.family if old else f"anabranch_{uuid4().hex[:12]}_{kind}"
        new = Collection(kind, f"{family}_{uuid4().hex[:12]}", model, size)
        values = asdict(new)
        replacing = insert(note_collections).on_conflict_do_update(
            index_elements=["kind"], set_=values, where=note_collections.c.name == (old.name if old else None)
        )
        async with self._changing:
            if new.is_created:
                await self._store.create(new.name, size)
            async with self._db.connection() as conn:
                won = (await conn.execute(replacing.values(values))).rowcount
        if won:
            log.info("collection_started", collection=new.name)
        elif new.is_created:
            await self._store.remove(new.name)
        await self.refresh()
