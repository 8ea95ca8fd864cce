import asyncio
from datetime import datetime
from uuid import uuid4

import pytest
from aiohttp import web
from pydantic import ValidationError

import agent_worker.app
from agent_worker.webhooks.queue import forget_old_events
from anabranch.testing.steps import Refuse
from shared.errors import StartupError
from shared.settings import Settings
from tests.agent_worker.portability.helpers import imported
from tests.anabranch.running import Shell
from tests.gateway.notes.helpers import put, settled
from tests.support.receiver import SECRET, Receiver
from tests.support.waiting import eventually
from tests.system.events.helpers import operator_of, waiting_turn


async def types_stored(stack, user):
    rows = await stack.sql.fetch(
        "SELECT type FROM webhook_deliveries WHERE user_id LIKE '%' || $1 ORDER BY created_at", user.id
    )
    return [type_ for (type_,) in rows]


async def listed(operator, **params):
    return (await operator.get("/v1/webhook-deliveries", **params))["items"]


async def test_a_turn_and_its_rating_are_delivered_with_ids_alone(stack, receiver):
    user = stack.user(org="acme")
    turn = await user.ask("a secret")
    ids = {"org": "acme", "user_id": user.id, "chat_id": turn.chat_id, "turn_id": turn.turn_id}
    assert await receiver.next("turn.done", user_id=user.id) == ids
    await user.call(
        "PUT", f"/v1/messages/{turn.answer_id}/feedback", json={"rating": "down", "comment": "no"}
    )
    rated = await receiver.next("feedback.created", user_id=user.id)
    assert rated == ids | {"message_id": turn.answer_id, "rating": "down"}
    event = receiver.attempts[-1][1]
    assert event.keys() == {"type", "timestamp", "data"}
    assert datetime.fromisoformat(event["timestamp"]).tzinfo
    assert await types_stored(stack, user) == ["turn.done", "feedback.created"]


async def test_each_wait_and_each_end_is_one_event_whoever_ends_the_turn(stack, receiver, user, model):
    model.script(Refuse(400, "no"))
    await user.ask("fail")
    turn = await waiting_turn(user, model)
    held = await user.post(
        "/v1/turns", message="next", chat_id=turn["chat_id"], if_busy="queue", stream=False
    )
    for each in (held, turn, turn):
        await user.abort(each["id"])
    await receiver.next("turn.aborted", turn_id=turn["id"])
    assert await types_stored(stack, user) == ["turn.failed", "turn.waiting", "turn.aborted", "turn.aborted"]


async def test_a_note_is_announced_once_it_is_indexed_or_has_failed(stack, receiver, user):
    notes = {"plan.md": "# One\n\nA plan.\n\n# Two\n\nAnother.", "empty.md": "", "broken.pdf": b"%PDF-1.4 no"}
    for path, content in notes.items():
        await put(user, path, content)
    await settled(user)
    assert sorted(await types_stored(stack, user)) == ["note.failed", "note.indexed", "note.indexed"]
    await receiver.next("note.indexed", user_id=user.id, path="plan.md")
    await receiver.next("note.failed", user_id=user.id, path="broken.pdf")

    await user.call("DELETE", "/v1/notes/broken.pdf?purge=true")
    assert await types_stored(stack, user) == ["note.indexed", "note.indexed"]


@pytest.mark.slow
async def test_the_end_of_a_job_is_announced(receiver, user):
    for file, type_ in (
        (b'[{"uuid": "a", "name": "A", "chat_messages": []}]', "job.done"),
        (b"[{", "job.failed"),
    ):
        job = await imported(user, file)
        assert (await receiver.next(type_, job_id=job["id"]))["kind"] == "import"


async def test_a_budget_is_announced_once_for_each_limit(stack, receiver):
    operator, org = await operator_of(stack), uuid4().hex
    user, colleague = stack.user(org=org), stack.user(org=org)
    await operator.call("PUT", f"/v1/orgs/{org}/limits", json={"tokens_per_day": 1})
    await user.ask("spend it")
    reached = await receiver.next("budget.reached", org=org)
    assert reached == {"org": org, "user_id": user.id, "budget": "tokens_per_day", "scope": "org"}
    for limit, announced in ((1, []), (2, ["budget.reached"]), (2, ["budget.reached"])):
        await operator.call("PUT", f"/v1/orgs/{org}/limits", json={"tokens_per_day": limit})
        assert await colleague.refusal("POST", "/v1/turns", json={"message": "hi"}) == (429, "token_limit")
        assert await types_stored(stack, colleague) == announced


