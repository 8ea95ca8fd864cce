"""Approvals, client tools and agents in the dialects. The AI SDK's are read by the real client."""

from dataclasses import replace

import pytest

from agent_worker.tools.tool import Effect
from anabranch.testing.steps import Call, Think
from tests.gateway.protocols.ai_sdk import Page, ui_message
from tests.gateway.protocols.helpers import history_of
from tests.gateway.protocols.hook import hook_send, hook_stream, said
from tests.support.stack import Stack, stack_settings
from tests.support.tools import Probe
from tests.support.waiting import eventually

LOCATE = {"name": "locate", "description": "Where the user is.", "parameters": {"type": "object"}}
REFUND = Call("refund", {"order": 7})


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model):
    agents = {"desk": {"prompt": "You are the desk.", "handoffs": ["billing"]}, "billing": {}}
    settings = await new_settings(**stack_settings(scripted_model), agents=agents)
    async with Stack(settings) as stack:
        await stack.add_gateway()
        await stack.add_worker()
        yield stack


@pytest.fixture
def refund(stack):
    probe = Probe("refund", Effect.OUTSIDE)
    stack.offer(replace(probe.tool, asks_first=True))
    return probe


@pytest.fixture(params=[6, 7], ids=["ai6", "ai7"])
def open_page(request, drive, user, refund):
    def open_page(messages=(), **options):
        connection = {"version": request.param, "url": user.url, "token": user.token}
        return Page(drive).do("open", id="chat", messages=messages, **connection, **options)

    return open_page


async def answer(page, approved, place=-1, **reason):
    approval = page.parts("tool-refund")[place]["approval"]
    await page.run("addToolApprovalResponse", id=approval["id"], approved=approved, **reason)


async def until_status(page, status):
    await page.until(lambda page: page.errors or (page.status, page.metadata["status"]) == ("ready", status))
    assert page.errors == []


def states(page):
    return [part.get("state") for part in page.messages[-1]["parts"] if part["type"].startswith("tool-")]


@pytest.mark.parametrize("log_is_lost", [False, True])
async def test_approvals_and_denials_go_on_in_the_same_message(open_page, stack, model, refund, log_is_lost):
    model.script([Think("Hm."), "First. ", Call("current_time"), REFUND], ["Second. ", REFUND], "Done.")
    page = await open_page()

    await page.run("sendMessage", text="Refund it twice")
    assert (page.status, page.finish_reason, page.metadata["status"]) == ("ready", "tool-calls", "waiting")
    assert (states(page), refund.calls) == (["output-available", "approval-requested"], 0)
    if log_is_lost:
        await stack.redis.flushdb()
    await answer(page, True)
    await page.until(lambda page: states(page)[-1] == "approval-requested" and page.status == "ready")
    await answer(page, False, reason="Once is enough")
    await until_status(page, "done")

    assert page.texts == ["Refund it twice", "First. \n\nSecond. \n\nDone."]
    assert page.kinds == [
        *("step-start", "reasoning", "text", "tool-current_time", "tool-refund"),
        *("step-start", "text", "tool-refund", "step-start", "text"),
    ]
    assert states(page) == ["output-available", "output-available", "output-denied"]
    assert (refund.calls, page.ran_tools) == (1, [])
    assert "Once is enough" in history_of(model.requests[-1])[-1][1]


async def test_a_round_may_mix_the_clients_tool_with_an_approval(open_page, model, refund):
    model.script([Call("locate", {"exact": True}), REFUND], [Call("locate")], "Done.")
    page = await open_page(body={"tools": [LOCATE]}, outputs={"locate": {"city": "Kyoto"}})

    await page.run("sendMessage", text="Refund it")
    assert (states(page), page.ran_tools) == (["approval-requested"], [])
    await answer(page, True)
    await until_status(page, "done")

    assert (page.ran_tools, refund.calls, page.texts[-1]) == (["locate", "locate"], 1, "Done.")
    assert [part["output"] for part in page.parts("tool-locate")] == [{"city": "Kyoto"}] * 2
    assert sum('{"city":"Kyoto"}' in (text or "") for _, text in history_of(model.requests[-1])) == 2


async def test_a_reloaded_page_is_asked_only_what_is_still_open(open_page, model, refund):
    model.script([Call("locate")], [REFUND], "Done.")
    options = {"body": {"tools": [LOCATE]}, "outputs": {"locate": "Kyoto"}}
    first = await open_page(**options)
    await first.run("sendMessage", text="Refund it")
    await first.until(lambda page: "approval-requested" in states(page))

    page = await open_page(first.messages[:1], **options)
    await page.run("resumeStream")
    assert (states(page), page.ran_tools) == (["output-available", "approval-requested"], [])
    await answer(page, True)
    await until_status(page, "done")

    assert (refund.calls, page.texts) == (1, ["Refund it", "Done."])


