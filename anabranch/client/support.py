"""Inspects a turn, or runs a replay and sums it up, from the terminal."""

import json
from collections import Counter
from pathlib import Path
from typing import Any
from uuid import UUID

from anabranch import terminal
from anabranch.client.jobs import run_and_download
from anabranch.errors import CommandError
from anabranch_client import Anabranch

_NEWEST_SHARED = 200


def print_requests(client: Anabranch, turn_id: UUID, org: str | None) -> None:
    requests = client.turns.requests(turn_id, org=org or None)
    calls = [each.model_dump(mode="json", exclude_unset=True) for each in requests]
    terminal.show(json.dumps(calls, indent=2, ensure_ascii=False))


def replay_to(
    client: Anabranch, path: Path, agent: str, model: str | None, turns: list[str], org: str | None
) -> None:
    org = org or None
    chosen = turns or _shared_turns(client, org)
    run_and_download(
        client, path, "Replaying", lambda: client.jobs.start_replay(agent, chosen, model=model, org=org)
    )
    with path.open(encoding="utf-8", newline="\n") as file:
        cases = [json.loads(line) for line in file]
    statuses = Counter(case["new"]["status"] for case in cases)
    changed = sum(
        case["new"]["status"] == "done" and case["new"]["answer"] != case["old"]["answer"] for case in cases
    )
    terminal.show(
        f"Replayed {terminal.counted(len(cases), 'turn')} to {path}: {statuses['done']} answered "
        f"({changed} differently), {statuses['stopped']} stopped at a tool call, {statuses['failed']} failed."
    )
    for side in ("old", "new"):
        terminal.show(f"{side}: {_totals([case[side] for case in cases])}")
    failures = Counter(case["error"]["message"] for case in cases if case["new"]["status"] == "failed")
    if failures:
        raise CommandError(" ".join(f"{why} ({count:,})" for why, count in failures.most_common(3)))


def _shared_turns(client: Anabranch, org: str | None) -> list[str]:
    ratings = client.feedback.list(org=org, share=True).page(limit=_NEWEST_SHARED).items
    # The operator's list covers every organisation, and a replay only one.
    replayed_org = org or client.users.me().org
    if not (turns := [each.turn_id for each in ratings if each.org == replayed_org]):
        raise CommandError("No user has shared a turn. Name the turns to replay.")
    return turns


def _totals(sides: list[dict[str, Any]]) -> str:
    tokens = sum(each["usage"]["total_tokens"] for each in sides)
    costs = [each["cost"] for each in sides if each["cost"] is not None]
    seconds = sum(each["time_ms"] for each in sides) / 1000
    return f"{tokens:,} tokens, {f'cost {sum(costs):.4f}, ' if costs else ''}{seconds:.1f} s of model time"
