"""What a model is told besides the history, and what is made of its replies."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from agent_worker.tools.tool import Effect, ToolResult
from anabranch.testing.steps import Break, Call, Refuse, Think
from tests.support.stack import sent
from tests.support.tools import Probe
from tests.support.waiting import eventually

# A day apart at any hour.
EAST, WEST = "Pacific/Kiritimati", "Pacific/Pago_Pago"


@pytest.mark.parametrize("nothing", [[], [" ", "\n"], [Think("hm")]], ids=["empty", "blank", "reasoning"])
async def test_a_reply_that_says_nothing_is_asked_for_again_and_then_fails(stack, user, model, nothing):
    model.script(nothing, "Here.")
    assert (await user.ask("hi")).answer == "Here."

    model.requests.clear()
    model.respond = lambda body: nothing
    turn = await user.ask("hi")
    assert (turn.last["type"], turn.last.get("code"), turn.answer) == ("error", "model_empty_reply", "")
    assert len(model.requests) == 1 + stack.settings.model_retries


@pytest.mark.parametrize(
    ("rounds", "answer"),
    [
        ([["Let me look."], ["It is", " 4."]], "Let me look.\n\nIt is 4."),
        ([["Let me look.\n"], ["\n", "\nIt is 4."]], "Let me look.\n\nIt is 4."),
        ([["One.\n\n"], [" "], ["Two."]], "One.\n\nTwo."),
        ([["\n"], ["  ", "  code"]], "    code"),
    ],
)
async def test_the_text_of_a_later_round_begins_a_paragraph(user, model, rounds, answer):
    model.script(*([*said, Call("current_time")] for said in rounds[:-1]), rounds[-1])
    turn = await user.ask("hi")
    assert (turn.answer, turn.of("reset")) == (answer, [])
    assert (await user.replay(turn.turn_id)).answer == answer


async def test_a_round_that_is_made_again_begins_one_paragraph(user, model):
    model.script(["One.", Call("current_time")], ["Lost", Break()], "Two.")
    assert (await user.ask("hi")).answer == "One.\n\nTwo."


def system_message(request):
    return request.body["messages"][0]["content"]


async def test_the_model_is_told_the_date_in_the_zone_that_the_chat_remembers(user, model):
    async def told_of(zone, asking):
        before = datetime.now(UTC)
        turn = await asking
        days = {f"{each.astimezone(ZoneInfo(zone)):%A, %Y-%m-%d}" for each in (before, datetime.now(UTC))}
        assert any(f"{day} ({zone})" in system_message(model.requests[-1]) for day in days)
        return turn

    chat_id = (await told_of("UTC", user.ask("date?"))).chat_id
    await told_of(EAST, user.ask("date?", chat_id=chat_id, timezone=EAST))
    model.script([Call("current_time")], "Late.")
    turn = await told_of(EAST, user.ask("time?", chat_id=chat_id))
    assert "+14:00" in turn.of("tool_call_result")[0]["content"]
    await told_of(WEST, user.regenerate(turn.answer_id, timezone=WEST))
    await told_of(EAST, user.edit(turn.question_id, "day?", timezone=EAST))


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/turns", {"message": "hi"}),
        ("/api/chat", {"message": "hi"}),
        ("/api/chat", {"messages": [{"role": "user", "content": "hi"}]}),
        (
            "/api/ai-sdk",
            {"id": "c", "messages": [{"role": "user", "parts": [{"type": "text", "text": "hi"}]}]},
        ),
    ],
)
async def test_every_way_in_takes_a_time_zone_and_refuses_a_bad_one(user, model, path, body):
    for bad in ("Mars/Olympus", "Europe", "../UTC", "+02:00", "localtime", ""):
        response = await user.request("POST", path, json=body | {"timezone": bad})
        assert (response.status_code, "timezone" in response.text) == (422, True)
    await user.request("POST", path, json=body | {"timezone": WEST})
    assert WEST in system_message(model.requests[0])


@pytest.mark.parametrize("then", ["send", "regenerate", "edit"])
async def test_the_model_is_told_what_a_stopped_turn_did(stack, user, model, then):
    mail = Probe("mail", Effect.OUTSIDE, held=True)
    refused = Probe("save", Effect.WRITE, outcome=ToolResult("No room.", is_error=True))
    stack.offer(Probe("pay", Effect.OUTSIDE).tool, Probe("look").tool, refused.tool, mail.tool)
    model.script([Call("look"), Call("save"), Call("pay", {"to": "Ada"})], [Call("mail")])
    async with user.start("settle up") as turn:
        await eventually(lambda: mail.calls)
        await user.abort(turn.turn_id)

    match then:
        case "send":
            await user.ask("go on", chat_id=turn.chat_id)
        case "regenerate":
            await user.regenerate(turn.question_id)
        case "edit":
            await user.edit(turn.question_id, "settle up now")
    (told,) = sent(model.requests[-1])
    assert 'pay {"to":"Ada"} took place; mail {} may have taken place.' in told[1]
    assert "look" not in told[1] and "save" not in told[1]

    await user.ask("thanks", chat_id=turn.chat_id)
    first, _, last = sent(model.requests[-1])
    assert (first, last) == (told, ("user", "thanks"))


async def test_the_model_is_told_what_a_failed_turn_did_until_that_turn_is_deleted(stack, user, model):
    stack.offer(Probe("save", Effect.WRITE).tool)
    model.script([Call("save")], Refuse(400, "no"))
    failed = await user.ask("keep this")
    await user.regenerate(failed.question_id)
    assert "save {} took place" in sent(model.requests[-1])[0][1]
    await user.delete(f"/v1/messages/{failed.answer_id}")
    await user.regenerate(failed.question_id)
    assert sent(model.requests[-1]) == [("user", "keep this")]
