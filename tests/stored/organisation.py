"""Fills an organisation with one of everything, through the API, for a release's stored database."""

from anabranch.testing.steps import Call, Think
from tests.agent_worker.portability.helpers import exported, gpt_chat, imported, start_import
from tests.gateway.notes.helpers import put, settled
from tests.support.attachments import attach, image

SETTINGS = {
    "models": {"scripted": {"vision": True, "prices": {"prompt": 1, "completion": 2}}},
    "agents": {
        "front": {"description": "Greets", "handoffs": ["billing"]},
        "billing": {"description": "Refunds", "ask_before": ["write_note"], "orgs": ["acme"]},
    },
}
_WEATHER = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}


async def set_up(operator, boss):
    await operator.call("PUT", "/v1/orgs/acme/limits", json={"cost_per_month": 500, "live_turns": 50})
    await boss.call("PUT", "/v1/users/ada/limits", json={"tokens_per_day": 200_000, "models": ["scripted"]})
    await put(boss, "@org/handbook.md", "Refunds take five days.")
    await put(operator, "common/welcome.md", "Welcome, everyone.")


async def fill_account(ada, model):
    """Gives the account's export, and the tokens of its shares."""
    for text in ("Leave at eight.", "Leave at nine. #travel"):
        await put(ada, "trips/plan.md", text, tag="mine")
    await put(ada, "old.txt", "In the bin.")
    await ada.delete("/v1/notes/old.txt")
    await settled(ada)

    files = [await attach(ada, "red.png", image()), await attach(ada, "票.txt", b"Seat 12.")]
    model.script([Think("A bill."), Call("transfer_to_billing")], "Five days.", "Soon.")
    first = await ada.ask("A refund?", agent="front", attachments=files, context="On the orders page")
    second = await ada.regenerate(first.answer_id)
    await ada.post(f"/v1/messages/{first.answer_id}/activate")
    for turn, rating in ((first, {"rating": "up", "comment": "=Clear"}), (second, {"rating": "down"})):
        await ada.call("PUT", f"/v1/messages/{turn.answer_id}/feedback", json=rating)
    shares = [
        await ada.post(f"/v1/chats/{first.chat_id}/shares", audience=each) for each in ("org", "anyone")
    ]

    model.script(Call("write_note", {"path": "undone.md", "content": "Oops."}), '{"saved": true}')
    saved = await ada.ask("Save it.", output_schema={"type": "object"}, timezone="Asia/Tokyo")
    await ada.post(f"/v1/turns/{saved.turn_id}/undo")
    await ada.delete(f"/v1/messages/{(await ada.ask('Never mind.', chat_id=saved.chat_id)).question_id}")
    await ada.delete(f"/v1/chats/{(await ada.ask('Thrown away.')).chat_id}")
    await imported(ada, [gpt_chat("From ChatGPT")])
    await settled(ada)
    return await exported(ada), [share["token"] for share in shares]


async def chat_in_each_protocol(user, model):
    """Gives, for each chat, the request with which its client goes on."""

    async def post(path, **body):
        response = await user.request("POST", path, json=body)
        assert response.is_success, response.text
        return response

    def question(text, **fields):
        return {"role": "user", "content": text, **fields}

    def ui_question(text):
        return {"id": text, "role": "user", "parts": [{"type": "text", "text": text}]}

    going_on = []

    def then(path, first, **body):
        going_on.append({"path": path, "first": first, "body": body})

    path, asked = "/v1/chat/completions", question("By completions.")
    answer = (await post(path, model="default", messages=[asked])).json()["choices"][0]["message"]
    then(path, asked["content"], model="default", messages=[asked, answer, question("More.")])

    model.script(Call("weather", id="call_weather"))
    asked, options = question("With my own tool."), {"model": "default", "tools": [_WEATHER]}
    answer = (await post(path, messages=[asked], **options)).json()["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": answer["tool_calls"][0]["id"], "content": "Sunny"}
    then(path, asked["content"], messages=[asked, answer, result], **options)

    path = "/v1/responses"
    response = (await post(path, model="default", input="By responses.")).json()
    then(path, "By responses.", model="default", input="More.", previous_response_id=response["id"])

    path, asked = "/api/ag-ui", question("By AG-UI.", id="q1")
    await post(path, threadId="thread", runId="r1", messages=[asked])
    then(path, asked["content"], threadId="thread", runId="r2", messages=[question("More.", id="q2")])

    path = "/api/ai-sdk"
    await post(path, id="sdk", messages=[ui_question("By the AI SDK.")])
    then(path, "By the AI SDK.", id="sdk", message=ui_question("More."))

    path, asked = "/api/chat", question("By a hook.", id="h1")
    await post(path, sessionId="hook", messages=[asked])
    then(path, asked["content"], sessionId="hook", messages=[question("More.", id="h2")])
    return going_on


async def leave_work_waiting(user, model):
    """Leaves a call that waits for approval, a send that is queued behind it, and an import not begun."""
    model.script(Call("write_note", {"path": "refund.md", "content": "Approved."}))
    async with user.start("Note the refund.", agent="billing") as turn:
        [call] = (await turn.until("turn_waiting"))["calls"]
    held = await user.post(
        "/v1/turns", message="Queued.", chat_id=turn.chat_id, if_busy="queue", stream=False
    )
    job = await start_import(user, [gpt_chat("Imported after the upgrade")])
    return {"turn_id": turn.turn_id, "call_id": call["id"], "held_id": held["id"], "job_id": job["id"]}
