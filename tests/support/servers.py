"""Real servers for the tests: containers where a Docker engine answers, else the local stack's own."""

from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

import docker
import requests

from anabranch.testing.stores import local_servers


@dataclass(frozen=True)
class Servers:
    postgres_url: str  # of a superuser
    redis_url: str
    qdrant_url: str | None = None  # only with Docker


@contextmanager
def running_servers():
    with ExitStack() as stack:
        yield _containers(stack) if _docker_answers() else Servers(*stack.enter_context(local_servers()))


def _docker_answers():
    try:
        with closing(docker.from_env(timeout=5)) as client:
            return client.ping()
    except (docker.errors.DockerException, requests.RequestException):
        return False


def _containers(stack):
    from testcontainers.community.postgres import PostgresContainer
    from testcontainers.community.qdrant import QdrantContainer
    from testcontainers.community.redis import RedisContainer

    postgres = PostgresContainer("postgres:17", driver=None)
    stack.enter_context(postgres.with_command("postgres -c max_connections=200 -c fsync=off"))
    redis = stack.enter_context(RedisContainer("redis:8"))
    qdrant = stack.enter_context(QdrantContainer("qdrant/qdrant:v1.20.2"))
    return Servers(
        postgres_url=postgres.get_connection_url(),
        redis_url=f"redis://{redis.get_container_host_ip()}:{redis.get_exposed_port(redis.port)}/0",
        qdrant_url=f"http://{qdrant.rest_host_address}",
    )