async def test_an_approval_that_comes_too_late_is_an_error(open_page, user, model, refund):
    model.script([REFUND])
    page = await open_page()
    await page.run("sendMessage", text="Refund it")
    await user.abort(page.metadata["turn_id"])

    await answer(page, True)

    await page.until(lambda page: page.status == "error")
    assert ("not_waiting" in page.errors[0], refund.calls) == (True, 0)


async def test_an_answer_that_is_stopped_after_a_result_is_not_sent_again(open_page, user, model, refund):
    refund.release.clear()
    model.script([Call("locate"), REFUND])
    page = await open_page(body={"tools": [LOCATE]}, outputs={"locate": "Kyoto"})
    await page.run("sendMessage", text="Refund it")
    await answer(page, True)
    await eventually(lambda: refund.calls)

    await user.abort(page.metadata["turn_id"])

    await until_status(page, "aborted")
    assert page.kinds[-1] == "step-start"


async def test_the_agent_is_chosen_and_a_handoff_shows(open_page, model):
    model.script([Call("transfer_to_billing")], "Billing here.")
    page = await open_page(body={"agent": "desk"})

    await page.run("sendMessage", text="My bill")

    assert "You are the desk." in model.requests[0].body["messages"][0]["content"]
    assert (page.metadata["agent"], page.texts[-1]) == ("billing", "Billing here.")


async def test_only_its_own_user_settles_a_call_and_only_with_a_yes_or_a_no(stack, user, model, refund):
    model.script([REFUND])
    turn = await user.post("/v1/turns", message="Refund it", stream=False, wait=20)

    def sending(approved, metadata):
        part = {"type": "tool-refund", "toolCallId": turn["calls"][0]["id"], "state": "approval-responded"}
        answer = {
            "role": "assistant",
            "metadata": metadata,
            "parts": [part | {"approval": {"approved": approved}}],
        }
        return {"json": {"messages": [ui_message("user", "Refund it"), answer]}}

    named = {"turn_id": turn["id"]}
    assert await stack.user().refusal("POST", "/api/ai-sdk", **sending(True, named)) == (404, "not_found")
    for bad in (sending("yes", named), sending(True, None)):
        assert await user.refusal("POST", "/api/ai-sdk", **bad) == (422, "invalid_request")
    assert (await user.get(f"/v1/turns/{turn['id']}"))["status"] == "waiting"


async def test_a_plain_hook_cannot_be_asked_so_the_call_is_not_run(user, model, refund):
    model.script([REFUND], "I cannot do that here.")

    bubble = await hook_send(user, said("user", "Refund it"), tools=[LOCATE])

    assert (bubble.text, bubble.metadata["status"], refund.calls) == ("I cannot do that here.", "done", 0)
    assert "approval" in history_of(model.requests[1])[-1][1]
    assert "locate" not in [tool["function"]["name"] for tool in model.requests[0].body["tools"]]


async def test_a_hook_that_can_resume_is_waited_for(user, model, refund):
    model.script([REFUND], "Done.")

    async with hook_stream(user, said("user", "Refund it"), can_resume=True) as bubble:
        await bubble.read(until=lambda bubble: bubble.metadata)
        path = f"/v1/turns/{bubble.metadata['turn_id']}"
        [call] = (await user.get(path, wait=20))["calls"]
        await user.post(f"{path}/resume", calls=[{"id": call["id"], "approve": True}])
        await bubble.read()

    assert (bubble.text, refund.calls) == ("Done.", 1)


async def test_a_result_that_comes_with_the_next_question_reaches_the_model(open_page, user, model):
    model.script([Call("locate")], "Take a coat.")
    first = await open_page(body={"tools": [LOCATE]})
    await first.run("sendMessage", text="Where am I?")
    # What `addToolOutput` leaves on a page that has no `sendAutomaticallyWhen`.
    first.parts("tool-locate")[0].update(state="output-available", output={"city": "Kyoto"})
    page = await open_page(first.messages, body={"tools": [LOCATE]})

    await page.run("sendMessage", text="What to wear?")

    results = [text for role, text in history_of(model.requests[1]) if role == "tool"]
    assert (page.texts[-1], results) == ("Take a coat.", ['{"city":"Kyoto"}'])
    assert results[0] in await user.texts(page.metadata["chat_id"])
