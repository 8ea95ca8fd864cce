"""Every timing of the project. All of it runs on loopback and stops by itself. Run nothing beside it."""

import argparse
import asyncio
import resource
import tempfile
from pathlib import Path

import uvloop

from benchmarks import footprint, long_chats, neighbours, peers, reactions, release, search, streams
from benchmarks.rig import open_rig

ON_THE_RIG = {
    "release": release.beside_the_release,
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
}
PARTS = ["streams", *ON_THE_RIG, "search"]


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=PARTS, default=PARTS, metavar="PART", help=", ".join(PARTS)
    )
    parser.add_argument("--runs", type=int, default=3, help="of the comparison with the peers")
    parser.add_argument("--no-peers", action="store_true", help="measure Anabranch's streams alone")
    parser.add_argument("--peers-in", type=Path, help="keep the peers' environments in this folder")
    parser.add_argument("--peer-python", default="3.12", help="Aegra needs 3.12 or later")
    return parser.parse_args()


async def measure(part: str, options: argparse.Namespace, environments: Path) -> None:
    async with open_rig() as rig:
        if part != "streams":
            await ON_THE_RIG[part](rig)
        elif options.no_peers:
            await streams.compare(rig, options.runs, None)
        else:
            print("peers:", await asyncio.to_thread(peers.install, environments, options.peer_python))
            await streams.compare(rig, options.runs, environments)


def main() -> None:
    options = read_options()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 10_240), most_files))
    with tempfile.TemporaryDirectory(prefix="anabranch-peers-") as throwaway:
        for part in options.only:
            print(f"\n== {part}")
            if part == "search":
                search.main([])
            else:
                uvloop.run(measure(part, options, (options.peers_in or Path(throwaway)).absolute()))


if __name__ == "__main__":
    main()
