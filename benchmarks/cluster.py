"""How the primaries of a Redis Cluster share the traffic of streams."""

import itertools
import tempfile
from pathlib import Path
from uuid import uuid4

import aiohttp

from benchmarks.ours import Ours, run_ours
from benchmarks.rig import Ask, Rig
from tests.support.client import token_for
from tests.support.redis_cluster import RedisCluster

STREAMS = 200
TOKENS = 400
GAP_SECONDS = 0.02
GATEWAYS = (1, 2, 4)


async def shares(rig: Rig) -> None:
    """Counts the bytes into and out of each primary. The turns go to the gateways in turn."""
    with tempfile.TemporaryDirectory(prefix="anabranch-bench-") as folder:
        async with (
            RedisCluster(Path(folder), replicas=False) as cluster,
            run_ours(rig, "worker", events_url=cluster.url) as ours,
        ):
            primaries = [member.client for member in cluster.members]
            for count in GATEWAYS:
                await ours.cluster.start(*["gateway"] * (count - len(ours.cluster.of("gateway"))))
                for primary in primaries:
                    await primary.config_resetstat()
                await rig.streams(_asking_each_gateway(ours), STREAMS, TOKENS, GAP_SECONDS)
                stats = [await primary.info("stats") for primary in primaries]
                traffic = [each["total_net_input_bytes"] + each["total_net_output_bytes"] for each in stats]
                print(
                    f"gateways: {count}; the primaries' shares:",
                    ", ".join(f"{each / sum(traffic):.0%}" for each in traffic),
                    f"of {sum(traffic) / STREAMS / 1000:.1f} KB a stream",
                )


def _asking_each_gateway(ours: Ours) -> Ask:
    gateways = itertools.cycle(ours.cluster.of("gateway"))

    async def ask(http: aiohttp.ClientSession, message: str) -> aiohttp.ClientResponse:
        headers = {"Authorization": f"Bearer {token_for(uuid4().hex)}"}
        return await http.post(f"{next(gateways).url}/v1/turns", json={"message": message}, headers=headers)

    return ask
