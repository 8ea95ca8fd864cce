"""Real servers for the tests: containers where a Docker engine answers, else the local stack's own."""

import shutil
import tempfile
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import docker
import requests

from anabranch.local.postgres import Postgres
from anabranch.local.redis import Redis


@dataclass(frozen=True)
class Servers:
    postgres_url: str  # of a superuser
    redis_url: str
    qdrant_url: str | None  # only with Docker


@contextmanager
def running_servers():
    with ExitStack() as stack:
        yield _containers(stack) if _docker_answers() else _local_servers(stack)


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


def _in_memory():
    """Hundreds of databases are made and dropped, which would keep a disk busy."""
    folder = Path("/dev/shm")
    return folder if folder.is_dir() and shutil.disk_usage(folder).free > 6 * 2**30 else None


def _local_servers(stack):
    folder = Path(
        stack.enter_context(tempfile.TemporaryDirectory(prefix="anabranch-test-", dir=_in_memory()))
    )
    postgres, redis = Postgres(folder / "postgres", fsync=False), Redis(folder / "redis")
    for server in (postgres, redis):
        stack.callback(server.stop)
        server.start()
    return Servers(postgres.url, redis.url, qdrant_url=None)
