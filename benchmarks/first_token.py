"""The first token in each case that takes another path through Anabranch, over that of a plain turn."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from statistics import median
from uuid import uuid4

from benchmarks.lived_in import LivedIn, Server, first_tokens_ms
from benchmarks.ours import Ours, run_ours
from benchmarks.report import print_table, ratio_of_runs
from benchmarks.returning_user import PROTOCOLS, native_users, protocol_users, users_who_start_chats
from benchmarks.rig import Rig
from benchmarks.tenants import HIGH_LIMITS, PRICED_MODEL
from tests.support.client import token_for

CASES = ["new-chat", "api-key", "organisation", *PROTOCOLS, "pgbouncer"]
_PLAIN = "plain"


async def compare_cases(rig: Rig, cases: Sequence[str], runs: int) -> None:
    """All cases share one deployment, except that PgBouncer has its own."""
    async with AsyncExitStack() as running:

        async def deploy(pgbouncer: bool) -> Ours:
            settings = {"toml": PRICED_MODEL, "jwt_org_claim": "org_id", "pgbouncer": pgbouncer}
            return await running.enter_async_context(run_ours(rig, "gateway", "worker", **settings))

        direct, users = await deploy(pgbouncer=False), {}
        for case in (_PLAIN, *cases):
            ours = await deploy(pgbouncer=True) if case == "pgbouncer" else direct
            users[case] = LivedIn(rig, await _server_for(case, rig, ours))
        times: dict[str, list[float]] = {case: [] for case in users}
        for run in range(1, runs + 1):
            measured = await first_tokens_ms(users)
            print(f"run {run}:", ", ".join(f"{case} {ms:.1f} ms" for case, ms in measured.items()))
            for case, ms in measured.items():
                times[case].append(ms)
        await _check_that_chats_were_continued(direct)
    print_table(
        ["case", "first token", "over plain (each run)"],
        ([case, f"{median(ms):.1f} ms", ratio_of_runs(ms, times[_PLAIN])] for case, ms in times.items()),
    )


async def _server_for(case: str, rig: Rig, ours: Ours) -> Server:
    async def new_member() -> str:
        return str(token_for(uuid4().hex, org_id="acme"))

    if case in PROTOCOLS:
        return protocol_users(ours, case)
    if case == "new-chat":
        return users_who_start_chats(rig, ours)
    if case == "api-key":
        return native_users(rig, ours, lambda: ours.create_key(uuid4().hex))
    if case == "organisation":
        limits = HIGH_LIMITS | {"models": ["paced"]}
        await (await ours.operator()).call("PUT", "/v1/orgs/acme/limits", json=limits)
        return native_users(rig, ours, new_member)
    return native_users(rig, ours)


async def _check_that_chats_were_continued(ours: Ours) -> None:
    """A history that is not recognised is stored again. The model would not see that, so count messages."""
    questions, turns = await ours.sql.fetchrow(
        "SELECT (SELECT count(*) FROM chat_messages WHERE role = 'user'), (SELECT count(*) FROM turns)"
    )
    if questions != turns:
        raise RuntimeError(
            f"{turns} turns stored {questions} questions, so some did not continue their chat."
        )
