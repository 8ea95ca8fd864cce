"""The built package against a real gateway. Its own tests, in web/client, play the gateway's part."""

import asyncio
import json

from tests.browser.tasks import web_task
from tests.support.scripted_model import Refuse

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


async def test_a_conversation_ends_with_what_was_stored(stack, model):
    user = stack.user()
    model.script(["Half", asyncio.Event()], Refuse(400, "No."), "Mended")
    await web_task("npm", "run", "build", "--workspace", "client")
    printed = await web_task(
        "npm", "exec", "--no", "--", "node", "--input-type=module", "-e", SCRIPT, user.url, user.token
    )

    texts = ["Old", "Older", "Stopped", "Half", "Failed", "Mended"]
    assert json.loads(printed) == {"texts": texts, "code": "HTTP", "status": "ready"}
    (chat,) = (await user.get("/v1/chats"))["items"]
    assert await user.texts(chat["id"]) == texts
