"""docker-compose.yml as processes: two gateways behind nginx, two workers, an indexer and Prometheus."""

import asyncio
import copy
import json
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from tests.deploy.nginx import Nginx, shipped_nginx
from tests.deploy.programs import from_debian
from tests.deploy.prometheus import Prometheus, shipped_prometheus
from tests.support.processes import Cluster
from tests.support.stack import stack_settings
from tests.support.waiting import eventually

ADDRESSES = ("127.0.0.1", "127.0.0.2")
SECRETS = {"metrics_token": "metrics-token-of-the-tests", "internal_token": "internal-token-of-the-tests"}


def twin_of(original, address):
    """A replica as Docker would place it: on the same port of another address. It is not started yet."""
    twin = copy.copy(original)
    twin.url, twin.log = f"http://{address}:{twin.port}", twin.log.with_stem(f"{twin.kind}-twin")
    twin._command, twin._process = [*twin._command, "--host", address], None
    return twin


@dataclass
class Deployment:
    cluster: Cluster
    database_url: str
    nginx: Nginx
    prometheus: Prometheus

    def user(self):
        return self.cluster.user().at(self.nginx.url)

    async def revive(self):
        await asyncio.gather(*(each.start() for each in self.cluster.processes if not each.alive))

    def logs(self, kind):
        """Fails on a line that is not JSON."""
        texts = (process.log.read_text() for process in self.cluster.of(kind))
        return [json.loads(line) for text in texts for line in text.splitlines()]


@asynccontextmanager
async def deployed(folder, stores, model):
    # Before anything slow is started.
    from_debian("nginx", "nginx-light")
    from_debian("prometheus", "prometheus")
    (folder / "anabranch.toml").write_text(
        'models.scripted.prices = { prompt = 2, completion = 8 }\nmodels.spare.fallbacks = ["scripted"]'
    )
    settings = {
        "database_url": stores.database_url,
        "redis_url": stores.redis_url,
        "keep_alive_seconds": 0.2,
        "log_level": "debug",
    }
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        cluster = await enter(Cluster(folder, **settings | SECRETS | stack_settings(model)))
        starting = asyncio.create_task(cluster.start("gateway", "worker", "worker", "indexer"))
        (gateway,) = await eventually(lambda: cluster.of("gateway"))
        cluster.processes.append(twin := twin_of(gateway, ADDRESSES[1]))
        # Prometheus waits five seconds before its first scrape, so it starts beside the services.
        prometheus = await enter(
            shipped_prometheus(
                folder / "prometheus", cluster.http, cluster.processes, SECRETS["metrics_token"]
            )
        )
        await asyncio.gather(starting, twin.start())
        nginx = await enter(shipped_nginx(folder / "nginx", cluster.http, list(ADDRESSES), gateway.port))
        yield Deployment(cluster, stores.database_url, nginx, prometheus)


async def indexed(user):
    async def idle():
        return (await user.get("/v1/index"))["pending"] == 0

    # The first run downloads the embedder.
    await eventually(idle, seconds=120)
