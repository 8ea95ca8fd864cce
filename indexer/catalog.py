"""Keeps track of the store's current collections: one of keywords, and one of the model's vectors.

Postgres has their names, and each name is new. So a store that lacks one has been wiped.
"""

import asyncio
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Literal
from uuid import uuid4

import structlog
from sqlalchemy import select
from sqlalchemy.dialects.postgresql import insert

from indexer.store.interface import VectorStore
from shared.db.engine import Database
from shared.db.note_tables import note_collections
from shared.db.rows import from_row
from shared.errors import Unavailable

log = structlog.get_logger()

Kind = Literal["keywords", "vector"]


@dataclass(frozen=True, slots=True)
class Collection:
    kind: Kind
    name: str
    model: str | None
    size: int | None
    audited_at: datetime | None = None

    @property
    def is_made(self) -> bool:
        """A collection of vectors is made only when the first vector shows their size."""
        return self.kind == "keywords" or self.size is not None

    @property
    def family(self) -> str:
        """Returns the part of its name that the collections it replaced share, and no other deployment's."""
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
            rows = await conn.execute(select(note_collections))
        self.known = {row.kind: from_row(row, Collection) for row in rows}
        return self.known

    async def current(self, kind: Kind) -> Collection:
        """Call this after claiming tasks, since only a later replacement has them done again."""
        if collection := (await self.refresh()).get(kind):
            return collection
        raise Unavailable("The vector store")

    async def mend(self) -> None:
        """Replaces a collection that is missing or of another model. The audit then refills it."""
        known = await self.refresh()
        wanted: dict[Kind, str | None] = {"keywords": None, "vector": self.model}
        for kind, model in wanted.items():
            old = known.get(kind)
            if old is None or old.model != model:
                await self._replace(kind, old, model, None)
            elif old.is_made and not await self._store.holds(old.name):
                await self._replace(kind, old, model, old.size)

    async def sized(self, collection: Collection, size: int) -> Collection:
        """Returns the collection for vectors of this size, which the model has just given."""
        if collection.size != size:
            await self._replace("vector", collection, self.model, size)
            collection = self.known["vector"]
        if (collection.model, collection.size) != (self.model, size):
            raise Unavailable("The vector store")
        return collection

    async def remove_replaced(self) -> None:
        async with self._changing:
            names = await self._store.names()
        for collection in (await self.refresh()).values():
            for name in names:
                if name.startswith(collection.family) and name != collection.name:
                    await self._store.remove(name)

    async def _replace(self, kind: Kind, old: Collection | None, model: str | None, size: int | None) -> None:
        family = old.family if old else f"anabranch_{uuid4().hex[:12]}_{kind}"
        new = Collection(kind, f"{family}_{uuid4().hex[:12]}", model, size)
        values = asdict(new)
        replacing = insert(note_collections).on_conflict_do_update(
            index_elements=["kind"], set_=values, where=note_collections.c.name == (old.name if old else None)
        )
        async with self._changing:
            if new.is_made:
                await self._store.create(new.name, size)
            async with self._db.connection() as conn:
                won = (await conn.execute(replacing.values(values))).rowcount
        if won:
            log.info("collection_started", collection=new.name)
        elif new.is_made:
            await self._store.remove(new.name)
        await self.refresh()
