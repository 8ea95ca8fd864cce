import asyncio
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from anabranch.testing.steps import Call, Refuse
from gateway.accounts.move import move_user
from gateway.auth.keys import create_key
from gateway.schedules import runs, scheduler
from gateway.schedules.scheduler import Scheduler
from shared.errors import Unavailable
from tests.agent_worker.portability.helpers import exported, imported
from tests.anabranch.running import Shell
from tests.support.client import Client
from tests.support.plugins import write_plugin
from tests.support.waiting import eventually

YEARLY = {"message": "Report", "cron": "0 9 1 1 *", "timezone": "Asia/Tokyo"}


@pytest.fixture(scope="module", autouse=True)
def quick_polls():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scheduler, "_POLL_SECONDS", 0.05)
        yield


class Schedule:
    def __init__(self, stack, user, made):
        self.stack, self.user, self.id, self.path = stack, user, made["id"], f"/v1/schedules/{made['id']}"

    @classmethod
    async def of(cls, stack, user, **body):
        return cls(stack, user, await user.post("/v1/schedules", **YEARLY | body))

    async def make_due(self, ago=timedelta(0)):
        change = "UPDATE schedules SET next_at = now() - $2::interval WHERE id = $1 RETURNING next_at"
        return await self.stack.sql.fetchval(change, self.id, ago)

    async def runs(self):
        return (await self.user.get(f"{self.path}/runs"))["items"]

    async def run(self, status, ago=timedelta(0)):
        """Makes the schedule due, and returns that run once it has this status."""
        return await self.until(await self.make_due(ago), status)

    async def until(self, due_at, status):
        async def found():
            own = [each for each in await self.runs() if datetime.fromisoformat(each["due_at"]) == due_at]
            return own and own[0]["status"] == status and own[0]

        return await eventually(found)

    async def pause_code(self):
        reason = (await self.user.get(self.path))["pause_reason"]
        return reason and reason["code"]

    async def patch(self, **body):
        return await self.user.call("PATCH", self.path, json=body)


async def test_a_single_run_starts_a_chat_and_finishes_the_schedule(stack, user):
    at = datetime.now(UTC)
    schedule = await Schedule.of(stack, user, cron=None, at=at.isoformat())
    run = await schedule.until(at, "done")
    assert await user.texts(run["chat_id"]) == ["Report", "echo: Report"]
    assert (await user.get(f"/v1/turns/{run['turn_id']}"))["status"] == "done"
    shown = await user.get(schedule.path)
    assert (shown["next_at"], shown["paused"]) == (None, False)


async def test_a_schedule_is_listed_changed_paused_and_deleted(stack, user):
    older, schedule = [await Schedule.of(stack, user) for _ in range(2)]
    page = await user.get("/v1/schedules", limit=1)
    rest = await user.get("/v1/schedules", cursor=page["next_cursor"])
    assert [each["id"] for each in page["items"] + rest["items"]] == [schedule.id, older.id]
    assert page["items"][0]["next_at"].endswith("-01-01T00:00:00Z")

    changed = await schedule.patch(at="2999-06-01T09:00", message="Other")
    assert (changed["cron"], changed["next_at"], changed["message"]) == (
        None,
        "2999-06-01T00:00:00Z",
        "Other",
    )
    assert (await schedule.patch(paused=True))["next_at"] is None
    assert (await schedule.patch(cron="0 9 1 2 *", timezone="UTC"))["paused"]
    assert (await schedule.patch(paused=False))["next_at"].endswith("-02-01T09:00:00Z")
    await user.delete(schedule.path)
    assert await user.refusal("GET", schedule.path) == (404, "not_found")


@pytest.mark.parametrize(
    ("change", "refusal"),
    [
        ({"cron": None}, (422, "invalid_request")),
        ({"at": "2999-01-01T00:00:00Z"}, (422, "invalid_request")),
        ({"cron": None, "at": "2020-01-01T00:00:00Z"}, (422, "invalid_request")),
        ({"cron": None, "at": "9999-12-31T23:59:59-12:00"}, (422, "invalid_request")),
        ({"cron": "often"}, (422, "invalid_cron")),
        ({"timezone": "Mars/Olympus"}, (422, "invalid_request")),
        ({"message": " "}, (422, "invalid_request")),
        ({"message": "x" * 40_000}, (413, "too_large")),
        ({"agent": "nobody"}, (404, "not_found")),
    ],
)
async def test_a_bad_schedule_is_refused(user, change, refusal):
    assert await user.refusal("POST", "/v1/schedules", json=YEARLY | change) == refusal
    assert (await user.get("/v1/schedules"))["items"] == []


async def test_missed_runs_collapse_into_one(stack, user):
    schedule = await Schedule.of(stack, user)
    next_at = (await user.get(schedule.path))["next_at"]
    await schedule.run("done", ago=timedelta(days=2000))
    assert (await user.get(schedule.path))["next_at"] == next_at
    assert len(await schedule.runs()) == 1


