"""A Qdrant server, which any number of indexers can share."""

import asyncio
import heapq
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import structlog
from qdrant_client import AsyncQdrantClient, models
from qdrant_client.common.client_exceptions import QdrantException
from qdrant_client.http.exceptions import ApiException, UnexpectedResponse

from indexer.store.interface import VECTOR, Point, Scope, Scores, StoreRefused, Values
from shared.errors import StartupError, Unavailable
from shared.http import Transport
from shared.settings import Settings

log = structlog.get_logger()

_SECONDS = 30
_VERSION_SECONDS = 3
# Older servers cannot count a keyword's rarity among some tenants only.
_OLDEST_VERSION = (1, 19)
_BAD_REQUEST = (400, 413, 422)


def connect(settings: Settings) -> AsyncQdrantClient:
    key = settings.qdrant_api_key
    return AsyncQdrantClient(
        url=settings.qdrant_url,
        # The client would otherwise add 6333 to a URL that has no port.
        port=None,
        # Like the other stores, it is reached without a proxy, which would see the key.
        transport=Transport(direct=True),
        api_key=key.get_secret_value() if key else None,
        timeout=_SECONDS,
        # That check blocks, and the server may not be up yet.
        check_compatibility=False,
    )


class ServerStore:
    def __init__(self, client: AsyncQdrantClient) -> None:
        self._client = client

    async def check_version(self) -> None:
        async with _using_qdrant(_VERSION_SECONDS):
            version = (await self._client.info()).version
        if tuple(map(int, version.split(".")[:2])) < _OLDEST_VERSION:
            raise StartupError(
                f"The Qdrant server at ANABRANCH_QDRANT_URL is version {version}. "
                f"Upgrade it to {'.'.join(map(str, _OLDEST_VERSION))} or later."
            )

    async def names(self) -> list[str]:
        async with _using_qdrant():
            return [each.name for each in (await self._client.get_collections()).collections]

    async def holds(self, name: str) -> bool:
        async with _using_qdrant():
            return await self._client.collection_exists(name)

    async def create(self, name: str, size: int | None) -> None:
        dense = {VECTOR: models.VectorParams(size=size, distance=models.Distance.DOT)} if size else {}
        sparse = None if size else {VECTOR: models.SparseVectorParams(modifier=models.Modifier.IDF)}
        async with _using_qdrant():
            await self._client.create_collection(name, vectors_config=dense, sparse_vectors_config=sparse)
            for field in ("tenant", "tags"):
                index = models.KeywordIndexParams(
                    type=models.KeywordIndexType.KEYWORD, is_tenant=field == "tenant"
                )
                await self._client.create_payload_index(name, field, index)

    async def remove(self, name: str) -> None:
        async with _using_qdrant():
            await self._client.delete_collection(name)

    async def upsert(self, name: str, points: list[Point]) -> None:
        converted = [
            models.PointStruct(
                id=each.id,
                vector={VECTOR: _vector(each.values)},
                payload={"tenant": each.tenants, "tags": each.tags},
            )
            for each in points
        ]
        async with _using_qdrant():
            await self._client.upsert(name, converted)

    async def delete(self, name: str, ids: list[int]) -> None:
        async with _using_qdrant():
            await self._client.delete(name, models.PointIdsList(points=list(ids)))

    async def query(self, name: str, values: Values, scope: Scope, limit: int) -> Scores:
        requests = [
            models.QueryRequest(
                query=_vector(values),
                using=VECTOR,
                filter=_filter(tenants, scope.tag),
                params=params,
                limit=limit,
                with_payload=False,
            )
            for tenants, params in _parts(values, scope)
        ]
        async with _using_qdrant():
            replies = await self._client.query_batch_points(name, requests)
        best = heapq.nlargest(limit, (each for reply in replies for each in reply.points), lambda p: p.score)
        return {int(point.id): point.score for point in best}

    async def ids(self, name: str, after: int, limit: int) -> list[int]:
        async with _using_qdrant():
            records, _ = await self._client.scroll(name, offset=after + 1, limit=limit, with_payload=False)
        return [int(record.id) for record in records]

    async def compact(self, name: str) -> None:
        return

    async def close(self) -> None:
        await self._client.close()


@asynccontextmanager
async def _using_qdrant(seconds: float = _SECONDS) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except (ApiException, QdrantException, TimeoutError) as error:
        if isinstance(error, UnexpectedResponse):
            log.warning("qdrant_refused", status=error.status_code)
            if error.status_code in _BAD_REQUEST:
                raise StoreRefused(f"Qdrant answered {error.status_code}.") from error
        raise Unavailable("Qdrant") from error


def _parts(values: Values, scope: Scope) -> list[tuple[list[str], models.SearchParams | None]]:
    """Splits a query into parts, each with its tenants and parameters, whose results are then merged."""
    if isinstance(values, dict):
        return [
            (scope.tenants, models.SearchParams(idf=models.IdfCorpusParams(corpus=_filter(scope.tenants))))
        ]
    # Once a filter matches many points, Qdrant walks its HNSW graph, and the walk may never reach a small
    # tenant's points beside a large one's. So each owner is asked apart. A user can have too many groups for
    # that, so theirs are scanned without the graph.
    groups = [(scope.groups, models.SearchParams(exact=True))] if scope.groups else []
    return [*(([owner], None) for owner in scope.owners), *groups]


def _filter(tenants: list[str], tag: str | None = None) -> models.Filter:
    wanted: list[models.Condition] = [models.FieldCondition(key="tenant", match=models.MatchAny(any=tenants))]
    if tag:
        wanted.append(models.FieldCondition(key="tags", match=models.MatchValue(value=tag)))
    return models.Filter(must=wanted)


def _vector(values: Values) -> models.SparseVector | list[float]:
    if isinstance(values, dict):
        return models.SparseVector(indices=list(values), values=list(values.values()))
    return values
