"""The real AI SDK client, in a Node process, as pages that a test can use."""

import asyncio
import json
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path
from uuid import uuid4

from tests.support.waiting import eventually

CLIENT = Path(__file__).parent / "ai_sdk_client"


@asynccontextmanager
async def running_driver(environment):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "limit": 2**24}
    process = await asyncio.create_subprocess_exec("node", "driver.js", cwd=CLIENT, env=environment, **pipes)

    async def drive(**command):
        process.stdin.write(json.dumps(command).encode() + b"\n")
        line = await asyncio.wait_for(process.stdout.readline(), 30)
        assert line, "the driver has crashed"
        return json.loads(line)

    try:
        yield drive
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


class Page:
    """One useChat. Its attributes are as of the last command."""

    def __init__(self, drive):
        self._drive, self._name = drive, uuid4().hex

    async def do(self, command, **details):
        state = await self._drive(page=self._name, command=command, **details)
        self.messages, self.status, self.errors = state["messages"], state["status"], state["errors"]
        self.ran_tools, self.finish_reason = state["ranTools"], state["finishReason"]
        return self

    async def begin(self, method, **argument):
        await self.do("begin", method=method, argument=argument or None)

    async def run(self, method, **argument):
        await self.begin(method, **argument)
        await self.do("settle")

    async def until(self, condition):
        async def holds():
            return condition(await self.do("look"))

        await eventually(holds)

    async def until_texts(self, *texts):
        await self.until(lambda page: page.texts == list(texts))

    def parts(self, kind):
        return [part for part in self.messages[-1]["parts"] if part["type"] == kind]

    @property
    def texts(self):
        return [
            "".join(part["text"] for part in message["parts"] if part["type"] == "text")
            for message in self.messages
        ]

    kinds = property(lambda self: [part["type"] for part in self.messages[-1]["parts"]])
    metadata = property(lambda self: self.messages[-1]["metadata"])


def ui_message(role, text, id=None):
    return {"id": id or uuid4().hex, "role": role, "parts": [{"type": "text", "text": text}]}