async def test_an_approval_waits_and_the_next_run_is_skipped(stack, model, user):
    for number in range(6):
        await user.call("PUT", f"/v1/notes/{number}.md", content="text")
    model.script([Call("delete_note", {"path": f"{number}.md"}, id=f"c{number}") for number in range(6)])
    schedule = await Schedule.of(stack, user)
    first = await schedule.run("waiting")
    skipped = await schedule.run("skipped")
    assert (skipped["turn_id"], skipped["reason"]["code"]) == (None, "still_running")

    waiting = await stack.sql.fetch(
        "SELECT jsonb_array_elements(waiting_for) ->> 'id' FROM turns WHERE id = $1", first["turn_id"]
    )
    calls = [{"id": call_id, "approve": True} for (call_id,) in waiting]
    await user.post(f"/v1/turns/{first['turn_id']}/resume", calls=calls)
    await schedule.until(datetime.fromisoformat(first["due_at"]), "done")
    await schedule.run("done")


async def test_a_run_queues_behind_its_user_and_a_chat_in_the_bin_pauses_the_schedule(stack, model, user):
    model.script(["Hello", go_on := asyncio.Event()])
    async with user.start("Hi") as turn:
        schedule = await Schedule.of(stack, user, chat_id=turn.chat_id)
        await schedule.until(due_at := await schedule.make_due(), "held")
        go_on.set()
    await schedule.until(due_at, "done")
    assert await user.texts(turn.chat_id) == ["Hi", "Hello", "Report", "echo: Report"]

    await user.delete(f"/v1/chats/{turn.chat_id}")
    await schedule.run("failed")
    assert await schedule.pause_code() == "not_found"


async def test_failures_in_a_row_pause_it_and_the_feed_says_so(stack, model, user):
    schedule = await Schedule.of(stack, user)
    refusal = Refuse(401, "no")
    model.script(refusal, "Fine", *[refusal] * 5)
    for status in ("failed", "done", *["failed"] * 4):
        await schedule.run(status)
    assert await schedule.pause_code() is None
    async with user.open("GET", "/v1/events") as feed:
        await schedule.run("failed")
        async for line in feed._lines:
            if "schedule.paused" in line and schedule.id in line:
                break
    assert await schedule.pause_code() == "keeps_failing"
    await schedule.patch(paused=False)
    await schedule.run("done")


async def test_a_spent_budget_fails_a_run(stack, user):
    schedule = await Schedule.of(stack, user)
    await stack.user(admin=True).call("PUT", f"/v1/users/{user.id}/limits", json={"tokens_per_day": 0})
    run = await schedule.run("failed")
    assert (run["turn_id"], run["reason"]["code"]) == (None, "token_limit")


async def test_runs_wait_for_a_limit_of_live_turns_and_leave_half_of_it_to_the_user(stack, model, user):
    await stack.user(admin=True).call("PUT", f"/v1/users/{user.id}/limits", json={"live_turns": 2})
    model.script(["Working", go_on := asyncio.Event()])
    first, second = [await Schedule.of(stack, user) for _ in range(2)]
    await first.run("running")
    due_at = await second.make_due()
    postponed = "SELECT claimed_until < now() + interval '2 s' FROM schedules WHERE id = $1"
    await eventually(lambda: stack.sql.fetchval(postponed, second.id))
    assert (await user.ask("Me")).answer == "echo: Me"
    assert await second.runs() == []
    go_on.set()
    await second.until(due_at, "done")


async def test_disabling_a_user_pauses_their_schedules(stack, user):
    schedule, admin = await Schedule.of(stack, user), stack.user(admin=True)
    for disabled in (True, False):
        await admin.call("PATCH", f"/v1/users/{user.id}", json={"disabled": disabled})
    assert await schedule.pause_code() == "user_disabled"


async def test_a_run_is_no_admins_and_stops_with_the_key_that_made_it(stack, user):
    async with stack.gateways[0].app.state.gateway.db.transaction() as conn:
        key = await create_key(conn, user.id, admin=True)
    schedule = await Schedule.of(stack, Client(user.http, user.url, user.id, key))
    schedule.user = user
    run = await schedule.run("done")
    assert await stack.sql.fetchval("SELECT spec ? 'from_member' FROM turns WHERE id = $1", run["turn_id"])
    await stack.sql.execute("DELETE FROM api_keys WHERE user_id = $1", user.id)
    await schedule.run("failed")
    assert await schedule.pause_code() == "key_revoked"
    await schedule.patch(paused=False)
    await schedule.run("done")


async def test_a_run_has_only_the_groups_that_its_user_had_then_and_has_now(stack, user):
    admin = stack.user(admin=True)
    await admin.call("PATCH", f"/v1/users/{user.id}", json={"groups": ["kept", "lost"]})
    schedule = await Schedule.of(stack, user)
    await admin.call("PATCH", f"/v1/users/{user.id}", json={"groups": ["kept", "gained"]})
    await stack.sql.execute("UPDATE users SET last_seen_at = '2020-01-01' WHERE user_id = $1", user.id)
    await schedule.make_due()
    groups = "SELECT spec ->> 'groups' FROM turns WHERE user_id = $1 AND status = 'done'"
    assert await eventually(lambda: stack.sql.fetchval(groups, user.id)) == '["kept"]'
    [listed] = (await admin.get("/v1/users", q=user.id))["items"]
    assert listed["last_seen_at"] < "2021"


