"""The built package against a real gateway. Its own tests, in web/client, play the gateway's part."""

import asyncio
import json

import pytest

from anabranch.testing.steps import Call, Refuse
from tests.browser.tasks import web_task
from tests.support.stack import Stack, sent, stack_settings

SCRIPT = """
import { Conversation } from "anabranch-client";

const [url, token] = process.argv.slice(1);
const chat = new Conversation(url, { headers: { Authorization: `Bearer ${token}` }, sendFullHistory: true });
chat.setMessages([
  { id: "1", role: "user", content: "Old" },
  { id: "2", role: "assistant", content: "Older" },
]);
chat.subscribe(() => chat.snapshot().messages.at(-1).content === "Half" && chat.abortRequest());
await chat.sendMessage("Stopped");
await chat.sendMessage("Failed", { sendFullHistory: false });
const { code } = chat.snapshot().error;
await chat.retry();
const { messages, status } = chat.snapshot();
console.log(JSON.stringify({ texts: messages.map((message) => message.content), code, status }));
"""

AGENT_SCRIPT = """
import { Conversation } from "anabranch-client";

const [url, token] = process.argv.slice(1);
const options = {
  headers: { Authorization: `Bearer ${token}` },
  sessionId: "desk",
  agent: "careful",
  context: "On the page of order 7",
  tools: [{ name: "locate", description: "Where the user is.", parameters: {}, run: () => "Kyoto" }],
};
const until = (chat, holds) =>
  new Promise((resolve) => {
    const check = () => holds(chat.snapshot()) && resolve(chat.snapshot());
    chat.subscribe(check);
    check();
  });

const first = new Conversation(url, options);
const attachments = [await first.upload(new File(["Bring a towel."], "list.txt"))];
void first.sendMessage("Note it", { attachments });
await until(first, ({ status }) => status === "waiting");
await first.sendMessage("And then?", { ifBusy: "queue" });
first.close();

const reloaded = new Conversation(url, { ...options, tools: [] });
await reloaded.load();
const { calls, queued } = await until(reloaded, ({ status }) => status === "waiting");
const found = queued.map((message) => message.content);
const [kept, denied] = calls.filter((call) => call.needs === "approval");
await reloaded.approve(kept.id);
await reloaded.deny(denied.id, "One is enough");
const isOver = ({ status, messages }) => status === "ready" && messages.length === 4;
const { messages } = await until(reloaded, isOver);
await reloaded.rate(messages[1].id, "up");
const { restored } = await reloaded.undo(messages[1].id);
console.log(JSON.stringify({ texts: messages.map((message) => message.content), restored, found }));
"""


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model):
    await web_task("types")
    await web_task("npm", "run", "build", "--workspace", "client")
    agents = {"careful": {"ask_before": ["write_note"]}}
    async with Stack(await new_settings(**stack_settings(scripted_model), agents=agents)) as stack:
        await stack.add_gateway()
        await stack.add_worker()
        yield stack


def run_as(user, script):
    return web_task(
        "npm", "exec", "--no", "--", "node", "--input-type=module", "-e", script, user.url, user.token
    )


async def test_a_conversation_ends_with_what_was_stored(stack, model):
    user = stack.user()
    model.script(["Half", asyncio.Event()], Refuse(400, "No."), "Mended")
    printed = await run_as(user, SCRIPT)

    texts = ["Old", "Older", "Stopped", "Half", "Failed", "Mended"]
    assert json.loads(printed) == {"texts": texts, "code": "HTTP", "status": "ready"}
    (chat,) = (await user.get("/v1/chats"))["items"]
    assert await user.texts(chat["id"]) == texts


async def test_a_turn_that_waits_and_the_one_behind_it_outlive_a_reload(stack, model):
    user = stack.user()
    writes = [Call("write_note", {"path": path, "content": "Towel"}) for path in ("a.md", "b.md")]
    model.script([Call("locate")], writes, "Noted.", "That is all.")

    printed = await run_as(user, AGENT_SCRIPT)

    texts = ["Note it", "Noted.", "And then?", "That is all."]
    assert json.loads(printed) == {"texts": texts, "restored": ["a.md"], "found": ["And then?"]}
    for told in ("order 7", "Bring a towel.", "Kyoto", "One is enough"):
        assert told in str(sent(model.requests[2]))
    (chat,) = (await user.get("/v1/chats"))["items"]
    [rated] = [each for each in await user.messages(chat["id"]) if each["feedback"]]
    assert (rated["content"], rated["feedback"]["rating"]) == ("Noted.", "up")
