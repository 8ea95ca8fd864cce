"""Runs the queries for a Qdrant server on a real HNSW graph, in Qdrant Edge, which has the same engine."""

from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
import qdrant_edge as edge

from indexer.store.interface import VECTOR, Scope
from indexer.store.server import ServerStore

SIZE, MANY, FEW = 32, 1500, 20


class EdgeAsClient:
    def __init__(self, shard):
        self._shard = shard

    async def query_batch_points(self, _, requests):
        return [
            SimpleNamespace(
                points=self.query(each.query, each.filter.must[0].match.any, each.limit, each.params)
            )
            for each in requests
        ]

    def query(self, vector, tenants, limit, params=None):
        request = edge.QueryRequest(
            limit=limit,
            query=edge.Query.Nearest(vector, using=VECTOR),
            filter=edge.Filter(must=[edge.FieldCondition("tenant", match=edge.MatchAny(tenants))]),
            params=params and edge.SearchParams(exact=params.exact),
        )
        return self._shard.query(request)


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    """A large tenant on one topic, and a small one, whose vectors come first, among strangers on another."""
    chance = np.random.default_rng(0)

    def around(axis, count):
        vectors = np.eye(SIZE)[axis] + 0.15 * chance.normal(size=(count, SIZE))
        return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).tolist()

    config = edge.EdgeConfig(
        vectors={VECTOR: edge.EdgeVectorParams(SIZE, edge.Distance.Dot)},
        # The server's defaults, but for thresholds at which so few points have a graph, and it is walked.
        hnsw_config=edge.HnswIndexConfig(
            m=16, ef_construct=100, full_scan_threshold=100, max_indexing_threads=1
        ),
        optimizers=edge.EdgeOptimizersConfig(indexing_threshold=10, default_segment_number=1),
    )
    vectors = around(0, FEW + MANY) + around(1, MANY)
    tenants = ["small"] * FEW + ["strangers"] * MANY + ["large"] * MANY
    points = [edge.Point(n, {VECTOR: vectors[n]}, {"tenant": [tenant]}) for n, tenant in enumerate(tenants)]
    index = edge.UpdateOperation.create_field_index("tenant", edge.KeywordIndexParams(is_tenant=True))
    # Qdrant builds its graph at random and takes no seed. Only one on which a joint query misses is a test.
    for _ in range(30):
        with closing(edge.EdgeShard.create(str(tmp_path_factory.mktemp("graph")), config)) as shard:
            shard.update(index)
            shard.update(edge.UpdateOperation.upsert_points(points))
            shard.optimize()
            assert shard.info().indexed_vectors_count == len(points)
            client = EdgeAsClient(shard)
            if any(client.query(vectors[n], ["small", "large"], 40)[0].id != n for n in range(FEW)):
                yield client, vectors
                return
    pytest.fail("One query for both tenants missed nothing, on any of the graphs.")


@pytest.mark.parametrize(
    "scope",
    [Scope(["small", "large"], None), Scope(["large"], None, ["small"]), Scope([], None, ["small", "large"])],
    ids=["own", "group", "groups"],
)
async def test_a_small_tenant_is_found_beside_a_large_one(graph, scope):
    client, vectors = graph
    for number in [*range(FEW), len(vectors) - 1]:
        scores = await ServerStore(client).query("name", vectors[number], scope, 40)
        assert next(iter(scores)) == number and len(scores) == 40
