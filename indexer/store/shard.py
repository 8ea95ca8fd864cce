"""One Qdrant Edge shard. Its calls hold the GIL, so this module runs in a child process of its own."""

from functools import cache
from pathlib import Path
from typing import Any

import qdrant_edge as edge

from indexer.store.interface import VECTOR, Point, Scope, Scores, Values

# The log keeps writes safe; a flush only bounds what must be replayed from it.
_WRITES_BETWEEN_FLUSHES = 2000
_unflushed = 0


def create(folder: Path, size: int | None) -> None:
    config = edge.EdgeConfig(
        vectors={VECTOR: edge.EdgeVectorParams(size, edge.Distance.Dot)} if size else None,
        sparse_vectors=None if size else {VECTOR: edge.EdgeSparseVectorParams(modifier=edge.Modifier.Idf)},
        # Building a graph would stop every search for minutes, so a search scans its tenants' points.
        optimizers=edge.EdgeOptimizersConfig(indexing_threshold=0),
    )
    folder.mkdir()
    shard = edge.EdgeShard.create(str(folder), config)
    shard.update(edge.UpdateOperation.create_field_index("tenant", edge.KeywordIndexParams(is_tenant=True)))
    shard.update(edge.UpdateOperation.create_field_index("tags", edge.KeywordIndexParams()))
    shard.close()


def load(folder: Path) -> None:
    _shard(folder)


def upsert(folder: Path, points: list[Point]) -> None:
    converted = [
        edge.Point(each.id, {VECTOR: _vector(each.values)}, {"tenant": each.tenants, "tags": each.tags})
        for each in points
    ]
    _update(folder, edge.UpdateOperation.upsert_points(converted), len(points))


def delete(folder: Path, ids: list[int]) -> None:
    _update(folder, edge.UpdateOperation.delete_points(list(ids)), len(ids))


def query(folder: Path, values: Values, scope: Scope, limit: int) -> Scores:
    tenants: list[Any] = [edge.FieldCondition("tenant", match=edge.MatchAny(scope.tenants))]
    tagged = [edge.FieldCondition("tags", match=edge.MatchValue(scope.tag))] if scope.tag else []
    rarity = edge.SearchParams(idf=edge.IdfParams(edge.Filter(must=tenants)))
    request = edge.QueryRequest(
        limit=limit,
        query=edge.Query.Nearest(_vector(values), using=VECTOR),
        filter=edge.Filter(must=tenants + tagged),
        params=rarity if isinstance(values, dict) else None,
    )
    return {int(point.id): point.score for point in _shard(folder).query(request)}


def ids(folder: Path, after: int, limit: int) -> list[int]:
    records, _ = _shard(folder).scroll(edge.ScrollRequest(offset=after + 1, limit=limit, with_payload=False))
    return [int(record.id) for record in records]


def compact(folder: Path) -> None:
    _shard(folder).optimize()
    _shard(folder).flush()


@cache
def _shard(folder: Path) -> edge.EdgeShard:
    return edge.EdgeShard.load(str(folder))


def _update(folder: Path, operation: edge.UpdateOperation, writes: int) -> None:
    global _unflushed
    _shard(folder).update(operation)
    _unflushed += writes
    if _unflushed >= _WRITES_BETWEEN_FLUSHES:
        _shard(folder).flush()
        _unflushed = 0


def _vector(values: Values) -> edge.SparseVector | list[float]:
    return edge.SparseVector(list(values), list(values.values())) if isinstance(values, dict) else values