async def test_a_failed_attempt_is_repeated_with_the_same_id_and_no_redirect_is_followed(stack, receiver):
    async with Receiver() as elsewhere:
        replies = [web.Response(status=307, headers={"Location": elsewhere.url}), web.Response(status=500)]
        user = stack.user(org=(org := uuid4().hex))

        async def respond(event):
            return (
                replies.pop(0) if replies and event["data"]["org"] == org else web.Response(text="x" * 2**20)
            )

        receiver.respond = respond
        await user.ask("hi")
        operator = await operator_of(stack)
        [delivery] = await eventually(lambda: listed(operator, org=org, status="delivered"))
    assert (delivery["attempts"], delivery["error"], delivery["next_attempt_at"]) == (3, None, None)
    assert [id_ for id_, event in receiver.attempts if event["data"]["org"] == org] == [delivery["id"]] * 3
    assert elsewhere.attempts == []


async def test_a_hanging_receiver_holds_up_no_other_and_only_wanted_events_are_stored(new_stack, model):
    async with Receiver() as hanging, Receiver() as healthy:
        hanging.respond = lambda _: asyncio.Event().wait()
        webhooks = {"hanging": hanging.settings("turn.done"), "healthy": healthy.settings("turn.d*", "job.*")}
        stack = await new_stack(webhooks=webhooks, webhook_concurrency=2, webhook_timeout_seconds=300)
        user = stack.user()
        for _ in range(4):
            turn = await user.ask("hi")
        await user.call("PUT", f"/v1/messages/{turn.answer_id}/feedback", json={"rating": "up"})
        await eventually(lambda: len(healthy.accepted) == 4 and hanging.attempts[1:])
        assert len(hanging.attempts) == 2
        assert await types_stored(stack, user) == ["turn.done"] * 8

        await stack.workers.pop().stop()
        await stack.add_worker(webhooks={})
        await user.ask("with the webhooks removed")
        assert len(await types_stored(stack, user)) == 8


async def test_the_operator_retries_what_was_given_up(new_stack, tmp_path):
    async with Receiver() as receiver:
        receiver.respond = lambda _: asyncio.Event().wait()
        times = {"webhook_timeout_seconds": 0.5, "webhook_give_up_seconds": 0.01}
        stack = await new_stack(webhooks={"app": receiver.settings()}, **times)
        operator, user = await operator_of(stack), stack.user()
        for _ in range(3):
            await user.ask("hi")

        async def all_failed():
            return len(found := await listed(operator, status="failed")) == 3 and found

        first, second, third = await eventually(all_failed)
        assert first["error"] == "No answer within 0.5 s"
        page = await operator.get("/v1/webhook-deliveries", limit=2)
        assert page["items"] + await listed(operator, cursor=page["next_cursor"]) == [first, second, third]
        retry = f"/v1/webhook-deliveries/{first['id']}/retry"
        assert await user.refusal("POST", retry) == (403, "operator_only")
        assert (await operator.refusal("POST", f"/v1/webhook-deliveries/{uuid4()}/retry"))[0] == 404

        receiver.respond = receiver.accept
        assert (await operator.post(retry))["status"] == "pending"
        shell = Shell(tmp_path, ANABRANCH_DATABASE_URL=stack.settings.database_url)
        assert (await shell.call("webhooks", "retry", second["id"])).returncode == 0
        shown = await shell.call("webhooks", "list", "--status", "failed")
        assert [line.split()[0] for line in shown.stdout.splitlines()] == [third["id"]]
        assert "Queued 1." in (await shell.call("webhooks", "retry", "--failed", "app")).stderr
        await eventually(lambda: receiver.accepted.keys() == {first["id"], second["id"], third["id"]})


async def test_deliveries_go_with_age_and_with_their_user(stack, user, model):
    await user.ask("old")
    await stack.sql.execute(
        "UPDATE webhook_deliveries SET created_at = 'epoch', queued_at = 'epoch' WHERE user_id = $1",
        user.id,
    )
    await waiting_turn(user, model)
    await forget_old_events(stack.gateways[0].app.state.gateway.db, keep_days=7)
    assert await types_stored(stack, user) == ["turn.waiting"]
    await (await operator_of(stack)).delete(f"/v1/users/{user.id}")
    assert await types_stored(stack, user) == []


@pytest.mark.parametrize(
    ("change", "words"),
    [({"events": ["turn.started"]}, "matches no event"), ({"url": "http://"}, "valid host")],
)
def test_a_mistake_in_a_webhook_is_refused(change, words):
    with pytest.raises(ValidationError, match=words):
        Settings(webhooks={"app": {"url": "http://127.0.0.1/", "secret": SECRET} | change})


@pytest.mark.parametrize("secret", ["", "whsec_a", "${NO_SUCH_SECRET}"])
def test_a_worker_does_not_start_without_a_usable_secret(secret):
    settings = Settings(model="offline", webhooks={"app": {"url": "http://127.0.0.1/", "secret": secret}})
    with pytest.raises(StartupError, match="webhook app"):
        agent_worker.app.create_app(settings)