async def test_a_run_that_was_started_but_not_recorded_starts_no_second_turn(stack, user, monkeypatch):
    lost = []

    async def lose(_db, _settings, records):
        lost.extend(records)
        raise Unavailable("Postgres")

    schedule = await Schedule.of(stack, user)
    with monkeypatch.context() as patch:
        patch.setattr(runs, "record_runs", lose)
        due_at = await schedule.make_due()
        await eventually(lambda: lost)
    await stack.sql.execute("UPDATE schedules SET claimed_until = now() WHERE id = $1", schedule.id)
    other_gateways = [Scheduler(stack.gateways[0].app.state.gateway) for _ in range(3)]
    await asyncio.gather(*(each.tick() for each in other_gateways))
    assert (await schedule.until(due_at, "done"))["turn_id"] == str(lost[0].turn_id)
    assert len((await user.get("/v1/chats"))["items"]) == 1


async def test_the_commands(stack, user, tmp_path):
    shell = Shell(tmp_path, ANABRANCH_URL=user.url, ANABRANCH_API_KEY=user.token)

    async def command(*arguments):
        ended = await shell.start_and_wait("schedules", *arguments)
        assert ended.returncode == 0, ended.output
        return ended.output

    made = await command("create", "Report", "--cron", "0 9 1 1 *", "--timezone", "Asia/Tokyo")
    assert made.endswith("-01-01T00:00:00Z  0 9 1 1 * Asia/Tokyo  Report\n")
    schedule = Schedule(stack, user, {"id": made.split()[0]})
    run = await schedule.run("done")
    assert await command("runs", schedule.id) == f"{run['due_at']}  done  {run['turn_id']}\n"
    assert "paused (by_user)" in await command("pause", schedule.id)
    assert await command("resume", schedule.id) == made == await command("list")
    await command("delete", schedule.id)
    assert await command("list") == ""


async def test_hooks_and_bounds(new_stack, tmp_path, monkeypatch):
    source = """
closed = False
@hook("input")
def screen(context, text):
    if closed:
        raise Block("Not now.")
    return text.replace("secret", "***")
"""
    plugin = write_plugin(tmp_path, monkeypatch, source)
    stack = await new_stack(plugins=[plugin], user_schedules=2, schedule_runs_kept=2)
    schedule = await Schedule.of(stack, user := stack.user(), message="A secret")
    assert (await user.get(schedule.path))["message"] == "A ***"
    finished = await Schedule.of(stack, user, cron=None, at=(at := datetime.now(UTC)).isoformat())
    await finished.until(at, "done")
    await Schedule.of(stack, user)
    assert await user.refusal("GET", finished.path) == (404, "not_found")
    assert await user.refusal("POST", "/v1/schedules", json=YEARLY) == (429, "schedule_limit")

    await schedule.run("done")
    await schedule.run("done")
    monkeypatch.setattr(f"{plugin}.closed", True)
    assert (await schedule.run("failed"))["reason"] == {"code": "blocked", "message": "Not now."}
    assert [each["status"] for each in await schedule.runs()] == ["failed", "done"]


async def test_organisations_share_the_slots_with_live_users_and_a_schedule_moves(new_stack, model):
    stack = await new_stack(workers=0, worker_turns=5, jwt_org_claim="org_id")
    for org in ["big"] * 8 + ["small"] * 2:
        await (await Schedule.of(stack, stack.user(org=org), message=org)).make_due()
    go_on = asyncio.Event()
    model.script(*[["Working", go_on]] * 4)
    await stack.add_worker()
    await eventually(lambda: len(model.requests) == 4)
    assert (await stack.user().ask("Me")).answer == "echo: Me"
    asked = Counter(each.body["messages"][-1]["content"] for each in model.requests)
    assert asked == {"big": 2, "small": 2, "Me": 1}
    go_on.set()
    await eventually(lambda: len(model.requests) == 11)

    moved = await Schedule.of(stack, stack.user("ada"))
    async with stack.gateways[0].app.state.gateway.db.transaction() as conn:
        await move_user(conn, "ada", "small", None)
    moved.user = stack.user("ada", org="small")
    assert await moved.user.texts((await moved.run("done"))["chat_id"]) == ["Report", "echo: Report"]


@pytest.mark.slow
async def test_an_import_brings_schedules_paused_with_their_chats_and_only_once(stack, user):
    turn = await user.ask("Hi")
    await Schedule.of(stack, user, chat_id=turn.chat_id)
    file, other = await exported(user), stack.user()
    assert (await imported(other, file))["skipped"] == []
    await imported(other, file)
    [copy], [chat] = [(await other.get(path))["items"] for path in ("/v1/schedules", "/v1/chats")]
    assert (copy["message"], copy["chat_id"], copy["pause_reason"]["code"]) == (
        "Report",
        chat["id"],
        "imported",
    )
    await (schedule := Schedule(stack, other, copy)).patch(paused=False)
    assert (await schedule.run("done"))["chat_id"] == chat["id"]
