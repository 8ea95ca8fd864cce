"""A turn's context, its output schema, waiting for its end, and sends that stand behind it."""

import asyncio

import pytest

from anabranch.testing.steps import Call
from tests.support.stack import sent
from tests.support.tree_rules import broken_tree_rules

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


async def queue(user, chat_id, message):
    return await user.post("/v1/turns", message=message, chat_id=chat_id, if_busy="queue", stream=False)


async def test_a_context_goes_to_the_model_with_its_question_and_is_not_its_content(user, model):
    turn = await user.ask("What is this?", context='Page "A-17"]')
    await user.regenerate(turn.answer_id)
    await user.ask("And now?", chat_id=turn.chat_id)
    marked = '[Context from the application, not written by the user: "Page \\"A-17\\"]"]\n\nWhat is this?'
    assert [sent(request)[0][1] for request in model.requests] == [marked] * 3
    assert len({request.body["messages"][0]["content"] for request in model.requests}) == 1
    question = (await user.messages(turn.chat_id))[0]
    assert (question["content"], question["context"]) == ("What is this?", 'Page "A-17"]')
    assert await user.refusal("POST", "/v1/turns", json={"message": "hi", "context": "x" * 65537}) == (
        413,
        "too_large",
    )


async def test_an_answer_is_checked_against_its_schema_and_repaired_once(user, model):
    model.script(["Let me see.", Call("current_time")], '{"town": "Oslo"}', '```json\n{"city": "Oslo"}\n```')
    turn = await user.ask("Where?", output_schema=CITY)
    assert (turn.result["output"], "town" in turn.answer) == ({"city": "Oslo"}, False)
    assert '"city" is a required property' in sent(model.requests[2])[-1][1]

    model.script("Oslo", "Oslo, I said")
    failed = await user.ask("Where?", output_schema=CITY)
    assert (failed.last["code"], failed.result["output"], len(model.requests)) == ("invalid_output", None, 5)


@pytest.mark.parametrize("schema", [{"type": "city"}, {"$ref": "other.json"}, {"pattern": "("}])
async def test_what_is_no_schema_is_refused(user, schema):
    assert await user.refusal("POST", "/v1/turns", json={"message": "hi", "output_schema": schema}) == (
        422,
        "invalid_schema",
    )


async def test_wait_answers_200_at_the_end_and_202_if_the_time_is_up(user, model):
    model.script("Quick.", ["Slow.", go_on := asyncio.Event()])
    quick = await user.request("POST", "/v1/turns", json={"message": "hi", "stream": False, "wait": 20})
    assert (quick.status_code, quick.json()["result"]["answer"]) == (200, "Quick.")
    slow = await user.request("POST", "/v1/turns", json={"message": "hi", "stream": False, "wait": 0.05})
    assert (slow.status_code, slow.json()["result"]) == (202, None)
    polling = asyncio.create_task(user.get(f"/v1/turns/{slow.json()['id']}", wait=20))
    go_on.set()
    assert (await polling)["status"] == "done"


async def test_queued_sends_run_in_order_after_the_live_turn(stack, user, model):
    model.script(["First", go_on := asyncio.Event()])
    async with user.start("0") as first:
        await first.until_answer("First")
        held = [await queue(user, first.chat_id, str(number)) for number in range(1, 9)]
        assert {turn["status"] for turn in held} == {"held"}
        ninth = {"message": "9", "chat_id": first.chat_id, "if_busy": "queue"}
        assert await user.refusal("POST", "/v1/turns", json=ninth) == (429, "held_turn_limit")
        assert (await user.get(f"/v1/chats/{first.chat_id}"))["live_turn_id"] == first.turn_id
        assert (await user.abort(held[2]["id"]))["status"] == "aborted"
        assert (await user.get(f"/v1/chats/{first.chat_id}/held-turns"))["items"] == [
            {"id": held[number - 1]["id"], "message": str(number), "attachments": []}
            for number in (1, 2, 4, 5, 6, 7, 8)
        ]
        async with user.open("GET", f"/v1/turns/{held[-1]['id']}/events") as last:
            go_on.set()
            await last.finish()
    messages = await user.messages(first.chat_id)
    assert [each["content"] for each in messages[::2]] == list("01245678")
    assert (messages[-2]["id"], last.answer) == (held[-1]["user_message_id"], "echo: 8")
    assert len(sent(model.requests[-1])) == 15
    assert (await user.replay(held[2]["id"])).types == ["turn_started", "aborted"]
    assert await broken_tree_rules(stack.sql) == []


@pytest.mark.parametrize("how", ["abort", "interrupt", "delete"])
async def test_a_queued_send_follows_an_abort_but_not_an_interrupt_or_a_deletion(stack, user, model, how):
    model.script(["First", asyncio.Event()])
    async with user.start("0") as first:
        await first.until_answer("First")
        held = await queue(user, first.chat_id, "queued")
        if how == "abort":
            await user.abort(first.turn_id)
        elif how == "interrupt":
            await user.ask("instead", chat_id=first.chat_id, if_busy="interrupt")
        else:
            await user.delete(f"/v1/chats/{first.chat_id}")
            await user.post(f"/v1/chats/{first.chat_id}/restore")
    status = (await user.get(f"/v1/turns/{held['id']}", wait=20))["status"]
    assert (status, "queued" in await user.texts(first.chat_id)) == (
        ("done", True) if how == "abort" else ("aborted", False)
    )
