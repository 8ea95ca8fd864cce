"""Inspects a turn, or runs a replay and sums it up, from the terminal."""

import json
from collections import Counter
from pathlib import Path
from uuid import UUID

from anabranch import terminal
from anabranch.client.api import Api, Json
from anabranch.client.jobs import run_and_download
from anabranch.errors import CommandError

_NEWEST_SHARED = 200


def print_requests(api: Api, turn_id: UUID, org: str | None) -> None:
    calls, params = [], _naming(org)
    while True:
        page = api.call("GET", f"/v1/turns/{turn_id}/requests", params=params)
        calls += page["items"]
        if not page["next_cursor"]:
            break
        params["cursor"] = page["next_cursor"]
    terminal.show(json.dumps(calls, indent=2, ensure_ascii=False))


def replay_to(api: Api, path: Path, agent: str, model: str | None, turns: list[str], org: str | None) -> None:
    body = {"agent": agent, "model": model, "turns": turns or _shared_turns(api, org)}
    run_and_download(api, path, "Replaying", "/v1/replays", json=body, params=_naming(org))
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


def _shared_turns(api: Api, org: str | None) -> list[str]:
    params = _naming(org) | {"share": "true", "limit": str(_NEWEST_SHARED)}
    ratings = api.call("GET", "/v1/feedback", params=params)["items"]
    # The operator's list covers every organisation, and a replay only one.
    replayed_org = org or api.call("GET", "/v1/me")["org"]
    if not (turns := [each["turn_id"] for each in ratings if each["org"] == replayed_org]):
        raise CommandError("No user has shared a turn. Name the turns to replay.")
    return turns


def _totals(sides: list[Json]) -> str:
    tokens = sum(each["usage"]["total_tokens"] for each in sides)
    costs = [each["cost"] for each in sides if each["cost"] is not None]
    seconds = sum(each["time_ms"] for each in sides) / 1000
    return f"{tokens:,} tokens, {f'cost {sum(costs):.4f}, ' if costs else ''}{seconds:.1f} s of model time"


def _naming(org: str | None) -> dict[str, str]:
    return {"org": org} if org else {}
