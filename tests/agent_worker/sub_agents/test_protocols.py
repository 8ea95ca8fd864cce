"""Families as the real clients of each protocol see them."""

import asyncio

import pytest

from anabranch.testing.steps import Call
from tests.agent_worker.sub_agents.helpers import ask, play
from tests.gateway.protocols import clients
from tests.gateway.protocols.ai_sdk import CLIENT, Page, running_driver
from tests.gateway.protocols.clients import ag_ui_question, node_reader, said, sdk_for, traces_of
from tests.support.node import node_environment

FIRST, SECOND = Call("refund", {"order": 1}), Call("refund", {"order": 2})
TWO_REFUNDS = {"go": [["Asking.", ask("pay", "clerk")], "Done."], "pay": [FIRST, SECOND]}


@pytest.fixture
def sdk(stack, user):
    user.sdk_http = stack.sdk_http
    return sdk_for(user)


@pytest.mark.parametrize("stream", [False, True])
async def test_chat_completions_see_one_answer_from_eight_at_once(sdk, model, stream):
    barrier, tasks = asyncio.Barrier(8), list("abcdefgh")

    async def together():
        await barrier.wait()
        return "ok"

    play(model, go=[["Asking.", *map(ask, tasks)]], **{task: [together] for task in tasks})
    body = {"model": "lead", "messages": [said("user", "go")]}
    if stream:
        async with sdk.chat.completions.stream(**body, stream_options={"include_usage": True}) as events:
            reply = await events.get_final_completion()
    else:
        reply = await sdk.chat.completions.create(**body)

    assert reply.choices[0].message.content == "Asking.\n\n" + " | ".join(["ok"] * 8)
    assert reply.usage.total_tokens == sum(each.usage["total_tokens"] for each in model.requests)


async def test_a_client_that_cannot_be_asked_skips_no_approval(sdk, model, refund):
    play(model, go=[ask("pay", "clerk")], pay=[FIRST])
    reply = await sdk.chat.completions.create(model="lead", messages=[said("user", "go")])
    assert ("approval" in reply.choices[0].message.content, refund.calls) == (True, 0)


async def test_an_ephemeral_response_leaves_nothing_of_its_children(stack, sdk, model):
    play(model, go=[ask("for nobody's eyes")])
    response = await sdk.responses.create(model="lead", input="go", store=False)
    assert (response.output_text, await traces_of(stack, "for nobody")) == ("Did for nobody's eyes.", [])


@pytest.mark.parametrize("resends_history", [False, True])
async def test_responses_ask_for_a_childs_approvals(sdk, model, refund, resends_history):
    play(model, **TWO_REFUNDS)
    history = [said("user", "go")]
    response = await sdk.responses.create(model="lead", input=history)
    for order, approve in ((1, True), (2, False)):
        asked = response.output[-1]
        assert (asked.type, asked.arguments) == ("mcp_approval_request", f'{{"order":{order}}}')
        decision = clients.approval(asked.id, approve=approve)
        history += [*(each.to_dict() for each in response.output), decision]
        body = (
            {"input": history}
            if resends_history
            else {"input": [decision], "previous_response_id": response.id}
        )
        response = await sdk.responses.create(model="lead", **body)
    assert (response.output_text, refund.calls) == ("Done.", 1)


@pytest.mark.parametrize("version", [6, 7])
async def test_the_ai_sdk_asks_for_a_childs_approvals_also_after_a_reload(
    stack, user, model, refund, version
):
    async def decide_on(page, approved):
        await page.run(
            "addToolApprovalResponse", id=page.parts("tool-refund")[-1]["approval"]["id"], approved=approved
        )

    play(model, **TWO_REFUNDS)
    options = {
        "id": "chat",
        "version": version,
        "url": user.url,
        "token": user.token,
        "body": {"agent": "lead"},
    }
    async with running_driver(await node_environment(CLIENT)) as drive:
        page = await Page(drive).do("open", messages=[], **options)
        await page.run("sendMessage", text="go")
        await stack.redis.flushdb()
        await decide_on(page, True)
        await page.until(
            lambda page: page.errors or (len(page.parts("tool-refund")), page.status) == (2, "ready")
        )
        assert [part["state"] for part in page.parts("tool-refund")] == [
            "output-available",
            "approval-requested",
        ]

        page = await Page(drive).do("open", messages=await user.get("/api/ai-sdk/chat/messages"), **options)
        assert page.parts("tool-refund")[-1]["input"] == {"order": 2}
        await decide_on(page, False)
        await page.until(
            lambda page: page.errors or (page.metadata["status"], page.status) == ("done", "ready")
        )

    assert (page.errors, page.texts, refund.calls) == ([], ["go", "Asking.\n\nDone."], 1)
    assert "refund is done" in page.parts("tool-ask_clerk")[0]["output"]


async def test_ag_ui_asks_for_a_childs_approvals(stack, user, model, refund):
    play(model, **TWO_REFUNDS)
    options = {"thread": "trip", "forwardedProps": {"agent": "lead"}}
    async with node_reader() as read:
        run = await read(user, "agUi", add=[ag_ui_question("go")], **options)
        for order, approved in ((1, True), (2, False)):
            [interrupt] = run.final["events"][-1]["outcome"]["interrupts"]
            calls = {call["id"]: call for each in run.final["messages"] for call in each.get("toolCalls", ())}
            assert calls[interrupt["toolCallId"]]["function"]["arguments"] == f'{{"order":{order}}}'
            await stack.redis.flushdb()
            answer = {"interruptId": interrupt["id"], "status": "resolved", "payload": {"approved": approved}}
            run = await read(user, "agUi", add=[], resume=[answer], **options)
        ids = [each["id"] for each in run.final["messages"]]
        assert (run.final["messages"][-1]["content"], refund.calls, len(set(ids))) == ("Done.", 1, len(ids))

        later = await read(user, "agUi", add=[ag_ui_question("more")], **options)
    assert (later.error, len((await user.get("/v1/chats"))["items"])) == (None, 1)
