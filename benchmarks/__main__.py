"""Every timing of the project. All of it runs on loopback and stops by itself. Run nothing beside it."""

import argparse
import resource
import sys
import time

import uvloop

from benchmarks import (
    cluster,
    first_token,
    footprint,
    hooks,
    long_chats,
    memories,
    neighbours,
    reactions,
    retention,
    schedules,
    search,
    sizing,
    streams,
    waiting,
)
from benchmarks.account_size.run import account_size
from benchmarks.org_agents import org_agents
from benchmarks.rig import open_rig
from benchmarks.sub_agents import eight_sub_agents
from benchmarks.tenants import backlog, long_ledger

# These parts reach the model over TLS, and take options.
COMPARISONS = ["streams", "first-token", "sizing"]
OTHER_PARTS = {
    "cluster": cluster.shares,
    "quiet": footprint.quiet_streams,
    "long-answers": footprint.long_answers,
    "soak": footprint.soak,
    "long-chats": long_chats.long_chats,
    "abort": reactions.abort,
    "takeover": reactions.takeover,
    "distant-redis": reactions.distant_redis,
    "refusals": reactions.refusals,
    "neighbours": neighbours.neighbours,
    "hooks": hooks.empty_hooks,
    "waiting": waiting.waiting_turns,
    "sub-agents": eight_sub_agents,
    "long-ledger": long_ledger,
    "backlog": backlog,
    "org-agents": org_agents,
    "schedules": schedules.due_at_once,
    "retention": retention.retention,
    "memories": memories.memories,
}
PARTS = [*COMPARISONS, *OTHER_PARTS, "account-size", "search"]


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=PARTS, default=PARTS, metavar="PART", help=", ".join(PARTS)
    )
    parser.add_argument("--runs", type=int, default=3, help=f"of {', '.join(COMPARISONS)}; by default 3")
    group = parser.add_argument_group("the part `streams`")
    group.add_argument("--systems", nargs="+", choices=streams.SYSTEMS, default=streams.SYSTEMS)
    group.add_argument("--figures", nargs="*", choices=streams.FIGURES, default=streams.FIGURES)
    group.add_argument(
        "--streams", nargs="+", type=int, default=[], metavar="N", help="also try these numbers of streams"
    )
    group.add_argument(
        "--no-indexer",
        action="store_true",
        help="start sooner while tuning; its idle CPU is then not counted",
    )
    group = parser.add_argument_group("the part `first-token`")
    group.add_argument("--cases", nargs="+", choices=first_token.CASES, default=first_token.CASES)
    group = parser.add_argument_group("the part `account-size`")
    group.add_argument("--matching", default="", metavar="REGEX", help="only these routes and commands")
    group.add_argument("--scale", type=int, default=100, help="the large account's size; by default 100")
    group.add_argument("--commit", help="time this commit's source in place of the checkout's")
    return parser.parse_args()


async def measure(part: str, options: argparse.Namespace) -> None:
    async with open_rig(tls=part in COMPARISONS) as rig:
        if part == "streams":
            services = ["gateway", "worker"] if options.no_indexer else ["gateway", "worker", "indexer"]
            plan = streams.Plan(options.systems, options.figures, options.runs, options.streams, services)
            await streams.compare(rig, plan)
        elif part == "first-token":
            await first_token.compare_cases(rig, options.cases, options.runs)
        elif part == "sizing":
            await sizing.cost_of_a_turn(rig, options.runs)
        elif part == "account-size":
            await account_size(rig, options.matching, options.scale, options.commit)
        else:
            await OTHER_PARTS[part](rig)


def main() -> None:
    options = read_options()
    sys.stdout.reconfigure(line_buffering=True)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 16_384), most_files))
    for part in options.only:
        print(f"\n== {part}")
        started = time.monotonic()
        if part == "search":
            search.main([])
        else:
            uvloop.run(measure(part, options))
        print(f"({part} took {time.monotonic() - started:.0f} s)")


if __name__ == "__main__":
    main()
