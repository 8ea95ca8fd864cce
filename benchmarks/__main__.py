"""Every timing of the project. All of it runs on loopback and stops by itself. Run nothing beside it."""

import argparse
import resource
import sys
from pathlib import Path

import uvloop

from anabranch.local.folders import cache_dir
from benchmarks import (
    cluster,
    footprint,
    long_chats,
    neighbours,
    peers,
    protocols,
    reactions,
    release,
    search,
    streams,
    waiting,
)
from benchmarks.rig import open_rig
from benchmarks.tenants import backlog, long_ledger

ON_THE_RIG = {
    "release": release.beside_the_release,
    "redis-cpu": cluster.redis_cpu,
    "cluster": cluster.shares,
    "protocols": protocols.beside_the_native_route,
    "quiet": footprint.quiet_streams,
    "long-answers": footprint.long_answers,
    "sizing": footprint.sizing,
    "soak": footprint.soak,
    "long-chats": long_chats.long_chats,
    "abort": reactions.abort,
    "takeover": reactions.takeover,
    "distant-redis": reactions.distant_redis,
    "refusals": reactions.refusals,
    "neighbours": neighbours.neighbours,
    "waiting": waiting.waiting_turns,
    "long-ledger": long_ledger,
    "backlog": backlog,
}
PARTS = ["streams", *ON_THE_RIG, "search"]


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=PARTS, default=PARTS, metavar="PART", help=", ".join(PARTS)
    )
    comparison = parser.add_argument_group("the part `streams`")
    comparison.add_argument(
        "--peers",
        nargs="*",
        choices=peers.PEERS,
        default=list(peers.PEERS),
        help="by default all; with no name, Anabranch is measured alone",
    )
    comparison.add_argument("--figures", nargs="*", choices=streams.FIGURES, default=streams.FIGURES)
    comparison.add_argument("--runs", type=int, default=3)
    comparison.add_argument(
        "--streams", nargs="+", type=int, default=[], metavar="N", help="also try these numbers of streams"
    )
    comparison.add_argument(
        "--processes", nargs="+", type=int, default=[1, 2], metavar="N", help="the set-ups of each peer"
    )
    comparison.add_argument(
        "--no-indexer",
        action="store_true",
        help="start sooner while tuning; its idle CPU is then not counted",
    )
    comparison.add_argument(
        "--peers-in",
        type=lambda folder: Path(folder).absolute(),
        default=cache_dir() / "peers",
        metavar="FOLDER",
        help="where the peers stay installed (%(default)s); delete one to get its newest release",
    )
    return parser.parse_args()


async def measure(part: str, options: argparse.Namespace) -> None:
    async with open_rig() as rig:
        if part == "streams":
            services = ["gateway", "worker"] if options.no_indexer else ["gateway", "worker", "indexer"]
            plan = streams.Plan(services, options.peers, options.processes, options.figures, options.streams)
            await streams.compare(rig, plan, options.runs, options.peers_in)
        else:
            await ON_THE_RIG[part](rig)


def main() -> None:
    options = read_options()
    sys.stdout.reconfigure(line_buffering=True)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 16_384), most_files))
    for part in options.only:
        print(f"\n== {part}")
        if part == "search":
            search.main([])
        else:
            uvloop.run(measure(part, options))


if __name__ == "__main__":
    main()
